#include "formats/import/detect.h"

#include <stdio.h>

#include "formats/import/diagnose.h"
#include "formats/table.h"

static const tsr_format *find_match(const tsr_file *file, tsr_match wanted) {
    const tsr_format *best = NULL, *format = NULL;
    for (size_t i = 0; file->size > 0 && (format = tsr_format_by_index(i)); i++)
        if (format->probe && (!best || tsr_format_claims_suffix(format, file->path)) && format->probe(file) == wanted)
            best = format;
    return best;
}

const tsr_format *tsr_format_by_magic(const tsr_file *file) {
    return find_match(file, TSR_MATCH_SURE);
}

tsr_status tsr_format_detect(const tsr_file *file, const tsr_format **out, tsr_error *err) {
    if ((*out = tsr_format_by_magic(file)) || (*out = find_match(file, TSR_MATCH_PERHAPS)) ||
        (*out = tsr_format_by_suffix(file->path)))
        return TSR_OK;
    TSR_TRY(tsr_diagnose(file, err));

    char start[3 * 8 + 1] = "";
    for (size_t i = 0; i < tsr_min(file->size, 8); i++)
        (void)snprintf(start + 3 * i, 4, " %02x", file->data[i]);
    tsr_fail(err, TSR_ERR_FORMAT, "cannot tell the format of %s, which starts with the bytes%s", file->path, start);
    return tsr_offer_formats(false, TSR_ERR_FORMAT, err);
}
