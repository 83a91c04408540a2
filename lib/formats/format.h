/* What a format provides. Its reader fills a source through import/builder.h, and its writer gets its tensors and
 * files from export/job.h. "The framework" is the code in import/ and export/.
 *
 * The framework puts "<path>: <format>: " in front of every error from a reader, a producer or a check, so those name
 * only the field and the offset. */
#ifndef TSR_FORMATS_FORMAT_H
#define TSR_FORMATS_FORMAT_H

#include "base/base.h"
#include "tsrdb_formats.h"

/* Limits that all readers share; docs/formats.md states them. The framework enforces all but the first two. */
#define TSR_LIMIT_HEADER ((uint64_t)1 << 30)     /* Bytes of a header, manifest or pickle. */
#define TSR_LIMIT_DEPTH 128                      /* Levels of nesting. */
#define TSR_LIMIT_TENSORS 16000000               /* In one source. */
#define TSR_LIMIT_META ((uint64_t)128 << 20)     /* Bytes of metadata in one source. */
#define TSR_LIMIT_EXPANSION 256                  /* Payload bytes for each byte of input, beyond... */
#define TSR_LIMIT_FREE_BYTES ((uint64_t)4 << 30) /* ...this many, which any input may expand to. */

/* The metadata key that describes a checkpoint's nested dicts and lists. It refers to tensors by name. */
#define TSR_STRUCTURE_KEY "tsrdb.structure"

/* The files of torch.distributed.checkpoint: the one that lists the tensors, and those of the ranks. */
#define TSR_DISTCP_INDEX ".metadata"
#define TSR_DISTCP_SUFFIX ".distcp"

/* An input, mapped read-only until its source is freed. */
typedef struct {
    const char *path; /* As the user gave it, for messages. */
    const uint8_t *data;
    size_t size;
    bool on_disk; /* False for a pipe or a fuzzer's buffer: `path` cannot be opened again. */
} tsr_file;

/* Hands bytes to `sink` in pieces of any size, in bounded memory. May be called any number of times, or never. */
typedef tsr_status (*tsr_producer)(void *context, tsr_sink sink, tsr_error *err);

typedef enum { TSR_MATCH_NO, TSR_MATCH_PERHAPS /* Plausible, but there is no magic. */, TSR_MATCH_SURE } tsr_match;

/* What a writer preserves. The framework tells the user what else is lost. */
enum {
    TSR_KEEPS_META = 1,
    TSR_KEEPS_TENSOR_META = 2,
    TSR_KEEPS_TIES = 4,
    TSR_KEEPS_SHARD_PLACES = 8,
    TSR_KEEPS_SIDE_FILES = 16,
};

typedef struct tsr_export_job tsr_export_job;
typedef struct tsr_export_meta tsr_export_meta;

typedef struct {
    tsr_format_info info;

    /* Judges by content alone; NULL if the format is only ever asked for by name. The best match wins, then the suffix,
     * then the table's order. A file that nothing matches goes to the reader for its suffix, which says what is wrong.
     */
    tsr_match (*probe)(const tsr_file *file);

    /* For a format whose files may be parts of a set: finds part number `index` of the set that `file` is in, or gives
     * NULL past the last. Each is then read in turn. */
    tsr_status (*find_part)(tsr_source *source, const tsr_file *file, size_t index, const tsr_file **out,
                            tsr_error *err);

    /* Adds the file's tensors and metadata to the source. Reads headers, and leaves payloads for later. */
    tsr_status (*read)(tsr_source *source, const tsr_file *file, tsr_error *err);

    /* Whether `write` can hold a tensor, asked of each before any file is made. Returns TSR_ERR_DTYPE or TSR_ERR_QUANT,
     * which the framework puts into words, or TSR_ERR_UNSUPPORTED with a reason such as "its rank is over 4". */
    tsr_status (*accepts)(const char *name, const tsr_tensor *header, tsr_error *err);
    /* Or NULL. The same, for a limit that depends on the collection's metadata. */
    tsr_status (*accepts_in_model)(const tsr_export_meta *meta, const tsr_tensor *header, tsr_error *err);
    tsr_status (*write)(tsr_export_job *job, tsr_error *err);
    unsigned keeps;
    bool shards;        /* Whether `write` honours the option shard_size. */
    bool is_native;     /* tsrdb's own: a cut file is damage, and `write` goes in order, so it may go into a pipe. */
    bool is_directory;  /* For loaders: `write` fills a directory, with shards joined. There is no `read`. */
    bool for_llama_cpp; /* Whether a cast must give f32 where llama.cpp needs it. */
} tsr_format;

#endif
