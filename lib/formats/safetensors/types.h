/* What the reader and the writer of safetensors share.
 *
 * A file is a u64 size, a JSON header of that size, and the tensors' bytes. What the format cannot say goes into notes
 * in its string metadata, which other readers ignore; docs/formats.md describes them. */
#ifndef TSR_SAFETENSORS_TYPES_H
#define TSR_SAFETENSORS_TYPES_H

#include "base/arena.h"
#include "formats/format.h"
#include "formats/syntax/reader.h"
#include "formats/syntax/text.h"

#define TSR_SAFETENSORS_MAX_HEADER 100000000 /* The reference library reads no more. */
#define TSR_SAFETENSORS_METADATA "__metadata__"

#define TSR_NOTE_TYPE "tsrdb.type."     /* Before a key: the label of its value. */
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

/* How a tensor is written: as itself, as the integers of a q* dtype, or, if it has parameters, as plain bytes. Gives
 * its row of the table, or NULL. */
const tsr_safetensors_dtype *tsr_safetensors_carrier(const tsr_tensor *tensor);

bool tsr_safetensors_is_flattened(const tsr_tensor *tensor);

/* The format has no room for spare bits after a tensor's last value. */
bool tsr_fills_whole_bytes(tsr_dtype dtype, uint32_t rank, const uint64_t *shape);

/* What a tensor's note says. Points into itself, so it is never copied. */
typedef struct {
    tsr_quant quant;
    tsr_shard shard;
    uint64_t shape[TSR_MAX_RANK], block[TSR_MAX_RANK], global_shape[TSR_MAX_RANK], offset[TSR_MAX_RANK];
    tsr_reader meta; /* At its metadata, if `base` is set. */
} tsr_tensor_note;

/* Amends `entry`, leaving its scales and zero points for the caller to find. Returns TSR_ERR_FORMAT. */
tsr_status tsr_tensor_note_read(tsr_text text, tsr_arena *arena, tsr_tensor_note *note, tsr_entry *entry,
                                tsr_error *err);

/* Gives the note's metadata to the tensor that was added last. */
tsr_status tsr_tensor_note_add_meta(const tsr_tensor_note *note, tsr_arena *arena, tsr_source *source);

/* Whether the item, written as `dtype`, has anything for a note to say. */
bool tsr_tensor_needs_note(const tsr_item *item, tsr_dtype dtype);
tsr_status tsr_tensor_note_write(const tsr_item *item, tsr_sink sink, tsr_error *err);

tsr_status tsr_safetensors_accepts(const char *name, const tsr_tensor *header, tsr_error *err);
tsr_status tsr_safetensors_write(tsr_export_job *job, tsr_error *err);

#endif
