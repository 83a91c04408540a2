/* An object of several arrays, such as a sparse matrix, is imported as one tensor for each of its parts. */
#ifndef TSR_FORMATS_IMPORT_PARTS_H
#define TSR_FORMATS_IMPORT_PARTS_H

#include "formats/import/builder.h"
#include "formats/syntax/text.h"

static inline tsr_status tsr_source_set_text(tsr_source *source, tsr_meta_owner owner, tsr_text key, tsr_text text,
                                             tsr_error *err) {
    const tsr_value value = {.type = TSR_VALUE_STRING, .data = text.data, .size = text.size};
    return tsr_source_set_meta(source, owner, key.data, key.size, &value, err);
}

/* Records that the latest tensor, named "<object>.<part>", is that part of an object of this layout and shape. */
static inline tsr_status tsr_source_mark_part(tsr_source *source, tsr_text part, tsr_text layout, uint32_t rank,
                                              const uint64_t *shape, tsr_error *err) {
    const tsr_value dims = {
        .type = TSR_VALUE_U64, .is_array = true, .count = rank, .data = shape, .size = rank * sizeof *shape};
    TSR_TRY(tsr_source_set_text(source, TSR_META_LAST_TENSOR, TSR_TEXT("tsrdb.part"), part, err));
    TSR_TRY(tsr_source_set_text(source, TSR_META_LAST_TENSOR, TSR_TEXT("tsrdb.layout"), layout, err));
    return tsr_source_set_meta(source, TSR_META_LAST_TENSOR, "tsrdb.layout_shape", 0, &dims, err);
}

#endif
