/* How a format's reader describes a tensor. */
#ifndef TSR_FORMATS_IMPORT_ENTRY_H
#define TSR_FORMATS_IMPORT_ENTRY_H

#include "formats/format.h"

/* What the framework does to values on their way in. */
enum { TSR_ADJUST_SWAP = 1 /* They are big-endian. */, TSR_ADJUST_CONJUGATE = 2, TSR_ADJUST_NEGATE = 4 };

/* A tensor that a reader found. Its values lie in `size` raw bytes, which are either at `data` or come from `produce`.
 * tsr_source_add copies the description; `data`, `context` and quantization arrays must last as long as the source. */
typedef struct {
    const char *name; /* NULL for a lone unnamed tensor, which takes the file's stem. */
    size_t name_size; /* Or 0 if `name` ends with a NUL. So the empty name is "". */
    tsr_dtype dtype;
    uint32_t rank;
    const uint64_t *shape;
    const tsr_quant *quant; /* Or NULL. The arrays may be misaligned. */
    const tsr_shard *shard; /* Or NULL. */
    uint64_t tie;        /* Entries of one file with the same number, unless 0, are one tensor under several names. */
    bool tie_is_a_claim; /* `tie` holds across a model's files, but is believed only if the bytes are equal. */

    const void *data;
    tsr_producer produce;
    tsr_status (*check)(void *context, tsr_error *err); /* Or NULL. Verifies a digest before values are handed out. */
    void *context;                                      /* For `produce` and `check`. */
    uint64_t size;

    /* Without strides, the raw bytes must be exactly the packed payload. With them (in bytes, none negative, and any
     * pointer for rank 0), the values start at `offset` and must stay inside the raw bytes. */
    const int64_t *strides;
    uint64_t offset;
    unsigned adjust;
} tsr_entry;

#endif
