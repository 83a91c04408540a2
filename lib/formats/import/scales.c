#include "formats/import/scales.h"

#include "formats/cast.h"
#include "formats/import/builder.h"
#include "formats/syntax/message.h"
#include "tsrdb_quant.h"

static tsr_status view_header(const tsr_record *record, tsr_view **out, tsr_error *err) {
    const tsr_tensor header = tsr_record_header(record);
    return tsr_view_wrap(&header, record->name, NULL, NULL, out, err);
}

static tsr_status find_header(void *source, const char *name, tsr_view **out, tsr_error *err) {
    const tsr_record *record = tsr_source_find(source, name);
    return record ? view_header(record, out, err) : TSR_ERR_NOT_FOUND;
}

/* `owner`, unless NULL, gets the codes that the record's scales belong to, or NULL. */
static tsr_status examine(tsr_source *source, const tsr_record *record, tsr_holding *holds, const tsr_record **owner,
                          tsr_error *err) {
    tsr_view *view = NULL, *codes = NULL;
    TSR_TRY(view_header(record, &view, err));
    tsr_status status =
        tsr_view_holds(view, &TSR_SIZED(tsr_siblings, .find = find_header, .context = source), holds, &codes, err);
    if (owner)
        *owner = codes ? tsr_source_find(source, tsr_view_name(codes)) : NULL;
    tsr_view_release(codes);
    tsr_view_release(view);
    return status;
}

tsr_status tsr_source_drop_unasked(tsr_source *source, tsr_error *err) {
    tsr_name_list taken = {0};
    for (size_t i = 0; i < source->info.tensors; i++) {
        tsr_record *record = &source->records[i];
        const tsr_record *owner = NULL;
        tsr_holding holds = TSR_HOLDS_VALUES;
        if (record->unasked)
            TSR_TRY(examine(source, record, &holds, &owner, err));
        if (!owner || owner->unasked)
            continue;
        TSR_TRY(tsr_source_check_limits(source, record->size, err));
        source->info.logical_bytes += record->size;
        record->unasked = false;
        tsr_name_list_add(&taken, record->name, strlen(record->name));
    }
    size_t kept = 0;
    for (size_t i = 0; i < source->info.tensors; i++)
        if (!source->records[i].unasked)
            source->records[kept++] = source->records[i];
    source->info.tensors = kept;
    if (taken.count > 0)
        tsr_source_remark(source, "also took the scales of the quantized weights that match '%s': %s",
                          source->options.glob, tsr_name_list_finish(&taken));
    return TSR_OK;
}

tsr_status tsr_record_cast(tsr_source *source, const tsr_record *record, tsr_dtype to, tsr_dtype *out, tsr_error *err) {
    const tsr_tensor header = tsr_record_header(record);
    tsr_holding holds = TSR_HOLDS_VALUES;
    *out = header.dtype;
    if (header.quant || !tsr_is_wide_float(header.dtype))
        return TSR_OK;
    TSR_TRY(examine(source, record, &holds, NULL, err));
    if (holds == TSR_HOLDS_VALUES)
        *out = tsr_cast_for(source->inputs[record->input].format, record->name, &header, to);
    return TSR_OK;
}
