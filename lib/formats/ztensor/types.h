/* ztensor: blobs, then a CBOR manifest that names them. Versions 1.1, 1.2 and 2 are read, and 2 is written. */
#ifndef TSR_FORMATS_ZTENSOR_TYPES_H
#define TSR_FORMATS_ZTENSOR_TYPES_H

#include "formats/syntax/text.h"

#define TSR_ZT_MAGIC "\x89ZT2\r\n\x1A\n"
enum { TSR_ZT_VERSION = 2, TSR_ZT_ALIGNMENT = 4096 };

typedef struct {
    uint64_t manifest_offset, manifest_size, manifest_hash;
    uint32_t version, reserved;
    char magic[8];
} tsr_zt_footer;

typedef struct {
    tsr_dtype dtype;
    const char *storage; /* What the manifest calls "dtype". */
    const char *logical; /* Its "type", or NULL. */
} tsr_zt_type;

/* NULL if ztensor lacks the dtype. */
const tsr_zt_type *tsr_zt_type_of(tsr_dtype dtype);

/* NULL if there is no such pair. `logical` is empty where the manifest has no "type". */
const tsr_zt_type *tsr_zt_find_type(tsr_text storage, tsr_text logical);

#endif
