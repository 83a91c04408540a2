/* From the caller's paths to the readers. */
#include <fnmatch.h>
#include <sys/stat.h>

#include "formats/import/source_state.h"
#include "formats/syntax/message.h"
#include "formats/syntax/path.h"

/* Words a reader's failure. Where the file is something else altogether, that is the more useful thing to say. */
static tsr_status explain(tsr_status status, const tsr_file *file, const tsr_format *format, tsr_error *err) {
    if (status == TSR_OK || status == TSR_ERR_MEMORY)
        return status;
    const tsr_format *actual = tsr_format_by_magic(file);
    if (actual && actual != format && format->probe && format->probe(file) == TSR_MATCH_NO)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "%s is %s, not %s", file->path, actual->info.name, format->info.name);
    if (!actual)
        TSR_TRY(tsr_diagnose(file, err));
    return tsr_in_context(status, err, "%s: %s", file->path, format->info.name);
}

static tsr_status run_reader(tsr_source *source, const tsr_file *file, const tsr_format *format, tsr_error *err) {
    ((tsr_mapping *)file)->was_read = true;
    size_t index = source->info.file_count;
    TSR_TRY(tsr_reserve(&source->inputs, &source->input_capacity, index + 1, sizeof *source->inputs, err));
    source->inputs[source->info.file_count++] = (tsr_input){file, format, source->argument};
    source->latest = 0;
    if (file->size == 0) /* Some formats would call that a model with nothing in it. */
        return tsr_diagnose(file, err);
    return explain(format->read(source, file, err), file, format, err);
}

tsr_status tsr_source_read_file(tsr_source *source, const tsr_file *file, tsr_error *err) {
    if (((const tsr_mapping *)file)->was_read)
        return TSR_OK;
    const tsr_format *format = source->forced;
    if (!format)
        TSR_TRY(tsr_format_detect(file, &format, err));
    if (!format->find_part)
        return run_reader(source, file, format, err);
    for (size_t index = 0;; index++) {
        const tsr_file *part = NULL;
        TSR_TRY(explain(format->find_part(source, file, index, &part, err), file, format, err));
        if (!part)
            return TSR_OK;
        TSR_TRY(run_reader(source, part, format, err));
    }
}

tsr_status tsr_source_read_path(tsr_source *source, const char *path, tsr_error *err) {
    const tsr_file *file = NULL;
    TSR_TRY(tsr_source_map(source, path, &file, err));
    if (tsr_is_shard_index(file) && !tsr_format_by_magic(file))
        return tsr_source_read_index(source, file, err);
    return tsr_source_read_file(source, file, err);
}

static tsr_status read_arguments(tsr_source *source, const char *const *paths, size_t count, tsr_error *err) {
    for (; source->argument < count; source->argument++) {
        const char *path = paths[source->argument];
        struct stat facts;
        bool is_directory = stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
        TSR_TRY(is_directory ? tsr_source_read_directory(source, path, err) : tsr_source_read_path(source, path, err));
    }
    const char *name = tsr_base_name(paths[0]);
    if (source->info.file_count == 1 && fnmatch("*-[0-9]*-of-[0-9]*.*", name, 0) == 0 && !strstr(name, "-of-00001."))
        tsr_source_remark(source, "%s is only one shard; its index or its directory stands for all", paths[0]);
    return TSR_OK;
}

static tsr_status hand_over(tsr_status status, tsr_source *source, tsr_source **out, tsr_error *err) {
    if (status == TSR_OK)
        status = tsr_source_finish(source, err);
    if (status == TSR_OK)
        *out = source;
    else
        tsr_source_close(source);
    return status;
}

tsr_status tsr_source_open(const char *const *paths, size_t count, const tsr_source_options *options, tsr_source **out,
                           tsr_error *err) {
    if (out)
        *out = NULL;
    bool complete = out && paths && count > 0;
    for (size_t i = 0; complete && i < count; i++)
        complete = paths[i] != NULL;
    if (!complete)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_source_open needs an output and one path or more, none NULL");

    tsr_source *source = NULL;
    TSR_TRY(tsr_source_new(options, &source, err));
    tsr_error scratch; /* Readers always get one, and may recover from what they put in it. */
    tsr_status status = hand_over(read_arguments(source, paths, count, &scratch), source, out, &scratch);
    if (status != TSR_OK && err)
        *err = scratch;
    return status;
}

tsr_status tsr_source_open_memory(const char *format, const void *data, size_t size, tsr_source **out, tsr_error *err) {
    *out = NULL;
    tsr_error unheard;
    err = err ? err : &unheard;
    tsr_source *source = NULL;
    TSR_TRY(tsr_source_new(&TSR_SIZED(tsr_source_options, .format = format, .skip_unsupported = true), &source, err));
    tsr_mapping *mapping = tsr_source_alloc(source, sizeof *mapping);
    if (!mapping)
        return hand_over(tsr_out_of_memory(err), source, out, err);
    mapping->file = (tsr_file){.path = "input", .data = data, .size = size};
    source->input_bytes = size;
    bool is_index = !format && tsr_is_shard_index(&mapping->file);
    return hand_over((is_index ? tsr_source_read_index : tsr_source_read_file)(source, &mapping->file, err), source,
                     out, err);
}
