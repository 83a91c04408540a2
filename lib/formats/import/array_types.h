/* The array types of NumPy and ml_dtypes, which JAX and Keras put in their files by name. */
#ifndef TSR_FORMATS_IMPORT_ARRAY_TYPES_H
#define TSR_FORMATS_IMPORT_ARRAY_TYPES_H

#include "formats/import/entry.h"
#include "formats/syntax/text.h"

/* The dtype for a name such as "float32" or "float8_e4m3fn", or NULL. */
const tsr_dtype_info *tsr_array_type(tsr_text name);

/* The bytes that a value takes in such an array, where even the narrowest has one to itself. */
static inline size_t tsr_array_item_size(const tsr_dtype_info *info) {
    return info->unit_values > 1 ? 1 : info->unit_bytes;
}

/* For an entry without strides or a check, whose raw bytes are such an array: has narrow values packed as they are
 * read. Leaves an entry of any other dtype alone. */
tsr_status tsr_entry_pack(tsr_source *source, tsr_entry *entry, tsr_error *err);

#endif
