/* How a format's reader describes a tensor. */
#ifndef TSR_FORMATS_IMPORT_ENTRY_H
#define TSR_FORMATS_IMPORT_ENTRY_H

#include "formats/format.h"

/* What the framework does to values on their way in. */
enum { TSR_ADJUST_SWAP = 1 /* They are big-endian. */, TSR_ADJUST_CONJUGATE = 2, TSR_ADJUST_NEGATE = 4 };

/* A box, not empty, of a tensor that was saved in parts. Its shape and offset count the dtype's units, and all that it
 * points to lasts as long as the source. */
typedef struct {
    const uint64_t *offset, *shape;
    const uint64_t *strides; /* In bytes, from `data`, and inside its `extent` bytes. */
    const uint8_t *data;
    uint64_t extent;
    tsr_status (*check)(void *context, tsr_error *err); /* As in an entry. */
    void *context;
    const char *path; /* Of its file, for messages. */
    unsigned adjust;
    bool mapped; /* `data` lies in a file on disk. */
} tsr_piece;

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

    /* One rank's file has only these pieces of the tensor, perhaps none, in place of raw bytes. Once all files are read
     * they are joined with the other ranks'. The array must last as long as the source. A joined entry
     * lists its pieces too. */
    bool is_partial;
    const tsr_piece *pieces;
    size_t piece_count;
} tsr_entry;

#endif
