/* What a format provides, and what the framework gives it to read and write with.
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

/* The metadata key under which nested state describes itself, in terms of its tensors' names. */
#define TSR_STRUCTURE_KEY "tsrdb.structure"

/* An input, mapped read-only until its source is freed. */
typedef struct {
    const char *path; /* As the user knows it. */
    const uint8_t *data;
    size_t size;
    bool on_disk; /* False for a pipe or a fuzzer's buffer: `path` cannot be opened again. */
} tsr_file;

typedef enum { TSR_MATCH_NO, TSR_MATCH_PERHAPS /* Plausible, but there is no magic. */, TSR_MATCH_SURE } tsr_match;

/* What a writer preserves. The framework remarks on the rest. */
enum { TSR_KEEPS_META = 1, TSR_KEEPS_TENSOR_META = 2, TSR_KEEPS_TIES = 4, TSR_KEEPS_SHARD_PLACES = 8 };

typedef struct tsr_export_job tsr_export_job;

typedef struct {
    tsr_format_info info;

    /* Judges by content alone; NULL if the format is only ever asked for by name. The best match wins, then the suffix,
     * then the table's order. A file that nothing matches goes to the reader that its suffix names, to be refused. */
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
    tsr_status (*write)(tsr_export_job *job, tsr_error *err);
    unsigned keeps;
    bool shards; /* Whether `write` honours the option shard_size. */
} tsr_format;

/* The format of that name, or NULL. */
const tsr_format *tsr_format_find(const char *name);

/* ---- For readers --------------------------------------------------------------------------------------------- */

/* Hands bytes to `sink` in pieces of any size, in bounded memory. May be called any number of times, or never. */
typedef tsr_status (*tsr_producer)(void *context, tsr_sink sink, tsr_error *err);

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
    bool tie_is_a_claim; /* The number spans a model's files, and each name has bytes of its own: tie them if equal. */

    const void *data;
    tsr_producer produce;
    tsr_status (*check)(void *context, tsr_error *err); /* Or NULL. Verifies a digest before values are handed out. */
    void *context;                                      /* For those two. */
    uint64_t size;

    /* Without strides, the raw bytes must be exactly the packed payload. With them (in bytes, none negative, and any
     * pointer for rank 0), the values start at `offset` and must stay inside the raw bytes. */
    const int64_t *strides;
    uint64_t offset;
    unsigned adjust;
} tsr_entry;

/* Checks and adds a tensor. One whose name or rank no store can hold counts as unsupported. Two tensors of one name in
 * one file fail the source once the reader has returned. */
tsr_status tsr_source_add(tsr_source *source, const tsr_entry *given, tsr_error *err);

/* Reports an item with no tensor form, for a reason such as "it holds strings". Fails by name unless the caller skips
 * or filters out such items. `name` and `name_size` are as in tsr_entry. */
tsr_status tsr_source_unsupported(tsr_source *source, const char *name, size_t name_size, tsr_error *err,
                                  const char *reason, ...) __attribute__((format(printf, 5, 6)));

typedef enum { TSR_META_COLLECTION, TSR_META_LAST_TENSOR /* Of the latest tsr_source_add. */ } tsr_meta_owner;

/* Sets a metadata key, copying key and value. `key_size` is as name_size in tsr_entry. */
tsr_status tsr_source_set_meta(tsr_source *source, tsr_meta_owner owner, const char *key, size_t key_size,
                               const tsr_value *value, tsr_error *err);

void tsr_source_remark(tsr_source *source, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Zeroed, 8-byte aligned memory that lasts as long as the source, or NULL. */
void *tsr_source_alloc(tsr_source *source, size_t size);

/* Has release(context) called when the source is freed, last first and before its files are unmapped; or at once, if
 * this fails. */
tsr_status tsr_source_defer(tsr_source *source, void (*release)(void *context), void *context, tsr_error *err);

/* Runs a producer of exactly `size` bytes now. They last as long as the source, in a temporary file if large. */
tsr_status tsr_source_materialize(tsr_source *source, tsr_producer produce, void *context, uint64_t size,
                                  const uint8_t **out, tsr_error *err);

/* Maps a file that `file` names, once however often it is asked for. The name is untrusted: it must be relative and
 * stay inside the directory of `file`, as must a symlink unless it leads to a blob of the same Hugging Face cache.
 * `name_size` is as in tsr_entry. Returns TSR_ERR_NOT_FOUND or TSR_ERR_FORMAT. */
tsr_status tsr_source_open_sibling(tsr_source *source, const tsr_file *file, const char *name, size_t name_size,
                                   const tsr_file **out, tsr_error *err);

/* Fails as tsr_source_add would for a header whose quantization or shard contradicts it. */
tsr_status tsr_header_check(const tsr_tensor *header, const char *name, tsr_error *err);

/* Fails if the file is of a kind that people mistake for weights, and says what to do about it. */
tsr_status tsr_diagnose(const tsr_file *file, tsr_error *err);

/* Tells the shard index, if there is one, that the file holds `name`, though it was not added under that name. */
void tsr_source_mention(tsr_source *source, const char *name, size_t name_size);

/* For fuzzers and tests: reads `data`, which must outlast the source, skipping what is unsupported. No siblings. */
tsr_status tsr_source_open_memory(const char *format, const void *data, size_t size, tsr_source **out, tsr_error *err);

/* ---- For writers --------------------------------------------------------------------------------------------- */

/* A tensor to write, as it is after any cast or dequantization. */
typedef struct {
    const char *name;
    const tsr_tensor *tensor; /* With its size and its quantization arrays, but no data. */
    tsr_meta meta;
    uint64_t tie; /* As tsr_view_tie_group gives. */
} tsr_item;

/* A file being written, under a temporary name until the whole export has succeeded. The job owns it. */
typedef struct tsr_staged_file tsr_staged_file;

struct tsr_export_job {
    const char *file_name; /* The last part of the path that was asked for. */
    size_t count;          /* Of items. */
    uint64_t payload_bytes;
    uint64_t shard_size;
    tsr_meta meta;
};

/* Item `index`, in byte order of names. It lasts until the next call. Items may be visited in any order, and again. */
tsr_status tsr_export_item(tsr_export_job *job, size_t index, const tsr_item **out, tsr_error *err);

/* Hands the packed payload of the latest item to `sink`, verified and in pieces, and reports progress. */
tsr_status tsr_export_payload(tsr_export_job *job, tsr_sink sink, tsr_error *err);

/* Starts a file in the export's directory: job->file_name or a name made from it. Files appear in the reverse of this
 * order, so start the one that names the others first. Returns TSR_ERR_EXISTS. */
tsr_status tsr_export_create(tsr_export_job *job, const char *file_name, tsr_staged_file **out, tsr_error *err);

/* Says that the export stands in for a file that it does not write, which would shadow it. That file is removed as if
 * it were overwritten. Returns TSR_ERR_EXISTS. */
tsr_status tsr_export_supersede(tsr_export_job *job, const char *file_name, tsr_error *err);

bool tsr_export_has(const tsr_export_job *job, const char *name);

void tsr_export_remark(tsr_export_job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Appends, through a buffer. */
tsr_status tsr_staged_write(tsr_staged_file *output, const void *data, size_t size, tsr_error *err);
tsr_sink tsr_staged_sink(tsr_staged_file *output);

/* Appends zeros up to the next multiple of `alignment`. */
tsr_status tsr_staged_align(tsr_staged_file *output, uint64_t alignment, tsr_error *err);

/* Overwrites bytes that were already appended. */
tsr_status tsr_staged_patch(tsr_staged_file *output, uint64_t offset, const void *data, size_t size, tsr_error *err);

/* Syncs and closes a file early, so that a long run of them needs few descriptors. */
tsr_status tsr_staged_finish(tsr_staged_file *output, tsr_error *err);

uint64_t tsr_staged_size(const tsr_staged_file *output);

#endif
