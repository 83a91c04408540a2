#include "formats/onnx/write.h"

#include <math.h>
#include <stdio.h>

#include "formats/onnx/meta.h"
#include "formats/onnx/value.h"
#include "formats/syntax/message.h"
#include "tensor/float_dtypes.h"

enum { MIN_EXTERNAL_SIZE = 1024, PAGE = 4096, MIN_PAGE_ALIGNED_SIZE = 16 * PAGE };

typedef struct {
    tsr_onnx_output output;
    const tsr_onnx_type *newest;
} model;

typedef enum { PAYLOAD, SCALES, ZERO_POINTS } role;

/* One of an item's arrays. */
typedef struct {
    const tsr_onnx_output *output;
    const tsr_item *item;
    role role;
    tsr_text name;
    bool with_meta;
} array;

/* How DequantizeLinear says what a tensor's blocks are. */
typedef struct {
    uint32_t rank;
    uint64_t shape[TSR_MAX_RANK]; /* Of the scales. */
    uint32_t axis;
    uint64_t block_size;
} blocking;

static const tsr_onnx_type *stored_type(const tsr_tensor *tensor) {
    static const tsr_dtype plain[][2] = {{TSR_DTYPE_QINT8, TSR_DTYPE_I8},
                                         {TSR_DTYPE_QUINT8, TSR_DTYPE_U8},
                                         {TSR_DTYPE_QINT32, TSR_DTYPE_I32},
                                         {TSR_DTYPE_QUINT4X2, TSR_DTYPE_U4},
                                         {TSR_DTYPE_QUINT2X4, TSR_DTYPE_U2}};
    for (size_t i = 0; tensor->quant && i < TSR_COUNT_OF(plain); i++)
        if (tensor->dtype == plain[i][0])
            return tsr_onnx_type_of_dtype(plain[i][1]);
    return tsr_onnx_type_of_dtype(tensor->dtype);
}

static unsigned bits_of(tsr_dtype dtype) {
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    return 8 * info->unit_bytes / info->unit_values;
}

/* Returns false for blocks that span several axes and are not whole slices along one. */
static bool find_blocking(const tsr_tensor *tensor, blocking *out) {
    *out = (blocking){0};
    if (tensor->quant->count == 1)
        return true;
    uint32_t split_axes = 0, wide_axes = 0, split_axis = 0;
    out->block_size = 1;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        uint64_t dim = tensor->shape[i], block = tensor->quant->block[i];
        if (dim == 0)
            return false;
        block = block ? tsr_min(block, dim) : dim;
        out->shape[i] = tsr_ceil_div(dim, block);
        if (out->shape[i] > 1) {
            split_axes++;
            split_axis = i;
        }
        if (block > 1) {
            wide_axes++;
            out->axis = i;
            out->block_size = block;
        }
    }
    out->rank = tensor->rank;
    if (split_axes == 1 && out->shape[split_axis] == tensor->shape[split_axis]) {
        *out = (blocking){.rank = 1, .shape = {tensor->quant->count}, .axis = split_axis};
        return true;
    }
    return wide_axes <= 1;
}

/* ONNX has zero points in the tensor's own type, and only 0 for floats. Returns TSR_ERR_QUANT if one does not fit.
 * Without a packer, only checks. */
static tsr_status pack_zero_points(const tsr_tensor *tensor, tsr_onnx_packer *packer, tsr_error *err) {
    const tsr_quant *quant = tensor->quant;
    const tsr_dtype_info *info = tsr_dtype_describe(stored_type(tensor)->dtype);
    double span = info->kind == TSR_KIND_FLOAT ? 1 : ldexp(1, (int)bits_of(info->dtype));
    double low = info->kind == TSR_KIND_SIGNED ? -span / 2 : 0, batch[TSR_ONNX_BATCH];
    for (uint64_t first = 0; first < quant->count; first += TSR_ONNX_BATCH) {
        size_t size = tsr_min(quant->count - first, TSR_ONNX_BATCH);
        TSR_TRY(tsr_onnx_batch(quant->zero_dtype, quant->zero_points, first, size, batch, err));
        for (size_t i = 0; i < size; i++) {
            if (batch[i] < low || batch[i] >= low + span || batch[i] != floor(batch[i]))
                return TSR_ERR_QUANT;
            if (packer)
                TSR_TRY(tsr_onnx_pack(packer, (uint64_t)(int64_t)batch[i], err));
        }
    }
    return packer ? tsr_onnx_pack_end(packer, err) : TSR_OK;
}

tsr_status tsr_onnx_accepts(const char *name, const tsr_tensor *header, tsr_error *err) {
    const tsr_onnx_type *type = stored_type(header);
    if (!type)
        return TSR_ERR_DTYPE;
    if (!name[0] || strstr(name, TSR_ONNX_MARK))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "its name is empty or holds '" TSR_ONNX_MARK "'");
    if (!header->quant)
        return TSR_OK;
    tsr_dtype scale = header->quant->scale_dtype;
    bool scale_fits = scale == TSR_DTYPE_F8_E8M0 || (tsr_is_wide_float(scale) && scale != TSR_DTYPE_F64);
    blocking blocks;
    if (!type->dequantizes || !scale_fits || !find_blocking(header, &blocks))
        return TSR_ERR_QUANT;
    return header->quant->scheme == TSR_SCHEME_AFFINE ? pack_zero_points(header, NULL, err) : TSR_OK;
}

/* ---- Tensors ---- */

static tsr_status write_values(const array *values, tsr_sink sink, uint64_t size, tsr_error *err) {
    const tsr_tensor *tensor = values->item->tensor;
    if (values->role == PAYLOAD)
        return tsr_export_payload(values->output->job, sink, err);
    if (values->role == SCALES)
        return sink.write(sink.context, tensor->quant->scales, size, err);
    tsr_onnx_packer packer = {.sink = sink, .width = bits_of(tensor->dtype)};
    return pack_zero_points(tensor, &packer, err);
}

static tsr_status put_external(tsr_pb_writer *writer, const array *values, uint64_t size) {
    uint64_t alignment = size >= MIN_PAGE_ALIGNED_SIZE ? PAGE : TSR_ALIGNMENT; /* Runtimes map the large ones. */
    uint64_t offset = tsr_align_up(writer->side_size, alignment);
    char offset_text[24], length_text[24];
    (void)snprintf(offset_text, sizeof offset_text, "%" PRIu64, offset);
    (void)snprintf(length_text, sizeof length_text, "%" PRIu64, size);
    TSR_TRY(tsr_onnx_put_pair(writer, TENSOR_EXTERNAL, "location", tsr_text_of(values->output->data_name)));
    TSR_TRY(tsr_onnx_put_pair(writer, TENSOR_EXTERNAL, "offset", tsr_text_of(offset_text)));
    TSR_TRY(tsr_onnx_put_pair(writer, TENSOR_EXTERNAL, "length", tsr_text_of(length_text)));
    TSR_TRY(tsr_pb_put_number(writer, TENSOR_LOCATION, LOCATION_EXTERNAL));
    writer->side_size = offset + size;
    if (!writer->output.write)
        return TSR_OK;
    TSR_TRY(tsr_staged_align(writer->side_output, alignment, writer->err));
    return write_values(values, tsr_staged_sink(writer->side_output), size, writer->err);
}

static tsr_status emit_tensor(tsr_pb_writer *writer, const void *subject) {
    const array *values = subject;
    const tsr_tensor *tensor = values->item->tensor;
    const tsr_onnx_type *type =
        values->role == SCALES ? tsr_onnx_type_of_dtype(tensor->quant->scale_dtype) : stored_type(tensor);
    blocking blocks = {0};
    bool is_parameter = values->role != PAYLOAD && find_blocking(tensor, &blocks);
    uint32_t rank = is_parameter ? blocks.rank : tensor->rank;
    const uint64_t *shape = is_parameter ? blocks.shape : tensor->shape;
    uint64_t size = 0;
    TSR_TRY(tsr_payload_size(type->dtype, rank, shape, &size, writer->err));

    TSR_TRY(tsr_onnx_put_type(writer, type->dtype, rank, shape));
    if (values->name.size > 0)
        TSR_TRY(tsr_pb_put_text(writer, TENSOR_NAME, values->name));
    if (values->with_meta)
        TSR_TRY(tsr_onnx_put_meta(writer, &values->item->meta, TSR_META_LAST_TENSOR));
    if (values->output->data_name && size >= MIN_EXTERNAL_SIZE)
        return put_external(writer, values, size);
    TSR_TRY(tsr_pb_put_head(writer, TENSOR_RAW, size));
    return writer->output.write ? write_values(values, writer->output, size, writer->err) : TSR_OK;
}

tsr_status tsr_onnx_emit_item(tsr_pb_writer *writer, const tsr_onnx_output *output, const tsr_item *item, tsr_text name,
                              bool with_meta) {
    return emit_tensor(writer, &(array){output, item, PAYLOAD, name, with_meta});
}

/* ---- Nodes ---- */

static tsr_status put_derived_name(tsr_pb_writer *writer, unsigned field, const tsr_item *item, role which) {
    static const char *const words[] = {[PAYLOAD] = "dequantized", [SCALES] = "scale", [ZERO_POINTS] = "zero_point"};
    char name[TSR_MAX_NAME + 32];
    (void)snprintf(name, sizeof name, "%s" TSR_ONNX_MARK "%s", item->name, words[which]);
    return tsr_pb_put_text(writer, field, tsr_text_of(name));
}

static tsr_status emit_value_attribute(tsr_pb_writer *writer, const void *subject) {
    TSR_TRY(tsr_pb_put_text(writer, ATTRIBUTE_NAME, TSR_TEXT("value")));
    TSR_TRY(tsr_pb_put_message(writer, ATTRIBUTE_TENSOR, emit_tensor, subject));
    return tsr_pb_put_number(writer, ATTRIBUTE_TYPE, HOLDS_TENSOR);
}

static tsr_status emit_constant(tsr_pb_writer *writer, const void *subject) {
    const array *values = subject;
    TSR_TRY(put_derived_name(writer, NODE_OUTPUT, values->item, values->role));
    TSR_TRY(tsr_pb_put_text(writer, NODE_OP_TYPE, TSR_TEXT("Constant")));
    return tsr_pb_put_message(writer, NODE_ATTRIBUTE, emit_value_attribute, values);
}

typedef struct {
    const char *name;
    uint64_t value;
} setting;

static tsr_status emit_setting(tsr_pb_writer *writer, const void *subject) {
    const setting *attribute = subject;
    TSR_TRY(tsr_pb_put_text(writer, ATTRIBUTE_NAME, tsr_text_of(attribute->name)));
    TSR_TRY(tsr_pb_put_number(writer, ATTRIBUTE_INT, attribute->value));
    return tsr_pb_put_number(writer, ATTRIBUTE_TYPE, HOLDS_INT);
}

static tsr_status put_setting(tsr_pb_writer *writer, const char *name, uint64_t value) {
    return tsr_pb_put_message(writer, NODE_ATTRIBUTE, emit_setting, &(setting){name, value});
}

static tsr_status emit_dequantize(tsr_pb_writer *writer, const void *subject) {
    const tsr_item *item = subject;
    const tsr_quant *quant = item->tensor->quant;
    blocking blocks;
    (void)find_blocking(item->tensor, &blocks);
    TSR_TRY(tsr_pb_put_text(writer, NODE_INPUT, tsr_text_of(item->name)));
    TSR_TRY(put_derived_name(writer, NODE_INPUT, item, SCALES));
    if (quant->scheme == TSR_SCHEME_AFFINE)
        TSR_TRY(put_derived_name(writer, NODE_INPUT, item, ZERO_POINTS));
    TSR_TRY(put_derived_name(writer, NODE_OUTPUT, item, PAYLOAD));
    TSR_TRY(tsr_pb_put_text(writer, NODE_OP_TYPE, TSR_TEXT("DequantizeLinear")));
    if (blocks.rank > 0)
        TSR_TRY(put_setting(writer, "axis", blocks.axis));
    if (blocks.block_size > 0)
        TSR_TRY(put_setting(writer, "block_size", blocks.block_size));
    return quant->scale_dtype == TSR_DTYPE_F8_E8M0 ? put_setting(writer, "output_dtype", DATA_TYPE_FLOAT) : TSR_OK;
}

/* ---- The model ---- */

static tsr_status emit_graph(tsr_pb_writer *writer, const void *subject) {
    const model *whole = subject;
    TSR_TRY(tsr_pb_put_text(writer, GRAPH_NAME, TSR_TEXT("tsrdb")));
    for (size_t i = 0; i < whole->output.job->count; i++) {
        const tsr_item *item = NULL;
        TSR_TRY(tsr_export_item(whole->output.job, i, &item, writer->err));
        TSR_TRY(
            tsr_pb_put_message(writer, GRAPH_INITIALIZER, emit_tensor,
                               &(array){&whole->output, item, PAYLOAD, tsr_text_of(item->name), .with_meta = true}));
        if (!item->tensor->quant)
            continue;
        TSR_TRY(tsr_pb_put_message(writer, GRAPH_NODE, emit_constant, &(array){&whole->output, item, .role = SCALES}));
        if (item->tensor->quant->scheme == TSR_SCHEME_AFFINE)
            TSR_TRY(tsr_pb_put_message(writer, GRAPH_NODE, emit_constant,
                                       &(array){&whole->output, item, .role = ZERO_POINTS}));
        TSR_TRY(tsr_pb_put_message(writer, GRAPH_NODE, emit_dequantize, item));
    }
    return TSR_OK;
}

static tsr_status emit_opset(tsr_pb_writer *writer, const void *subject) {
    return tsr_pb_put_number(writer, OPSET_VERSION, ((const model *)subject)->newest->opset);
}

static tsr_status emit_model(tsr_pb_writer *writer, const void *subject) {
    const model *whole = subject;
    TSR_TRY(tsr_pb_put_number(writer, MODEL_IR_VERSION, whole->newest->ir_version));
    TSR_TRY(tsr_pb_put_message(writer, MODEL_GRAPH, emit_graph, whole));
    TSR_TRY(tsr_pb_put_message(writer, MODEL_OPSET, emit_opset, whole));
    return tsr_onnx_put_meta(writer, &whole->output.job->meta, TSR_META_COLLECTION);
}

static void need(model *whole, const tsr_onnx_type *type) {
    if (type->ir_version > whole->newest->ir_version)
        whole->newest = type;
}

/* Finds the oldest IR version that will do, and remarks on what changes. */
static tsr_status survey(model *whole, tsr_error *err) {
    size_t renamed = 0;
    for (size_t i = 0; i < whole->output.job->count; i++) {
        const tsr_item *item = NULL;
        TSR_TRY(tsr_export_item(whole->output.job, i, &item, err));
        need(whole, stored_type(item->tensor));
        if (item->tensor->quant)
            need(whole, tsr_onnx_type_of_dtype(item->tensor->quant->scale_dtype));
        renamed += stored_type(item->tensor)->dtype != item->tensor->dtype;
    }
    if (renamed)
        tsr_export_remark(whole->output.job,
                          "onnx has no q* dtypes, so %zu tensor%s went as plain integers under "
                          "DequantizeLinear",
                          renamed, tsr_plural(renamed));
    return TSR_OK;
}

static tsr_status measure(tsr_pb_emitter emit, const void *subject, uint64_t *size, tsr_error *err) {
    tsr_pb_writer counter = {.err = err};
    TSR_TRY(emit(&counter, subject));
    *size = counter.size;
    return TSR_OK;
}

tsr_status tsr_onnx_write_model(tsr_onnx_output *output, tsr_pb_emitter emit, const void *subject, tsr_error *err) {
    tsr_export_job *job = output->job;
    uint64_t size = 0;
    TSR_TRY(measure(emit, subject, &size, err));
    if (size > TSR_ONNX_MAX_SIZE) {
        if (!(output->data_name = tsr_arena_printf(&((tsr_exporter *)job)->arena, "%s.data", job->file_name)))
            return tsr_out_of_memory(err);
        TSR_TRY(measure(emit, subject, &size, err));
    }
    if (size > TSR_ONNX_MAX_SIZE)
        return TSR_FAIL(
            err, TSR_ERR_LIMIT,
            "the model needs %" PRIu64
            " bytes apart from its external data, and onnx allows 2 GiB; export a part at a time, with --glob",
            size);

    tsr_staged_file *file = NULL;
    TSR_TRY(tsr_export_create(job, job->file_name, &file, err));
    tsr_pb_writer writer = {.output = tsr_staged_sink(file), .err = err};
    if (output->data_name) {
        TSR_TRY(tsr_export_create(job, output->data_name, &writer.side_output, err));
        tsr_export_remark(job, "the model passes 2 GiB, so its larger tensors go in %s", output->data_name);
    }
    return emit(&writer, subject);
}

tsr_status tsr_onnx_write_initializers(tsr_export_job *job, tsr_error *err) {
    model whole = {.output.job = job, .newest = tsr_onnx_type_of_dtype(TSR_DTYPE_F32)};
    TSR_TRY(survey(&whole, err));
    return tsr_onnx_write_model(&whole.output, emit_model, &whole, err);
}
