#include "formats/import/open.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "formats/import/builder.h"
#include "formats/import/contents.h"
#include "formats/import/directory.h"
#include "formats/import/guard.h"
#include "formats/import/ranks.h"
#include "formats/import/read.h"
#include "formats/import/source.h"
#include "formats/syntax/path.h"
#include "os/directory.h"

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

/* Ends the opening, which began by raising the source's guard. */
static tsr_status hand_over(tsr_status status, tsr_source *source, tsr_source **out, tsr_error *err) {
    if (status == TSR_OK)
        status = tsr_source_join_ranks(source, err);
    if (status == TSR_OK)
        status = tsr_source_finish(source, err);
    tsr_guard_lower(&source->guard);
    status = tsr_source_judge(source, NULL, status, err);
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
    for (size_t i = 0; i < count; i++)
        TSR_TRY(tsr_check_local_path(paths[i], err));

    tsr_source *source = NULL;
    TSR_TRY(tsr_source_new(options, &source, err));
    tsr_guard_raise(&source->guard);
    tsr_error scratch; /* Readers need one even if `err` is NULL, and may fill it and then recover. */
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
    tsr_guard_raise(&source->guard);
    tsr_mapping *mapping = tsr_source_alloc(source, sizeof *mapping);
    if (!mapping)
        return hand_over(tsr_out_of_memory(err), source, out, err);
    mapping->file = (tsr_file){.path = "input", .data = data, .size = size};
    source->input_bytes = size;
    bool is_index = !format && tsr_is_shard_index(&mapping->file);
    return hand_over((is_index ? tsr_source_read_index : tsr_source_read_file)(source, &mapping->file, err), source,
                     out, err);
}
