#include "formats/import/source.h"

#include "formats/import/mapped_file.h"
#include "formats/import/source_files.h"
#include "formats/import/source_state.h"
#include "formats/table.h"

tsr_status tsr_source_new(const tsr_source_options *options, tsr_source **out, tsr_error *err) {
    tsr_source_options known;
    const tsr_format *forced = NULL;
    TSR_TRY(TSR_READ_SIZED(tsr_source_options, &known, options, err));
    if (known.format)
        TSR_TRY(tsr_format_parse(known.format, false, &forced, err));
    if (forced && forced->is_directory) /* Every directory is read as one. */
        forced = NULL;
    known.prefix = known.prefix ? known.prefix : "";
    if (!tsr_is_utf8(known.prefix, strlen(known.prefix)))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the prefix is not UTF-8");

    tsr_source *source = malloc(sizeof *source);
    if (!source)
        return tsr_out_of_memory(err);
    *source = (tsr_source){.options = known, .forced = forced, .component = ""};
    atomic_init(&source->references, 1);
    *out = source;
    return TSR_OK;
}

void tsr_source_close(tsr_source *source) {
    if (!source || atomic_fetch_sub(&source->references, 1) > 1)
        return;
    tsr_guard_raise(&source->guard);
    for (const tsr_cleanup *cleanup = source->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->release(cleanup->context);
    tsr_guard_lower(&source->guard);
    tsr_file_unmap(&source->decoded);
    tsr_source_unmap_all(source);
    tsr_arena_free(&source->arena);
    free(source->records);
    free(source->inputs);
    free(source->meta);
    free(source->side_files);
    free(source->name.data);
    free(source);
}
