#include "formats/onnx/dequantize.h"

#include <math.h>

#include "formats/import/builder.h"
#include "formats/import/producer.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/value.h"

enum { TENSOR, SCALE, ZERO };
enum { MAX_ENCODED_NUMBER = 11, ROOM_FOR_NAMES = 1024 };

typedef struct {
    tsr_quant quant;
    uint64_t block[];
} parameters;

static int compare_stored(const void *left, const void *right) {
    const tsr_onnx_stored *a = left, *b = right;
    return a->scope != b->scope ? tsr_compare_numbers(a->scope, b->scope) : tsr_text_compare(a->name, b->name);
}

static int compare_links(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const tsr_onnx_link *)left)->stored[TENSOR];
    uintptr_t b = (uintptr_t)((const tsr_onnx_link *)right)->stored[TENSOR];
    return tsr_compare_numbers(a, b);
}

/* The dense stored value that a name means in a scope, which sees those around it too. */
static tsr_onnx_stored *resolve(const tsr_onnx_model *model, uint32_t scope, tsr_text name) {
    for (tsr_onnx_stored key = {.name = name, .scope = scope}; name.size; key.scope = model->scopes[key.scope].parent) {
        tsr_onnx_stored *found = bsearch(&key, model->stored, model->stored_count, sizeof key, compare_stored);
        if (found || key.scope == 0)
            return found && found->form != TSR_ONNX_FORM_SPARSE ? found : NULL;
    }
    return NULL;
}

static bool links_agree(const tsr_onnx_link *a, const tsr_onnx_link *b) {
    return a->stored[SCALE] == b->stored[SCALE] && a->stored[ZERO] == b->stored[ZERO] &&
           a->inputs[ZERO].size == b->inputs[ZERO].size && a->axis == b->axis && a->block_size == b->block_size;
}

/* Works out the blocks that the scale's shape stands for. Returns false if it fits none. */
static bool find_blocks(const tsr_onnx_link *link, const tsr_entry *tensor, const tsr_onnx_value *scale,
                        uint64_t *block) {
    int64_t rank = tensor->rank, axis = link->axis < 0 ? link->axis + rank : link->axis;
    if (scale->count == 1)
        return true;
    if (axis < 0 || axis >= rank)
        return false;
    if (link->block_size == 0) {
        block[axis] = 1;
        return scale->entry.rank == 1 && scale->count == tensor->shape[axis];
    }
    bool fits = scale->entry.rank == rank && link->block_size <= INT64_MAX;
    for (int64_t i = 0; fits && i < rank; i++) {
        block[i] = i == axis ? link->block_size : 1;
        fits = scale->shape[i] == tsr_ceil_div(tensor->shape[i], block[i]);
    }
    return fits;
}

static tsr_status load(const tsr_onnx_model *model, const tsr_entry *entry, const void **out) {
    const uint8_t *bytes = entry->data;
    if (entry->produce)
        TSR_TRY(tsr_source_materialize(model->source, entry->produce, entry->context, entry->size, &bytes, model->err));
    *out = bytes;
    return TSR_OK;
}

/* Whether every value is finite and above `low`. */
static tsr_status all_above(tsr_dtype dtype, const void *values, uint64_t count, double low, bool *out,
                            tsr_error *err) {
    double batch[TSR_ONNX_BATCH];
    *out = true;
    for (uint64_t first = 0; *out && first < count; first += TSR_ONNX_BATCH) {
        size_t size = tsr_min(count - first, TSR_ONNX_BATCH);
        TSR_TRY(tsr_onnx_batch(dtype, values, first, size, batch, err));
        for (size_t i = 0; i < size; i++)
            *out &= isfinite(batch[i]) && batch[i] > low;
    }
    return TSR_OK;
}

/* A store has no narrow zero points: integers become i8, and floats f32. */
static tsr_status produce_wider_zeros(void *context, tsr_sink sink, tsr_error *err) {
    const tsr_quant *quant = context;
    bool is_float = tsr_dtype_describe(quant->zero_dtype)->kind == TSR_KIND_FLOAT;
    tsr_onnx_packer packer = {.sink = sink, .width = is_float ? 32 : 8};
    double batch[TSR_ONNX_BATCH];
    for (uint64_t first = 0; first < quant->count; first += TSR_ONNX_BATCH) {
        size_t size = tsr_min(quant->count - first, TSR_ONNX_BATCH);
        TSR_TRY(tsr_onnx_batch(quant->zero_dtype, quant->zero_points, first, size, batch, err));
        for (size_t i = 0; i < size; i++) {
            float single = (float)batch[i];
            uint32_t bits = 0;
            memcpy(&bits, &single, sizeof bits);
            TSR_TRY(tsr_onnx_pack(&packer, is_float ? bits : (uint64_t)(int64_t)batch[i], err));
        }
    }
    return tsr_onnx_pack_end(&packer, err);
}

static tsr_status load_zeros(const tsr_onnx_model *model, const tsr_entry *zeros, tsr_quant *quant, bool *finite) {
    const tsr_dtype_info *info = tsr_dtype_describe(zeros->dtype);
    bool is_float = info->kind == TSR_KIND_FLOAT;
    quant->scheme = TSR_SCHEME_AFFINE;
    quant->zero_dtype = zeros->dtype;
    TSR_TRY(load(model, zeros, &quant->zero_points));
    if (is_float)
        TSR_TRY(all_above(zeros->dtype, quant->zero_points, quant->count, -INFINITY, finite, model->err));
    if (!is_float && info->unit_values == 1)
        return TSR_OK;
    const uint8_t *wider = NULL;
    uint64_t size = quant->count * (is_float ? sizeof(float) : 1);
    TSR_TRY(tsr_source_materialize(model->source, produce_wider_zeros, quant, size, &wider, model->err));
    quant->zero_points = wider;
    quant->zero_dtype = is_float ? TSR_DTYPE_F32 : TSR_DTYPE_I8;
    return TSR_OK;
}

static bool is_scale_type(tsr_dtype dtype) {
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    return info->kind == TSR_KIND_FLOAT && info->unit_values == 1;
}

static void absorb(const tsr_onnx_stored *tensor, tsr_onnx_stored *parameter) {
    tsr_text name = parameter->name;
    if (name.size <= tensor->name.size || memcmp(name.data, tensor->name.data, tensor->name.size) != 0)
        return;
    tsr_text rest = {name.data + tensor->name.size, name.size - tensor->name.size};
    parameter->absorbed |= tsr_text_take(&rest, TSR_ONNX_MARK);
}

/* Gives the link's tensor its parameters, or says in `obstacle` why not. */
static tsr_status attach(const tsr_onnx_model *model, const tsr_onnx_link *link, const char **obstacle) {
    tsr_onnx_value values[3];
    size_t count = link->inputs[ZERO].size ? 3 : 2;
    *obstacle = "its scale or zero point is computed";
    if (!link->stored[SCALE] || (count == 3 && !link->stored[ZERO]))
        return TSR_OK;
    *obstacle = "its parameters do not fit its type or shape";
    for (size_t i = 0; i < count; i++) {
        tsr_reader message;
        /* Skip parameters far larger than their tensor, or one huge scale could be scanned for each of many tensors. */
        if (i != TENSOR && link->stored[i]->size / MAX_ENCODED_NUMBER > values[TENSOR].count + ROOM_FOR_NAMES)
            return TSR_OK;
        TSR_TRY(tsr_onnx_message(model, link->stored[i], &message));
        TSR_TRY(tsr_onnx_read_value(model, message, link->stored[i]->form, &values[i]));
        if (values[i].unsupported)
            return TSR_OK;
    }

    const tsr_entry *tensor = &values[TENSOR].entry, *scale = &values[SCALE].entry;
    parameters *made = tsr_source_alloc(model->source, sizeof *made + tensor->rank * sizeof *made->block);
    if (!made)
        return tsr_out_of_memory(model->err);
    if (!tsr_onnx_type_of_dtype(tensor->dtype)->dequantizes || !is_scale_type(scale->dtype) ||
        values[TENSOR].count == 0 || !find_blocks(link, tensor, &values[SCALE], made->block) ||
        (count == 3 && (values[ZERO].entry.dtype != tensor->dtype || values[ZERO].count != values[SCALE].count)))
        return TSR_OK;

    tsr_quant *quant = &made->quant;
    *quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = scale->dtype,
                       .count = values[SCALE].count, .block = values[SCALE].count > 1 ? made->block : NULL);
    bool usable = false;
    *obstacle = "a scale is not positive, or a parameter is not finite";
    TSR_TRY(load(model, scale, &quant->scales));
    TSR_TRY(all_above(scale->dtype, quant->scales, quant->count, 0, &usable, model->err));
    if (usable && count == 3)
        TSR_TRY(load_zeros(model, &values[ZERO].entry, quant, &usable));
    if (!usable)
        return TSR_OK;

    *obstacle = NULL;
    link->stored[TENSOR]->quant = quant;
    for (size_t i = SCALE; i < count; i++)
        absorb(link->stored[TENSOR], link->stored[i]);
    return TSR_OK;
}

tsr_status tsr_onnx_attach(tsr_onnx_model *model) {
    tsr_onnx_link *links = model->links;
    if (model->link_count == 0 || model->stored_count == 0)
        return TSR_OK;
    qsort(model->stored, model->stored_count, sizeof *model->stored, compare_stored);
    for (size_t i = 0; i < model->link_count; i++)
        for (size_t input = TENSOR; input <= ZERO; input++)
            links[i].stored[input] = resolve(model, links[i].scope, links[i].inputs[input]);
    qsort(links, model->link_count, sizeof *links, compare_links);

    size_t left_plain = 0;
    const char *first_obstacle = NULL;
    tsr_text first_name = TSR_TEXT("");
    for (size_t i = 0, end = 0; i < model->link_count; i = end) {
        const char *obstacle = NULL;
        for (; end < model->link_count && compare_links(&links[i], &links[end]) == 0; end++)
            if (!links_agree(&links[i], &links[end]))
                obstacle = "several nodes give it different parameters";
        if (!links[i].stored[TENSOR])
            continue;
        if (!obstacle)
            TSR_TRY(attach(model, &links[i], &obstacle));
        if (obstacle && left_plain++ == 0) {
            first_obstacle = obstacle;
            first_name = links[i].stored[TENSOR]->name;
        }
    }
    if (left_plain)
        tsr_source_remark(model->source, "no parameters attached to %zu of the inputs of DequantizeLinear; '%.*s': %s",
                          left_plain, TSR_SHOW_TEXT(first_name), first_obstacle);
    return TSR_OK;
}
