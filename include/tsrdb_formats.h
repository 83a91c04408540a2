/* libtsrdb-formats: other people's tensor files, into a store and out again.
 *
 * The rules at the top of tsrdb.h hold here too. Messages name options as the tsrdb command spells them.
 */
#ifndef TSRDB_FORMATS_H
#define TSRDB_FORMATS_H

#include "tsrdb.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tsr_format_info {
    const char *name;     /* What the `format` options take, such as "safetensors". */
    const char *suffixes; /* The usual ones, in lower case, with spaces between: ".pt .pth .bin". */
    bool writable;
} tsr_format_info;

/** Static facts about format number `index`, or NULL past the last. */
TSR_API const tsr_format_info *tsr_format_at(size_t index);

/** Hears what was chosen, changed or left out, one line of text at a time. `note` may be NULL. */
typedef struct tsr_remarks {
    void (*note)(void *context, const char *message);
    void *context;
} tsr_remarks;

/* ---- Reading ------------------------------------------------------------------------------------------------- */

/** The tensors and metadata of some foreign files, which stay mapped. A source serves one thread at a time; its views,
 *  like any others, serve many and may outlive it.
 *
 *  A call that reads a file returns TSR_ERR_CONFLICT if that was cut short or written to since it was opened. To
 *  survive a cut it handles SIGBUS until it returns, and hands other faults to the process's own handler. Reads that
 *  the caller makes through a view need tsr_source_guard for the same protection. */
typedef struct tsr_source tsr_source;

typedef struct tsr_source_options {
    size_t struct_size;
    const char *format;    /* NULL to tell by content. In a directory, takes only files of this format. */
    const char *glob;      /* Takes the names that match this fnmatch pattern, before any prefix, and their scales. */
    const char *prefix;    /* Goes in front of every tensor's name. */
    bool skip_unsupported; /* Leave out, with a remark, what has no tensor form, rather than fail. */
    tsr_remarks remarks;   /* Called only until tsr_source_open returns. */
    bool skip_side_files;  /* Take no side files: neither a directory's, nor a pack's, nor an ONNX model's graph. */
} tsr_source_options;

/** Opens files, shard indexes and model directories as one source, and checks all their headers. Touches no store.
 *  Where two paths hold one name the later wins, with a remark. Returns TSR_ERR_NOT_FOUND, TSR_ERR_TRUNCATED,
 *  TSR_ERR_FORMAT, TSR_ERR_SHAPE, TSR_ERR_LIMIT, or TSR_ERR_UNSUPPORTED for what is sound but has no tensor form. */
TSR_API tsr_status tsr_source_open(const char *const *paths, size_t count, const tsr_source_options *options,
                                   tsr_source **out, tsr_error *err);

/** Releases the handle. Its views go on working. */
TSR_API void tsr_source_close(tsr_source *source);

typedef struct tsr_source_info {
    const char *format; /* Of the first file. */
    size_t file_count;
    const char *const *files; /* The paths that were read for tensors. */
    size_t tensors;
    uint64_t logical_bytes; /* The sum of their payloads. */
    size_t side_files;
} tsr_source_info;

/** What the source holds, borrowed from it. */
TSR_API const tsr_source_info *tsr_source_describe(const tsr_source *source);

/** A view of the header of tensor number `index`, in byte order of names. Unlike a stored header it cannot be sliced
 *  or copied: tsr_source_get has the values. Returns TSR_ERR_RANGE past the last. */
TSR_API tsr_status tsr_source_at(tsr_source *source, size_t index, tsr_view **out, tsr_error *err);

/** A view of a tensor's values, which may be strided or misaligned. It points into the file unless the values need
 *  decoding, which for a large tensor goes through a file in TMPDIR. Returns TSR_ERR_NOT_FOUND, or TSR_ERR_FORMAT or
 *  TSR_ERR_TRUNCATED for a payload that fails its checksum or does not decode. */
TSR_API tsr_status tsr_source_get(tsr_source *source, const char *name, tsr_view **out, tsr_error *err);

/** Entry `index`, in byte order of keys, of a tensor's metadata, or of the source's own if `tensor` is NULL. Borrowed
 *  from the source. Returns false past the end, and for a missing tensor. */
TSR_API bool tsr_source_meta_at(const tsr_source *source, const char *tensor, size_t index, const char **key,
                                tsr_value *value);

/** Calls `use`, during which any thread may read the source's views without the risk of SIGBUS. Returns its status,
 *  unless a file has changed (TSR_ERR_CONFLICT) or could not be read (TSR_ERR_IO): what was read, then or later, may be
 *  wrong or zeros. Unlike the source's other calls, this one may nest, and run on several threads at once. */
TSR_API tsr_status tsr_source_guard(tsr_source *source, tsr_status (*use)(void *context, tsr_error *err), void *context,
                                    tsr_error *err);

typedef struct tsr_import_options {
    size_t struct_size;
    bool cast; /* Convert f64, f32, f16 and bf16 tensors, but no codes or scales, to `cast_to`: one of those four. */
    tsr_dtype cast_to;
    tsr_progress progress; /* Counts the source's logical bytes. */
} tsr_import_options;

/** Puts every tensor of the source into a collection, with its quantization, ties and metadata, and every side
 *  file, and creates the collection if need be. Fails as tsr_source_get and tsr_txn_put do; part of the source may then
 *  be staged, so close the transaction without committing it. */
TSR_API tsr_status tsr_import(tsr_txn *txn, const char *collection, tsr_source *source,
                              const tsr_import_options *options, tsr_error *err);

/* ---- Writing ------------------------------------------------------------------------------------------------- */

typedef struct tsr_export_options {
    size_t struct_size;
    const char *format;    /* NULL to tell by the path's suffix, which for "directory" is a slash. */
    const char *glob;      /* Writes only the names that match this fnmatch pattern. */
    bool force;            /* Replace files that exist. */
    bool skip_unsupported; /* Leave out, with a remark, the tensors that the format cannot hold, rather than fail. */
    bool dequantize;       /* Write quantized tensors as f32, or as `cast_to`, without the tensors of their scales. */
    bool cast;             /* Convert unquantized floats, and real dtypes that the format lacks, to `cast_to`. */
    tsr_dtype cast_to;     /* f64, f32, f16 or bf16. */
    uint64_t shard_size;   /* For safetensors: write shards of at most this many payload bytes, and an index. */
    tsr_progress progress;
    tsr_remarks remarks;
    const char *strip_prefix; /* Writes only the names that start so, without it. The glob sees them whole. */
} tsr_export_options;

typedef struct tsr_export_result {
    size_t struct_size;
    const char *format; /* A static string. */
    uint64_t tensors;
    uint64_t files;
    uint64_t bytes; /* The size of those files. */
} tsr_export_result;

/** Writes a snapshot to `path`, and to files beside it if the format needs several. They appear only once all are
 *  whole and synced. `result` may be NULL; otherwise the caller sets its struct_size. Returns TSR_ERR_EXISTS,
 *  TSR_ERR_ARGUMENT for an unknown format or suffix, TSR_ERR_NOT_FOUND if no tensor is picked, and TSR_ERR_DTYPE,
 *  TSR_ERR_QUANT, TSR_ERR_LIMIT or TSR_ERR_UNSUPPORTED for what the format cannot hold. For a pack,
 *  `path` may also be a pipe or /dev/stdout. The format "directory" makes `path` a model directory, of safetensors
 *  and the side files; it must be absent or empty, unless `force`. */
TSR_API tsr_status tsr_export(tsr_snapshot *snap, const char *path, const tsr_export_options *options,
                              tsr_export_result *result, tsr_error *err);

/** The same, but hands the bytes to `sink`. The format must be named, and only "pack" can be written so. */
TSR_API tsr_status tsr_export_stream(tsr_snapshot *snap, tsr_sink sink, const tsr_export_options *options,
                                     tsr_export_result *result, tsr_error *err);

#ifdef __cplusplus
}
#endif

#endif
