/* What the reader and the writer of safetensors share.
 *
 * A file is a u64 size, a JSON header of that size, and the tensors' bytes. What the format cannot say goes into notes
 * in its string metadata, which other readers ignore; docs/formats.md describes them. */
#ifndef TSR_FORMATS_SAFETENSORS_TYPES_H
#define TSR_FORMATS_SAFETENSORS_TYPES_H

#include "base/base.h"

#define TSR_SAFETENSORS_MAX_HEADER 100000000 /* The reference library reads no more. */
#define TSR_SAFETENSORS_METADATA "__metadata__"

#define TSR_NOTE_ADDED "added"          /* In place of a label: the key is not the collection's. */
#define TSR_NOTE_TENSOR "tsrdb.tensor." /* Before a name: a JSON object about that tensor. */
#define TSR_SUFFIX_SCALES ":scales"     /* After a name: the tensors that hold its parameters. */
#define TSR_SUFFIX_ZERO_POINTS ":zero_points"

typedef struct {
    const char *name;
    tsr_dtype dtype;
} tsr_safetensors_dtype;

/* In the order that tensors are written, widest first, which keeps each aligned. Ends with a NULL name. */
extern const tsr_safetensors_dtype tsr_safetensors_dtypes[];

/* NULL if the format lacks the dtype. */
const tsr_safetensors_dtype *tsr_safetensors_row_of(tsr_dtype dtype);

/* How a tensor is written: as itself, as the integers of a q* dtype, or, if it has parameters, as plain bytes. Gives
 * its row of the table, or NULL. */
const tsr_safetensors_dtype *tsr_safetensors_carrier(const tsr_tensor *tensor);

bool tsr_safetensors_is_flattened(const tsr_tensor *tensor);

/* The format has no room for spare bits after a tensor's last value. */
bool tsr_fills_whole_bytes(tsr_dtype dtype, uint32_t rank, const uint64_t *shape);

#endif
