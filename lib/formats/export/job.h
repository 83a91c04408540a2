/* An export in progress: serves the chosen tensors to a format's writer, and starts its files. */
#ifndef TSR_FORMATS_EXPORT_JOB_H
#define TSR_FORMATS_EXPORT_JOB_H

#include "base/bytes.h"
#include "formats/export/meta.h"
#include "formats/export/staged_directory.h"
#include "formats/export/staged_file.h"
#include "formats/format.h"
#include "tsrdb_quant.h"

/* A tensor to write, as it is after any cast or dequantization. */
typedef struct {
    const char *name;
    const tsr_tensor *tensor; /* With its size and its quantization arrays, but no data. */
    tsr_export_meta meta;
    uint64_t tie; /* As tsr_view_tie_group gives. */
} tsr_item;

/* A side file to write. side_files.h reads it. */
typedef struct {
    const char *path;
    tsr_view *view;
    tsr_bytes contents; /* With NULL data until it is read. */
    bool is_written;    /* In some other form, as a graph is in its model. */
} tsr_export_file;

struct tsr_export_job {
    const char *file_name; /* The last part of the path that was asked for. */
    size_t count;          /* Of items. */
    uint64_t payload_bytes;
    uint64_t shard_size;
    tsr_export_meta meta;
    tsr_export_file *files; /* In byte order of paths. */
    size_t file_count;
};

/* Item `index`, in byte order of names. It lasts until the next call. Items may be visited in any order, and again. */
tsr_status tsr_export_item(tsr_export_job *job, size_t index, const tsr_item **out, tsr_error *err);

/* Makes the latest item one of plain floats. */
tsr_status tsr_export_convert_item(tsr_export_job *job, tsr_dtype to, tsr_error *err);

/* Hands the packed payload of the latest item to `sink`, verified and in pieces, and reports progress. */
tsr_status tsr_export_payload(tsr_export_job *job, tsr_sink sink, tsr_error *err);

/* Starts a file in the export's directory: job->file_name or a name made from it. Files appear in the reverse of this
 * order, so start the one that names the others first. Returns TSR_ERR_EXISTS. */
tsr_status tsr_export_create(tsr_export_job *job, const char *file_name, tsr_staged_file **out, tsr_error *err);

/* Starts the export's only file, or gives the stream that it goes to. */
tsr_status tsr_export_open_sink(tsr_export_job *job, tsr_sink *out, tsr_error *err);

/* Names a file that loaders would prefer to this export, as they prefer model.safetensors to its shards. It counts as
 * overwritten, and so is removed. Returns TSR_ERR_EXISTS. */
tsr_status tsr_export_supersede(tsr_export_job *job, const char *file_name, tsr_error *err);

/* job->count if there is no such item. */
size_t tsr_export_index_of(const tsr_export_job *job, const char *name);

static inline bool tsr_export_has(const tsr_export_job *job, const char *name) {
    return tsr_export_index_of(job, name) < job->count;
}

void tsr_export_remark(tsr_export_job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- For planning and running a job; writers need none of this ---- */

typedef struct {
    const char *written, *stored; /* They differ by a prefix, and where codes are dequantized or shards joined. */
} tsr_export_name;

typedef struct {
    tsr_export_job job; /* First, so that a job can be cast to its exporter. */
    tsr_snapshot *snap;
    const tsr_format *format;
    tsr_export_options options;
    tsr_staged_set outputs;
    tsr_sink stream;                /* If set, it takes the place of files, and `outputs` only counts. */
    tsr_staged_directory directory; /* If that is the format, `outputs` go in here... */
    const char *folder;             /* ...and into this folder, which is empty or ends with a slash. */
    tsr_arena arena;
    tsr_export_name *names;
    size_t capacity, file_capacity;
    bool used_up_scales; /* Some weight was dequantized with tensors of scales. */

    tsr_view *view;    /* The latest item... */
    tsr_view *values;  /* ...and the same, or its weight if it holds codes to dequantize. */
    tsr_holding holds; /* Known only under a cast or dequantization. */
    tsr_item item;
    tsr_tensor header;
    bool converts, joins;
    char joined_name[TSR_MAX_NAME + 1];

    tsr_sink sink;
    uint64_t done, reported, visits;
} tsr_exporter;

/* Calls the progress callback. */
tsr_status tsr_exporter_report(tsr_exporter *self, tsr_error *err);

/* Makes `view` the latest item, and takes ownership of it. Fails as tsr_view_with_scales does. */
tsr_status tsr_exporter_adopt(tsr_exporter *self, tsr_view *view, tsr_error *err);

/* Fetches the quantization arrays that a header lacks. */
tsr_status tsr_exporter_complete_item(tsr_exporter *self, tsr_error *err);

bool tsr_is_quantized(const tsr_tensor *tensor);

/* Whether the stored numbers are the values, so that a cast means something. */
bool tsr_is_castable(const tsr_tensor *tensor);

#endif
