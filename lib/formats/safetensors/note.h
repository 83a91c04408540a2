/* The note that keeps a tensor's own dtype, quantization, tie, place and metadata in a safetensors file. */
#ifndef TSR_FORMATS_SAFETENSORS_NOTE_H
#define TSR_FORMATS_SAFETENSORS_NOTE_H

#include "formats/export/job.h"
#include "formats/import/entry.h"
#include "formats/syntax/reader.h"
#include "formats/syntax/text.h"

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

#endif
