/* The Hugging Face Hub's shard indexes: JSON whose weight_map says which file holds each tensor. */
#ifndef TSR_FORMATS_IMPORT_SHARD_INDEX_H
#define TSR_FORMATS_IMPORT_SHARD_INDEX_H

#include "base/arena.h"
#include "formats/format.h"
#include "formats/syntax/reader.h"
#include "formats/syntax/text.h"

typedef struct {
    tsr_text name, shard;
    bool seen;
} tsr_index_row;

/* Starts zeroed. */
typedef struct {
    tsr_arena arena;
    tsr_index_row *rows; /* In order of names, once parsed. */
    tsr_text *shards;    /* Each once, in order. */
    size_t count, capacity, shard_count, shard_capacity;
    tsr_text current;    /* The shard being read. */
    tsr_reader metadata; /* At the object of that name, if `base` is set. */
} tsr_shard_index;

bool tsr_is_shard_index(const tsr_file *file);

/* The index borrows from the file. Free it even after a failure. */
tsr_status tsr_shard_index_parse(tsr_shard_index *index, const tsr_file *file, tsr_error *err);
void tsr_shard_index_free(tsr_shard_index *index);

/* Notes that the shard being read holds `name`, and returns whether the index lists it there. */
bool tsr_shard_index_mark(tsr_shard_index *index, const char *name, size_t name_size);

#endif
