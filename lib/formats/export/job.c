#include "formats/export/job.h"

#include <stdio.h>

#include "formats/cast.h"
#include "formats/export/shards.h"
#include "formats/syntax/message.h"

#define STEP (8 * TSR_MIB) /* Between reports. */

void tsr_export_remark(tsr_export_job *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tsr_remark(&((tsr_exporter *)job)->options.remarks, format, arguments);
    va_end(arguments);
}

tsr_status tsr_exporter_report(tsr_exporter *self, tsr_error *err) {
    self->reported = self->done;
    uint64_t total = self->job.payload_bytes; /* A writer may read a payload twice. */
    return tsr_report(&self->options.progress, tsr_min(self->done, total), total, err);
}

bool tsr_is_quantized(const tsr_tensor *tensor) {
    return tensor->quant || tsr_dtype_describe(tensor->dtype)->kind == TSR_KIND_BLOCK;
}

bool tsr_is_castable(const tsr_tensor *tensor) {
    tsr_kind kind = tsr_dtype_describe(tensor->dtype)->kind;
    return !tsr_is_quantized(tensor) && kind != TSR_KIND_QSIGNED && kind != TSR_KIND_QUNSIGNED &&
           tsr_dtype_converts(tensor->dtype);
}

static bool wants_conversion(const tsr_exporter *self, const char *name, const tsr_tensor *tensor) {
    if (tsr_is_quantized(tensor))
        return self->options.dequantize && tsr_dtype_converts(tensor->dtype);
    if (!self->options.cast || !tsr_is_castable(tensor) || self->holds != TSR_HOLDS_VALUES)
        return false;
    tsr_error unheard;
    return tsr_dtype_describe(tensor->dtype)->kind == TSR_KIND_FLOAT ||
           (self->format->accepts && self->format->accepts(name, tensor, &unheard) == TSR_ERR_DTYPE);
}

static const char *without_prefix(const tsr_exporter *self, const char *name) {
    size_t size = strlen(self->options.strip_prefix);
    return strncmp(name, self->options.strip_prefix, size) == 0 ? name + size : name;
}

/* If the latest item is a shard, makes it stand for its whole tensor. */
static tsr_status join_shards(tsr_exporter *self, tsr_error *err) {
    tsr_tensor *header = &self->header;
    size_t size = self->format->is_directory ? tsr_joined_name_size(self->item.name, tsr_view_tensor(self->view)) : 0;
    if (!(self->joins = size > 0 && self->values == self->view))
        return TSR_OK;
    (void)snprintf(self->joined_name, sizeof self->joined_name, "%.*s", (int)size, self->item.name);
    self->item.name = self->joined_name;
    self->item.tie = 0;
    header->shape = header->shard->global_shape;
    header->shard = NULL;
    return tsr_payload_size(header->dtype, header->rank, header->shape, &header->size, err);
}

tsr_status tsr_export_convert_item(tsr_export_job *job, tsr_dtype to, tsr_error *err) {
    tsr_exporter *self = (tsr_exporter *)job;
    tsr_tensor *header = &self->header;
    self->converts = true;
    header->dtype = to;
    header->quant = NULL;
    return tsr_payload_size(header->dtype, header->rank, header->shape, &header->size, err);
}

tsr_status tsr_exporter_adopt(tsr_exporter *self, tsr_view *view, tsr_error *err) {
    tsr_view_release(self->view);
    tsr_view_release(self->values);
    self->view = view;
    self->values = NULL;
    if (self->options.cast || self->options.dequantize)
        TSR_TRY(tsr_view_holds(view, NULL, &self->holds, NULL, err));
    if (self->options.dequantize && self->holds == TSR_HOLDS_CODES)
        TSR_TRY(tsr_view_with_scales(view, NULL, &self->values, err));
    else
        self->values = tsr_view_retain(view);

    tsr_tensor *header = &self->header;
    *header = *tsr_view_tensor(self->values);
    header->data = NULL;
    const char *name = without_prefix(self, tsr_view_name(self->values));
    self->item =
        (tsr_item){.name = name, .tensor = header, .meta = self->item.meta, .tie = tsr_view_tie_group(self->values)};
    const tsr_dtype to =
        self->options.cast ? tsr_cast_for(self->format, name, header, self->options.cast_to) : TSR_DTYPE_F32;
    self->converts = false;
    if (wants_conversion(self, name, header) && (header->quant || header->dtype != to))
        TSR_TRY(tsr_export_convert_item(&self->job, to, err));
    TSR_TRY(join_shards(self, err));
    if (++self->visits % 4096 == 0)
        TSR_TRY(tsr_exporter_report(self, err));
    tsr_meta meta;
    TSR_TRY(tsr_view_meta(view, &meta, err));
    return tsr_export_meta_fill(&self->item.meta, &meta, err);
}

tsr_status tsr_exporter_complete_item(tsr_exporter *self, tsr_error *err) {
    if (!self->header.quant || self->header.quant->scales)
        return TSR_OK;
    tsr_view *view = NULL;
    TSR_TRY(tsr_snapshot_get(self->snap, tsr_view_name(self->view), &view, err));
    return tsr_exporter_adopt(self, view, err);
}

tsr_status tsr_export_item(tsr_export_job *job, size_t index, const tsr_item **out, tsr_error *err) {
    tsr_exporter *self = (tsr_exporter *)job;
    tsr_view *view = NULL;
    *out = &self->item;
    TSR_TRY(tsr_snapshot_find(self->snap, self->names[index].stored, &view, err));
    TSR_TRY(tsr_exporter_adopt(self, view, err));
    TSR_TRY(tsr_exporter_complete_item(self, err));
    self->item.name = self->names[index].written;
    return TSR_OK;
}

static int compare_name(const void *name, const void *element) {
    return strcmp(name, ((const tsr_export_name *)element)->written);
}

size_t tsr_export_index_of(const tsr_export_job *job, const char *name) {
    const tsr_export_name *names = ((const tsr_exporter *)job)->names;
    const tsr_export_name *found = names ? bsearch(name, names, job->count, sizeof *names, compare_name) : NULL;
    return found ? (size_t)(found - names) : job->count;
}

static tsr_status pass_on(void *context, const void *data, size_t size, tsr_error *err) {
    tsr_exporter *self = context;
    for (size_t at = 0; at < size; at += STEP) {
        size_t piece = tsr_min(size - at, STEP);
        TSR_TRY(self->sink.write(self->sink.context, (const uint8_t *)data + at, piece, err));
        self->done += piece;
        if (self->done - self->reported >= STEP)
            TSR_TRY(tsr_exporter_report(self, err));
    }
    return TSR_OK;
}

tsr_status tsr_export_payload(tsr_export_job *job, tsr_sink sink, tsr_error *err) {
    tsr_exporter *self = (tsr_exporter *)job;
    self->sink = sink;
    if (self->header.size == 0)
        return TSR_OK;
    if (self->joins)
        return tsr_stream_joined(self->snap, tsr_view_name(self->view), &self->header, (tsr_sink){pass_on, self}, err);
    if (self->converts)
        return tsr_view_convert_stream(self->values, NULL, 0, self->header.dtype, (tsr_sink){pass_on, self}, err);
    return tsr_view_stream(self->view, NULL, 0, (tsr_sink){pass_on, self}, err);
}

tsr_status tsr_export_create(tsr_export_job *job, const char *file_name, tsr_staged_file **out, tsr_error *err) {
    tsr_exporter *self = (tsr_exporter *)job;
    if (!self->format->is_directory)
        return tsr_staged_set_add(&self->outputs, file_name, out, err);
    const char *path = tsr_arena_printf(&self->arena, "%s%s", self->folder, file_name);
    if (!path)
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_staged_directory_prepare(&self->directory, path, err));
    return tsr_staged_set_add(&self->outputs, path, out, err);
}

static tsr_status write_to_stream(void *context, const void *data, size_t size, tsr_error *err) {
    tsr_exporter *self = context;
    self->outputs.files = 1;
    self->outputs.bytes += size;
    return self->stream.write(self->stream.context, data, size, err);
}

tsr_status tsr_export_open_sink(tsr_export_job *job, tsr_sink *out, tsr_error *err) {
    *out = (tsr_sink){write_to_stream, job};
    if (((tsr_exporter *)job)->stream.write)
        return TSR_OK;
    tsr_staged_file *file;
    TSR_TRY(tsr_export_create(job, job->file_name, &file, err));
    *out = tsr_staged_sink(file);
    return TSR_OK;
}

tsr_status tsr_export_supersede(tsr_export_job *job, const char *file_name, tsr_error *err) {
    tsr_staged_set *outputs = &((tsr_exporter *)job)->outputs;
    return tsr_staged_set_claim(outputs, file_name, &outputs->superseded, err);
}
