/* The inside of a source, for the files of this folder. A format's reader never sees it. */
#ifndef TSR_FORMATS_IMPORT_SOURCE_STATE_H
#define TSR_FORMATS_IMPORT_SOURCE_STATE_H

#include <stdatomic.h>

#include "base/bytes.h"
#include "formats/import/entry.h"
#include "formats/import/file_stamp.h"
#include "formats/import/shard_index.h"
#include "formats/syntax/buffer.h"
#include "os/fault_guard.h"

/* A tensor. There may be millions, so the common kind, packed values in a map, needs nothing more than this. */
typedef struct {
    const char *name;       /* The shape lies just before it. */
    const uint8_t *data;    /* The packed values as they should be stored, or NULL if only `entry` can give them. */
    const tsr_entry *entry; /* Or NULL. */
    uint64_t size;
    uint32_t serial; /* From 1, in the order of adding. */
    uint32_t input;
    uint16_t dtype;
    uint8_t rank;
    bool listed : 1;  /* A shard index says that this file is the one to take it from. */
    bool unasked : 1; /* The glob does not match it. Once all is read it goes, unless a match needs it as a scale. */
} tsr_record;

/* A file that a reader was run on. */
typedef struct {
    const tsr_file *file;
    const tsr_format *format;
    size_t argument;       /* Which of the caller's paths led to it. */
    bool is_one_rank;      /* It holds one rank's part of some tensor. */
    const char *forbidden; /* Why it may not be imported, or NULL. */
} tsr_input;

typedef struct {
    const char *key;
    tsr_value value;
    uint32_t owner; /* A record's serial, or 0 for the collection. */
    uint32_t order, input;
} tsr_meta_entry;

typedef struct {
    const char *path;
    tsr_bytes contents;
    size_t order;
    uint64_t checksum; /* Of the contents when they were added. */
} tsr_side_file;

typedef struct tsr_mapping {
    tsr_file file; /* First, so that a tsr_file * can be cast to its mapping. */
    bool was_read;
    bool is_kept_weights; /* It holds tensors, but is a side file. */
    tsr_file_stamp stamp;
    tsr_guarded_range range;
    struct tsr_mapping *next;
} tsr_mapping;

typedef struct tsr_cleanup {
    void (*release)(void *context);
    void *context;
    struct tsr_cleanup *next;
} tsr_cleanup;

struct tsr_source {
    atomic_size_t references; /* The handle, and each view. */
    tsr_source_info info;
    tsr_arena arena;
    tsr_cleanup *cleanups;
    tsr_mapping *mappings;
    void *mappings_by_path; /* A tsearch tree. */
    tsr_fault_guard guard;  /* Raised around every read of the mappings. */

    tsr_record *records; /* info.tensors of them; in order of names once open. */
    tsr_input *inputs;   /* info.file_count of them. */
    tsr_meta_entry *meta;
    tsr_side_file *side_files; /* info.side_files of them. */
    size_t meta_count, record_capacity, input_capacity, meta_capacity, side_file_capacity;
    uint32_t serials; /* How many were given out; some may have lost to a later tensor of the same name. */
    uint64_t input_bytes, meta_bytes, materialized_bytes;

    /* The last compressed storage that was decoded, kept because the next tensor is often another view of it. */
    const tsr_entry *decoded_entry;
    tsr_file decoded;

    /* The rest is for opening. */
    tsr_source_options options;
    const tsr_format *forced;
    const tsr_format *(*recognize)(const tsr_file *file); /* By magic. Readers cannot call the table that lists them. */
    size_t argument;
    size_t root_size;      /* The paths of the directory being read start with this many bytes. Or 0. */
    const char *component; /* A prefix for names, such as "unet." in a diffusers pipeline, or "". */
    tsr_shard_index *index;
    uint32_t latest; /* The serial of what tsr_source_add was last given, or 0 if that was left out. */
    size_t filtered_out;
    size_t latest_structure; /* Its place in `meta`, plus 1. */
    uint64_t structure_bytes;
    tsr_buffer name; /* The full name of the latest item... */
    bool listed;     /* ...and whether the shard index lists it in this file. */
};

static inline const uint64_t *tsr_record_shape(const tsr_record *record) {
    return (const uint64_t *)(const void *)record->name - record->rank;
}

static inline int tsr_compare_name_to_record(const void *name, const void *record) {
    return strcmp(name, ((const tsr_record *)record)->name);
}

/* The record of that name, or NULL. The records must be in order. */
static inline const tsr_record *tsr_source_find(const tsr_source *source, const char *name) {
    if (source->info.tensors == 0)
        return NULL;
    return bsearch(name, source->records, source->info.tensors, sizeof *source->records, tsr_compare_name_to_record);
}

/* The header of a record, without data. */
static inline tsr_tensor tsr_record_header(const tsr_record *record) {
    return TSR_SIZED(tsr_tensor, .dtype = (tsr_dtype)record->dtype, .rank = record->rank,
                     .shape = tsr_record_shape(record), .size = record->size,
                     .quant = record->entry ? record->entry->quant : NULL,
                     .shard = record->entry ? record->entry->shard : NULL);
}

#endif
