#include "formats/onnx/with_graph.h"

#include "formats/export/side_files.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/meta.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/value.h"
#include "formats/onnx/write.h"
#include "formats/syntax/message.h"
#include "formats/syntax/model_files.h"
#include "formats/syntax/path.h"
#include "tensor/float_dtypes.h"
#include "tensor/shape_text.h"

typedef struct {
    tsr_export_job *job;
    tsr_file file;
    tsr_onnx_model graph; /* Its edits fill it with items. */
    tsr_onnx_output output;
    bool *is_used;
    size_t unused; /* How many items go in though the graph does not ask for them. */
    size_t converted;
    tsr_name_list missing;
    const char *obstacle; /* Why the graph is passed over, or NULL. */
} filling;

static bool can_become(const tsr_tensor *tensor, tsr_dtype wanted) {
    return tsr_is_wide_float(wanted) && tsr_dtype_converts(tensor->dtype) &&
           (tsr_is_quantized(tensor) || tsr_dtype_describe(tensor->dtype)->kind == TSR_KIND_FLOAT);
}

/* ---- Writing ---- */

static tsr_status emit_values(tsr_pb_writer *writer, const tsr_pb_edit *edit, bool with_meta) {
    const filling *self = edit->context;
    const tsr_reader message = tsr_pb_edited_message(&self->file, edit, writer->err);
    const tsr_item *item = NULL;
    tsr_onnx_value wanted;
    tsr_pb_field name;
    TSR_TRY(tsr_onnx_read_type(message, &wanted));
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_tensor_schema, TENSOR_NAME, &name));
    TSR_TRY(tsr_export_item(self->job, edit->index, &item, writer->err));
    if (item->tensor->dtype != wanted.entry.dtype)
        TSR_TRY(tsr_export_convert_item(self->job, wanted.entry.dtype, writer->err));
    return tsr_onnx_emit_item(writer, &self->output, item, tsr_pb_text(&name), with_meta);
}

static tsr_status emit_dense(tsr_pb_writer *writer, const void *edit) {
    return emit_values(writer, edit, true);
}

static tsr_status emit_sparse_part(tsr_pb_writer *writer, const void *edit) {
    return emit_values(writer, edit, false);
}

typedef struct {
    const tsr_onnx_output *output;
    const tsr_item *item;
} initializer;

static tsr_status emit_initializer(tsr_pb_writer *writer, const void *subject) {
    const initializer *it = subject;
    return tsr_onnx_emit_item(writer, it->output, it->item, tsr_text_of(it->item->name), true);
}

/* The graph's operator set may have no DequantizeLinear, so what is quantized goes as floats. */
static tsr_status emit_unused(tsr_pb_writer *writer, const void *subject) {
    const filling *self = subject;
    for (size_t i = 0; i < self->job->count; i++) {
        const tsr_item *item = NULL;
        if (self->is_used[i])
            continue;
        TSR_TRY(tsr_export_item(self->job, i, &item, writer->err));
        if (item->tensor->quant)
            TSR_TRY(tsr_export_convert_item(self->job, TSR_DTYPE_F32, writer->err));
        TSR_TRY(tsr_pb_put_message(writer, GRAPH_INITIALIZER, emit_initializer, &(initializer){&self->output, item}));
    }
    return TSR_OK;
}

static bool is_replaced(const void *meta, const tsr_pb_field *field) {
    return tsr_onnx_meta_replaces(meta, field);
}

static tsr_status emit_model(tsr_pb_writer *writer, const void *subject) {
    const filling *self = subject;
    const tsr_pb_splice splice = {tsr_reader_over(self->file.data, self->file.size, writer->err), self->graph.edits,
                                  self->graph.edit_count, is_replaced, &self->job->meta};
    TSR_TRY(tsr_pb_emit_spliced(writer, &splice));
    if (self->unused > 0) /* Protobuf merges a message that comes twice. */
        TSR_TRY(tsr_pb_put_message(writer, MODEL_GRAPH, emit_unused, self));
    return tsr_onnx_put_meta(writer, &self->job->meta, TSR_META_COLLECTION);
}

/* ---- Matching the graph with the tensors ---- */

static tsr_status check_fit(filling *self, tsr_reader message, size_t index, tsr_error *err) {
    const tsr_exporter *exporter = (tsr_exporter *)self->job;
    const tsr_item *item = NULL;
    tsr_onnx_value value;
    TSR_TRY(tsr_onnx_read_type(message, &value));
    if (value.unsupported)
        return TSR_FAIL_AT(err, TSR_ERR_UNSUPPORTED, "TensorProto", message.origin, "cannot be filled: %s",
                           value.unsupported);
    TSR_TRY(tsr_export_item(self->job, index, &item, err));
    const tsr_entry *wanted = &value.entry;
    const tsr_tensor *found = item->tensor;
    if (found->rank != wanted->rank ||
        (found->rank && memcmp(found->shape, wanted->shape, found->rank * sizeof(uint64_t)) != 0))
        return TSR_FAIL(err, TSR_ERR_SHAPE, "tensor '%s' has the shape %s, and the graph needs %s", item->name,
                        tsr_describe_shape(found->rank, found->shape).text,
                        tsr_describe_shape(wanted->rank, wanted->shape).text);
    if (found->dtype == wanted->dtype)
        return TSR_OK;
    if (exporter->converts && (exporter->options.cast || !tsr_is_wide_float(wanted->dtype)))
        self->obstacle = "it needs the dtypes that --cast or --dequantize changes";
    else if (can_become(found, wanted->dtype))
        self->converted++;
    else
        return TSR_FAIL(err, TSR_ERR_DTYPE, "tensor '%s' has the dtype %s, and the graph needs %s", item->name,
                        tsr_dtype_name(found->dtype), tsr_dtype_name(wanted->dtype));
    return TSR_OK;
}

static tsr_status match_tensor(filling *self, tsr_reader message, tsr_pb_emitter emit, tsr_error *err) {
    tsr_pb_field field;
    tsr_onnx_pair location;
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_tensor_schema, TENSOR_LOCATION, &field));
    if (field.value != LOCATION_EXTERNAL)
        return TSR_OK;
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_tensor_schema, TENSOR_EXTERNAL, &field));
    TSR_TRY(tsr_onnx_read_pair(field.body, &location));
    tsr_joined_name name = {0};
    tsr_name_append(&name, location.value);
    tsr_pb_edit edit = {message.origin, message.size, emit, self, .index = tsr_export_index_of(self->job, name.data)};
    if (edit.index == self->job->count) {
        tsr_name_list_add(&self->missing, name.data, name.size);
        return TSR_OK;
    }
    TSR_TRY(check_fit(self, message, edit.index, err));
    tsr_onnx_model *graph = &self->graph;
    TSR_TRY(tsr_reserve(&graph->edits, &graph->edit_capacity, graph->edit_count + 1, sizeof edit, err));
    graph->edits[graph->edit_count++] = edit;
    return TSR_OK;
}

static tsr_status match_all(filling *self, tsr_error *err) {
    TSR_TRY(tsr_onnx_scan(&self->graph));
    for (const tsr_onnx_stored *stored = self->graph.stored;
         stored && stored < self->graph.stored + self->graph.stored_count; stored++) {
        tsr_reader message;
        tsr_pb_field part;
        TSR_TRY(tsr_onnx_message(&self->graph, stored, &message));
        if (stored->form == TSR_ONNX_FORM_DENSE)
            TSR_TRY(match_tensor(self, message, emit_dense, err));
        for (unsigned number = SPARSE_VALUES; stored->form == TSR_ONNX_FORM_SPARSE && number <= SPARSE_INDICES;
             number++) {
            TSR_TRY(tsr_pb_find(message, &tsr_onnx_sparse_schema, number, &part));
            TSR_TRY(match_tensor(self, part.body, emit_sparse_part, err));
        }
    }
    tsr_pb_sort_edits(self->graph.edits, self->graph.edit_count);
    if (self->missing.count > 0 && self->graph.edit_count == 0)
        self->obstacle = "none of its tensors is there under its own name; --strip-prefix removes a prefix";
    else if (self->missing.count > 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "it needs %zu tensor%s that the export lacks: %s", self->missing.count,
                        tsr_plural(self->missing.count), tsr_name_list_finish(&self->missing));
    return TSR_OK;
}

static tsr_status fill(filling *self, const char *path, bool takes_unused, tsr_error *err) {
    tsr_export_job *job = self->job;
    tsr_status status = self->obstacle ? TSR_OK : match_all(self, err);
    if (status != TSR_OK && status != TSR_ERR_MEMORY && status != TSR_ERR_CANCELLED)
        return TSR_FAIL(err, status, "cannot fill the graph '%s': %s; a --glob of '*' writes the tensors alone", path,
                        err->message);
    TSR_TRY(status);
    if (self->obstacle) {
        tsr_export_remark(job, "wrote the tensors without the graph '%s': %s", path, self->obstacle);
        return TSR_OK;
    }
    for (size_t i = 0; i < self->graph.edit_count; i++)
        self->is_used[self->graph.edits[i].index] = true;
    for (size_t i = 0; takes_unused && i < job->count; i++)
        self->unused += !self->is_used[i];
    if (self->converted > 0)
        tsr_export_remark(job, "converted %zu tensor%s to the floats that the graph computes in", self->converted,
                          tsr_plural(self->converted));
    if (self->unused > 0)
        tsr_export_remark(job, "added %zu tensor%s that the graph does not use", self->unused,
                          tsr_plural(self->unused));
    return tsr_onnx_write_model(&self->output, emit_model, self, err);
}

tsr_status tsr_onnx_write_with_graph(tsr_export_job *job, tsr_export_file *graph, bool *is_used, bool *written,
                                     tsr_error *err) {
    tsr_exporter *exporter = (tsr_exporter *)job;
    tsr_bytes bytes;
    TSR_TRY(tsr_export_read_file(job, graph, &bytes, err));
    filling self = {.job = job,
                    .file = {.path = graph->path, .data = bytes.data, .size = bytes.size},
                    .graph = {.file = &self.file, .err = err},
                    .output = {.job = job},
                    .is_used = is_used ? is_used : tsr_arena_alloc(&exporter->arena, job->count + 1),
                    .obstacle = exporter->options.glob ? "--glob picks tensors" : NULL};
    tsr_status status = self.is_used ? fill(&self, graph->path, !is_used, err) : tsr_out_of_memory(err);
    *written = !self.obstacle;
    tsr_onnx_free_model(&self.graph);
    return status;
}

/* The only graph, or else the one that is named as the file is. */
static tsr_export_file *choose_graph(tsr_export_job *job) {
    tsr_export_file *any = NULL, *named = NULL;
    tsr_name_list all = {0};
    size_t namesakes = 0;
    for (tsr_export_file *file = job->files; file && file < job->files + job->file_count; file++) {
        if (!tsr_is_graph_file(file->path))
            continue;
        any = file;
        tsr_name_list_add(&all, file->path, strlen(file->path));
        tsr_text name = tsr_text_of(tsr_base_name(file->path));
        if (tsr_text_take(&name, job->file_name) && tsr_text_is(name, TSR_GRAPH_SUFFIX) && namesakes++ == 0)
            named = file;
    }
    if (all.count > 1 && namesakes != 1)
        tsr_export_remark(
            job, "wrote the tensors without a graph, as there are several (%s); the format directory writes each",
            tsr_name_list_finish(&all));
    return all.count == 1 ? any : namesakes == 1 ? named : NULL;
}

tsr_status tsr_onnx_write(tsr_export_job *job, tsr_error *err) {
    tsr_export_file *graph = choose_graph(job);
    if (graph)
        TSR_TRY(tsr_onnx_write_with_graph(job, graph, NULL, &graph->is_written, err));
    return graph && graph->is_written ? TSR_OK : tsr_onnx_write_initializers(job, err);
}
