#include "formats/import/guard.h"

static tsr_status check_file(const tsr_file *file, tsr_error *err) {
    return file->on_disk ? tsr_stamp_check(&((const tsr_mapping *)file)->stamp, file->path, err) : TSR_OK;
}

tsr_status tsr_source_judge(const tsr_source *source, const tsr_record *record, tsr_status status, tsr_error *err) {
    const tsr_guarded_range *faulted = atomic_load(&source->guard.faulted);
    if (status == TSR_ERR_CANCELLED)
        return status;
    bool in_one_file = record && !(record->entry && record->entry->piece_count > 0);
    if (in_one_file && status == TSR_OK && !faulted)
        return check_file(source->inputs[record->input].file, err);
    for (const tsr_mapping *mapping = source->mappings; mapping; mapping = mapping->next) {
        TSR_TRY(check_file(&mapping->file, err));
        if (faulted == &mapping->range)
            return tsr_fail_system(err, EIO, "read", mapping->file.path);
    }
    return status;
}

tsr_status tsr_source_guard(tsr_source *source, tsr_status (*use)(void *context, tsr_error *err), void *context,
                            tsr_error *err) {
    if (!source || !use)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_source_guard needs a source and a function");
    TSR_TRY(tsr_source_judge(source, NULL, TSR_OK, err));
    tsr_guard_raise(&source->guard);
    tsr_status status = use(context, err);
    tsr_guard_lower(&source->guard);
    return tsr_source_judge(source, NULL, status, err);
}
