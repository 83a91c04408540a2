/* Decides what of a snapshot a format can hold, and serves it to the format's writer. */
#include <fnmatch.h>

#include "formats/cast.h"
#include "formats/export/staged_file.h"
#include "formats/import/source_state.h"
#include "formats/syntax/message.h"
#include "formats/syntax/path.h"
#include "tsrdb_quant.h"

#define STEP (8 * TSR_MIB) /* Between reports. */

typedef struct {
    tsr_export_job job; /* First, so that a job leads back here. */
    tsr_snapshot *snap;
    const tsr_format *format;
    tsr_export_options options;
    tsr_staged_set outputs;
    tsr_arena arena;
    const char **names;
    size_t capacity;

    tsr_view *view; /* The latest item. */
    tsr_item item;
    tsr_tensor header;
    bool converts;

    tsr_sink sink;
    uint64_t done, reported, visits;
} exporter;

void tsr_export_remark(tsr_export_job *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tsr_remark(&((exporter *)job)->options.remarks, format, arguments);
    va_end(arguments);
}

static tsr_status report(exporter *self, tsr_error *err) {
    self->reported = self->done;
    uint64_t total = self->job.payload_bytes; /* A writer may read a payload twice. */
    return tsr_report(&self->options.progress, tsr_min(self->done, total), total, err);
}

/* ---- Items ---- */

static bool is_quantized(const tsr_tensor *tensor) {
    return tensor->quant || tsr_dtype_describe(tensor->dtype)->kind == TSR_KIND_BLOCK;
}

/* Whether the stored numbers are the values, so that a cast means something. */
static bool is_castable(const tsr_tensor *tensor) {
    tsr_kind kind = tsr_dtype_describe(tensor->dtype)->kind;
    return !is_quantized(tensor) && kind != TSR_KIND_QSIGNED && kind != TSR_KIND_QUNSIGNED &&
           tsr_dtype_converts(tensor->dtype);
}

static bool wants_conversion(const exporter *self, const char *name, const tsr_tensor *tensor) {
    if (is_quantized(tensor))
        return self->options.dequantize && tsr_dtype_converts(tensor->dtype);
    if (!self->options.cast || !is_castable(tensor) || tensor->dtype == self->options.cast_to)
        return false;
    tsr_error unheard;
    return tsr_dtype_describe(tensor->dtype)->kind == TSR_KIND_FLOAT ||
           (self->format->accepts && self->format->accepts(name, tensor, &unheard) == TSR_ERR_DTYPE);
}

/* Makes a view, which it takes over, the latest item. */
static tsr_status adopt(exporter *self, tsr_view *view, tsr_error *err) {
    tsr_view_release(self->view);
    self->view = view;
    self->header = *tsr_view_tensor(view);
    self->header.data = NULL;
    self->item = (tsr_item){.name = tsr_view_name(view), .tensor = &self->header, .tie = tsr_view_tie_group(view)};
    tsr_tensor *header = &self->header;
    if ((self->converts = wants_conversion(self, self->item.name, header))) {
        header->dtype = self->options.cast ? self->options.cast_to : TSR_DTYPE_F32;
        header->quant = NULL;
        TSR_TRY(tsr_payload_size(header->dtype, header->rank, header->shape, &header->size, err));
    }
    if (++self->visits % 4096 == 0)
        TSR_TRY(report(self, err));
    return tsr_view_meta(view, &self->item.meta, err);
}

/* Fetches the quantization arrays that a header lacks. */
static tsr_status complete_item(exporter *self, tsr_error *err) {
    if (!self->header.quant || self->header.quant->scales)
        return TSR_OK;
    tsr_view *view = NULL;
    TSR_TRY(tsr_snapshot_get(self->snap, self->item.name, &view, err));
    return adopt(self, view, err);
}

tsr_status tsr_export_item(tsr_export_job *job, size_t index, const tsr_item **out, tsr_error *err) {
    exporter *self = (exporter *)job;
    tsr_view *view = NULL;
    *out = &self->item;
    TSR_TRY(tsr_snapshot_find(self->snap, self->names[index], &view, err));
    TSR_TRY(adopt(self, view, err));
    return complete_item(self, err);
}

static int compare_name(const void *name, const void *element) {
    return strcmp(name, *(const char *const *)element);
}

bool tsr_export_has(const tsr_export_job *job, const char *name) {
    const char **names = ((const exporter *)job)->names;
    return names && bsearch(name, (const void *)names, job->count, sizeof *names, compare_name);
}

static tsr_status pass_on(void *context, const void *data, size_t size, tsr_error *err) {
    exporter *self = context;
    for (size_t at = 0; at < size; at += STEP) {
        size_t piece = tsr_min(size - at, STEP);
        TSR_TRY(self->sink.write(self->sink.context, (const uint8_t *)data + at, piece, err));
        self->done += piece;
        if (self->done - self->reported >= STEP)
            TSR_TRY(report(self, err));
    }
    return TSR_OK;
}

tsr_status tsr_export_payload(tsr_export_job *job, tsr_sink sink, tsr_error *err) {
    exporter *self = (exporter *)job;
    self->sink = sink;
    if (self->header.size == 0)
        return TSR_OK;
    if (self->converts)
        return tsr_view_convert_stream(self->view, NULL, 0, self->header.dtype, (tsr_sink){pass_on, self}, err);
    return tsr_view_stream(self->view, NULL, 0, (tsr_sink){pass_on, self}, err);
}

tsr_status tsr_export_create(tsr_export_job *job, const char *file_name, tsr_staged_file **out, tsr_error *err) {
    return tsr_staged_set_add(&((exporter *)job)->outputs, file_name, out, err);
}

tsr_status tsr_export_supersede(tsr_export_job *job, const char *file_name, tsr_error *err) {
    tsr_staged_set *outputs = &((exporter *)job)->outputs;
    return tsr_staged_set_claim(outputs, file_name, &outputs->superseded, err);
}

/* ---- Planning ---- */

/* Asks the format about the latest item. A refusal comes back as a reason, and `advice` says what would help. */
static tsr_status judge(const exporter *self, const char **advice, tsr_error *err) {
    const tsr_tensor *header = &self->header;
    tsr_status status = self->format->accepts ? self->format->accepts(self->item.name, header, err) : TSR_OK;
    *advice = "";
    if (status != TSR_ERR_DTYPE && status != TSR_ERR_QUANT)
        return status;
    if (is_quantized(header) && tsr_dtype_converts(header->dtype))
        *advice = "--dequantize writes it as floats, and ";
    else if (is_castable(header))
        *advice = "--cast f32 converts it, and ";
    if (status == TSR_ERR_QUANT)
        return TSR_FAIL(err, status, "the format has no place for its quantization parameters");
    return TSR_FAIL(err, status, "the format has no dtype %s", tsr_dtype_name(header->dtype));
}

typedef struct {
    size_t matched, tied, placed, annotated;
} census;

static tsr_status consider(exporter *self, census *counts, tsr_error *err) {
    const char *advice = NULL, *name = self->item.name, *format = self->format->info.name;
    tsr_status status = judge(self, &advice, err);
    if (status == TSR_ERR_MEMORY)
        return status;
    if (status != TSR_OK && !self->options.skip_unsupported)
        return TSR_FAIL(err, status, "cannot write tensor '%s' as %s: %s; %s--skip-unsupported leaves it out", name,
                        format, err->message, advice);
    if (status != TSR_OK) {
        tsr_export_remark(&self->job, "left out '%s', which %s cannot hold: %s", name, format, err->message);
        return TSR_OK;
    }
    TSR_TRY(tsr_reserve((void *)&self->names, &self->capacity, self->job.count + 1, sizeof *self->names, err));
    if (!(self->names[self->job.count++] = tsr_arena_copy(&self->arena, name, strlen(name))))
        return tsr_out_of_memory(err);
    self->job.payload_bytes += self->header.size;
    counts->tied += self->item.tie != 0;
    counts->placed += self->header.shard != NULL;
    counts->annotated += self->item.meta.count > 0;
    return TSR_OK;
}

static tsr_status survey(exporter *self, tsr_iter *iter, census *counts, tsr_error *err) {
    for (;;) {
        tsr_view *view = NULL;
        TSR_TRY(tsr_iter_next(iter, &view, err));
        if (!view)
            return TSR_OK;
        if (self->options.glob && fnmatch(self->options.glob, tsr_view_name(view), 0) != 0) {
            tsr_view_release(view);
            continue;
        }
        counts->matched++;
        TSR_TRY(adopt(self, view, err));
        TSR_TRY(complete_item(self, err));
        TSR_TRY(consider(self, counts, err));
    }
}

static void remark_on_losses(exporter *self, const census *counts) {
    const struct {
        unsigned kept;
        size_t count;
        const char *what, *unit;
    } losses[] = {
        {TSR_KEEPS_META, self->job.meta.count, "the collection's metadata", "key"},
        {TSR_KEEPS_TENSOR_META, counts->annotated, "the metadata of tensors", "tensor"},
        {TSR_KEEPS_TIES, counts->tied, "ties, so each name gets its own copy", "name"},
        {TSR_KEEPS_SHARD_PLACES, counts->placed, "where a shard sits in its whole tensor", "tensor"},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(losses); i++)
        if (losses[i].count > 0 && !(self->format->keeps & losses[i].kept))
            tsr_export_remark(&self->job, "%s does not keep %s (%zu %s%s)", self->format->info.name, losses[i].what,
                              losses[i].count, losses[i].unit, tsr_plural(losses[i].count));
}

static tsr_status plan(exporter *self, tsr_error *err) {
    TSR_TRY(tsr_snapshot_meta(self->snap, &self->job.meta, err));
    tsr_iter *iter = NULL;
    census counts = {0};
    TSR_TRY(tsr_iter_open(self->snap, NULL, &iter, err));
    tsr_status status = survey(self, iter, &counts, err);
    tsr_iter_close(iter);
    TSR_TRY(status);
    if (self->options.glob && counts.matched == 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no tensor of collection '%s' matches '%s'",
                        tsr_snapshot_info(self->snap)->name, self->options.glob);
    remark_on_losses(self, &counts);
    return TSR_OK;
}

static tsr_status choose_format(exporter *self, const char *path, tsr_error *err) {
    const tsr_format *by_suffix = tsr_format_by_suffix(path);
    if (!self->options.format && !by_suffix) {
        tsr_fail(err, TSR_ERR_ARGUMENT, "the suffix of %s names no format", path);
        return tsr_offer_formats(true, TSR_ERR_ARGUMENT, err);
    }
    const char *name = self->options.format ? self->options.format : by_suffix->info.name;
    TSR_TRY(tsr_format_parse(name, true, &self->format, err));
    if (self->options.shard_size && !self->format->shards)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "only safetensors can be written in shards, not %s", name);
    return self->options.cast ? tsr_check_cast(self->options.cast_to, err) : TSR_OK;
}

static tsr_status run(exporter *self, const char *path, tsr_error *err) {
    const char *claimed = NULL;
    TSR_TRY(tsr_staged_set_open(&self->outputs, path, self->options.force, err));
    TSR_TRY(choose_format(self, path, err));
    TSR_TRY(tsr_staged_set_claim(&self->outputs, self->job.file_name, &claimed, err));
    TSR_TRY(plan(self, err));
    TSR_TRY(report(self, err));
    TSR_TRY(self->format->write(&self->job, err));
    self->done = self->job.payload_bytes;
    TSR_TRY(report(self, err));
    return tsr_staged_set_publish(&self->outputs, err);
}

tsr_status tsr_export(tsr_snapshot *snap, const char *path, const tsr_export_options *options,
                      tsr_export_result *result, tsr_error *err) {
    if (!snap || !path)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_export needs a snapshot and a path");
    exporter self = {.snap = snap, .job.file_name = tsr_base_name(path)};
    TSR_TRY(TSR_READ_SIZED(tsr_export_options, &self.options, options, err));
    TSR_TRY(TSR_CHECK_SIZED(tsr_export_result, result, err));
    self.job.shard_size = self.options.shard_size;

    tsr_error scratch; /* A skipped tensor's refusal must not reach the caller's, which is only for failures. */
    tsr_status status = run(&self, path, &scratch);
    if (status == TSR_OK)
        tsr_write_sized(result,
                        &TSR_SIZED(tsr_export_result, .format = self.format->info.name, .tensors = self.job.count,
                                   .files = self.outputs.files, .bytes = self.outputs.bytes),
                        sizeof *result);
    else if (err)
        *err = scratch;
    tsr_staged_set_close(&self.outputs);
    tsr_view_release(self.view);
    free((void *)self.names);
    tsr_arena_free(&self.arena);
    return status;
}
