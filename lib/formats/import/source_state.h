/* The inside of a source, for the parts of the framework. Readers need only format.h. */
#ifndef TSR_IMPORT_SOURCE_STATE_H
#define TSR_IMPORT_SOURCE_STATE_H

#include <stdatomic.h>

#include "base/arena.h"
#include "formats/format.h"
#include "formats/syntax/buffer.h"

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
    bool listed; /* A shard index says that this file is the one to take it from. */
} tsr_record;

/* A file that a reader was run on. */
typedef struct {
    const tsr_file *file;
    const tsr_format *format;
    size_t argument; /* Which of the caller's paths led to it. */
} tsr_input;

typedef struct {
    const char *key;
    tsr_value value;
    uint32_t owner; /* A record's serial, or 0 for the collection. */
    uint32_t order;
} tsr_meta_entry;

typedef struct tsr_mapping {
    tsr_file file; /* First, so that a file leads back to its mapping. */
    bool was_read;
    struct tsr_mapping *next;
} tsr_mapping;

typedef struct tsr_cleanup tsr_cleanup;
typedef struct tsr_shard_index tsr_shard_index;

struct tsr_source {
    atomic_size_t references; /* The handle, and each view. */
    tsr_source_info info;
    tsr_arena arena;
    tsr_cleanup *cleanups;
    tsr_mapping *mappings;
    void *mappings_by_path; /* A tsearch tree. */

    tsr_record *records; /* info.tensors of them; in order of names once open. */
    tsr_input *inputs;   /* info.file_count of them. */
    tsr_meta_entry *meta;
    size_t meta_count, record_capacity, input_capacity, meta_capacity;
    uint32_t serials; /* How many were given out; some may have lost to a later tensor of the same name. */
    uint64_t input_bytes, meta_bytes, materialized_bytes;

    /* The latest raw bytes that had to be decoded: views of one compressed storage come one after another. */
    const tsr_entry *decoded_entry;
    tsr_file decoded;

    /* The rest is for opening. */
    tsr_source_options options;
    const tsr_format *forced;
    size_t argument;
    const char *component; /* What a pipeline's subfolder puts in front of names, or "". */
    tsr_shard_index *index;
    uint32_t latest; /* The serial of what tsr_source_add was last given, or 0 if that was left out. */
    size_t filtered_out;
    tsr_buffer name; /* The full name of the latest item... */
    bool listed;     /* ...and whether the shard index lists it in this file. */
};

/* source.c */
tsr_status tsr_source_new(const tsr_source_options *options, tsr_source **out, tsr_error *err);

/* The header of a record, without data. */
tsr_tensor tsr_record_header(const tsr_record *record);

/* catalog.c */

/* Sorts what the readers found, and settles names and keys that came twice. */
tsr_status tsr_source_finish(tsr_source *source, tsr_error *err);
const tsr_record *tsr_source_find(const tsr_source *source, const char *name);

/* The metadata of a record, or of the collection for NULL. */
const tsr_meta_entry *tsr_source_meta(const tsr_source *source, const tsr_record *record, size_t *count);

/* values.c */

/* Hands a record's packed values to `sink` in pieces of any size, as `dtype`, which is its own or a cast. */
tsr_status tsr_record_stream(tsr_source *source, const tsr_record *record, tsr_dtype dtype, tsr_sink sink,
                             tsr_error *err);

/* files.c */

/* Maps a file, or copies a pipe to a temporary one, once for each path. */
tsr_status tsr_source_map(tsr_source *source, const char *path, const tsr_file **out, tsr_error *err);
bool tsr_source_has_read(const tsr_source *source, const char *path);
void tsr_source_unmap_all(tsr_source *source);

/* Maps what a producer gives, through an unlinked temporary file. tsr_file_unmap releases it. */
tsr_status tsr_map_produced(tsr_producer produce, void *context, tsr_file *out, tsr_error *err);
void tsr_file_unmap(tsr_file *file);

/* detect.c */

/* The format whose probe is sure of the file, or NULL. */
const tsr_format *tsr_format_by_magic(const tsr_file *file);
const tsr_format *tsr_format_by_suffix(const char *path);

/* The reader to run, or a message that says what the file is instead. */
tsr_status tsr_format_detect(const tsr_file *file, const tsr_format **out, tsr_error *err);

/* Adds the formats that there are to a message, and returns `status`. */
tsr_status tsr_offer_formats(bool for_writing, tsr_status status, tsr_error *err);

/* Looks up an option's value. Returns TSR_ERR_ARGUMENT, with the choices. */
tsr_status tsr_format_parse(const char *name, bool for_writing, const tsr_format **out, tsr_error *err);

/* open.c, directory.c and shard_index.c */

/* Reads a file, with the other parts of its set. */
tsr_status tsr_source_read_file(tsr_source *source, const tsr_file *file, tsr_error *err);

/* Reads a file or a shard index. */
tsr_status tsr_source_read_path(tsr_source *source, const char *path, tsr_error *err);
tsr_status tsr_source_read_directory(tsr_source *source, const char *path, tsr_error *err);

bool tsr_is_shard_index(const tsr_file *file);
tsr_status tsr_source_read_index(tsr_source *source, const tsr_file *file, tsr_error *err);

/* Notes that the shard being read holds `name`, and returns whether the index lists it there. */
bool tsr_shard_index_mark(tsr_shard_index *index, const char *name, size_t name_size);

#endif
