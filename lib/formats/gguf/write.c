#include "formats/gguf/write.h"

#include "formats/export/job.h"
#include "formats/gguf/types.h"
#include "formats/syntax/message.h"
#include "formats/syntax/text.h"
#include "tensor/llama_cpp.h"

#define VERSION 3
#define MAX_RANK 4
#define MAX_NAME 63 /* In llama.cpp. The runtimes of diffusion models allow more. */

static uint32_t ggml_type(tsr_dtype dtype) {
    uint32_t type = 0;
    while (type < TSR_GGML_TYPES && tsr_ggml_dtype(type) != tsr_dtype_describe(dtype))
        type++;
    return type;
}

tsr_status tsr_gguf_accepts(const char *name, const tsr_tensor *header, tsr_error *err) {
    (void)name;
    (void)err;
    if (header->quant)
        return TSR_ERR_QUANT;
    if (ggml_type(header->dtype) == TSR_GGML_TYPES)
        return TSR_ERR_DTYPE;
    return TSR_OK;
}

/* Whether the metadata names an architecture, but lacks the key that every model for llama.cpp has. */
static bool is_for_another_runtime(const tsr_export_meta *meta) {
    tsr_value architecture;
    tsr_joined_name key = {0};
    if (!tsr_export_meta_get(meta, "general.architecture", &architecture))
        return false;
    tsr_name_append(&key, tsr_text_over(architecture.data, architecture.size));
    tsr_name_append(&key, TSR_TEXT(".block_count"));
    return !tsr_export_meta_get(meta, key.data, &(tsr_value){0});
}

/* Video diffusion models have tensors of five axes, which their loaders read without ggml. */
tsr_status tsr_gguf_accepts_in_model(const tsr_export_meta *meta, const tsr_tensor *header, tsr_error *err) {
    if (header->rank > MAX_RANK && !is_for_another_runtime(meta))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "it has %" PRIu32 " axes, and ggml allows %d", header->rank,
                        MAX_RANK);
    return TSR_OK;
}

static tsr_status write_u32(tsr_staged_file *output, uint32_t number, tsr_error *err) {
    return tsr_staged_write(output, &number, sizeof number, err);
}

static tsr_status write_u64(tsr_staged_file *output, uint64_t number, tsr_error *err) {
    return tsr_staged_write(output, &number, sizeof number, err);
}

static tsr_status write_string(tsr_staged_file *output, const char *text, size_t size, tsr_error *err) {
    TSR_TRY(write_u64(output, size, err));
    return tsr_staged_write(output, text, size, err);
}

/* ---- Keys ---- */

static tsr_status write_value(tsr_staged_file *output, const tsr_value *value, tsr_error *err) {
    uint32_t type = 0;
    while (type < TSR_GGUF_VALUE_TYPES && tsr_gguf_value_types[type] != value->type)
        type++;
    if (type == TSR_GGUF_VALUE_TYPES)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "a metadata value has the unknown type %d", (int)value->type);
    if (value->is_array)
        TSR_TRY(write_u32(output, TSR_GGUF_ARRAY, err));
    TSR_TRY(write_u32(output, type, err));
    if (value->is_array)
        TSR_TRY(write_u64(output, value->count, err));
    if (value->type != TSR_VALUE_STRING)
        return tsr_staged_write(output, value->data, value->size, err);
    if (!value->is_array)
        return write_string(output, value->data, value->size, err);
    for (uint64_t i = 0; i < value->count; i++) {
        size_t size = 0;
        const char *text = tsr_value_string_at(value, i, &size);
        TSR_TRY(write_string(output, text, size, err));
    }
    return TSR_OK;
}

/* Python has no f32, so an edited epsilon arrives as an f64, or a frequency as an i64, and llama.cpp would refuse it.
 */
static void narrow_for_llama_cpp(tsr_export_job *job, const char *key, tsr_value *value, float *room) {
    if (value->is_array || (value->type != TSR_VALUE_F64 && value->type != TSR_VALUE_I64) ||
        !tsr_llama_cpp_key_is_f32(key) || !tsr_export_meta_get(&job->meta, "general.architecture", &(tsr_value){0}) ||
        is_for_another_runtime(&job->meta))
        return;
    *room = value->type == TSR_VALUE_F64 ? (float)*(const double *)value->data : (float)*(const int64_t *)value->data;
    *value = (tsr_value){.type = TSR_VALUE_F32, .data = room, .size = sizeof *room};
    tsr_export_remark(job, "llama.cpp takes the key '%s' only as f32, so it goes out as that", key);
}

static tsr_status write_key(tsr_export_job *job, tsr_staged_file *output, const char *key, tsr_value value,
                            tsr_error *err) {
    size_t prefix = strlen(TSR_GGUF_NESTED);
    tsr_value other;
    if (value.type == TSR_VALUE_BYTES && strncmp(key, TSR_GGUF_NESTED, prefix) == 0 &&
        !tsr_export_meta_get(&job->meta, key + prefix, &other)) {
        TSR_TRY(write_string(output, key + prefix, strlen(key + prefix), err));
        TSR_TRY(write_u32(output, TSR_GGUF_ARRAY, err));
        return tsr_staged_write(output, value.data, value.size, err);
    }
    float narrowed = 0;
    narrow_for_llama_cpp(job, key, &value, &narrowed);
    if (value.type == TSR_VALUE_BYTES) {
        tsr_export_remark(job, "gguf has no type for bytes, so the key '%s' becomes an array of u8", key);
        value = (tsr_value){TSR_VALUE_U8, true, value.size, value.data, value.size};
    } else if (value.type == TSR_VALUE_JSON) {
        if (strcmp(key, TSR_STRUCTURE_KEY) != 0)
            tsr_export_remark(job, "gguf has no type for JSON, so the key '%s' becomes a string", key);
        value.type = TSR_VALUE_STRING;
    }
    TSR_TRY(write_string(output, key, strlen(key), err));
    return write_value(output, &value, err);
}

/* Whether the split keys, if there are any, would send a reader looking for other files. */
static bool claims_to_be_split(const tsr_export_meta *meta) {
    tsr_value value;
    uint64_t parts = 0;
    if (tsr_export_meta_get(meta, "split.count", &value))
        memcpy(&parts, value.data, tsr_min(value.size, sizeof parts));
    return parts > 1;
}

static tsr_status write_keys(tsr_export_job *job, tsr_staged_file *output, tsr_error *err) {
    uint64_t place = tsr_staged_size(output), count = 0;
    TSR_TRY(write_u64(output, count, err));
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; tsr_export_meta_at(&job->meta, i, &key, &value); i++) {
        if (!*key || (tsr_gguf_is_split_key(key, strlen(key)) && claims_to_be_split(&job->meta))) {
            tsr_export_remark(job, "left out the metadata key '%s', which would stop ggml from loading the file", key);
            continue;
        }
        TSR_TRY(write_key(job, output, key, value, err));
        count++;
    }
    return tsr_staged_patch(output, place, &count, sizeof count, err);
}

static tsr_status find_alignment(const tsr_export_meta *meta, uint32_t *alignment, tsr_error *err) {
    tsr_value value;
    if (!tsr_export_meta_get(meta, TSR_GGUF_ALIGNMENT_KEY, &value))
        return TSR_OK;
    *alignment = 0;
    if (value.type == TSR_VALUE_U32 && !value.is_array)
        memcpy(alignment, value.data, sizeof *alignment);
    if (!tsr_gguf_is_alignment(*alignment))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                        "gguf needs the metadata key " TSR_GGUF_ALIGNMENT_KEY " to be a u32 and a power of two");
    return TSR_OK;
}

/* ---- Tensors ---- */

static tsr_status write_table(tsr_export_job *job, tsr_staged_file *output, uint32_t alignment, tsr_error *err) {
    uint64_t offset = 0;
    tsr_name_list oversized = {0};
    for (size_t i = 0; i < job->count; i++) {
        const tsr_item *item = NULL;
        TSR_TRY(tsr_export_item(job, i, &item, err));
        TSR_TRY(write_string(output, item->name, strlen(item->name), err));
        TSR_TRY(write_u32(output, item->tensor->rank, err));
        for (uint32_t axis = item->tensor->rank; axis-- > 0;)
            TSR_TRY(write_u64(output, item->tensor->shape[axis], err));
        TSR_TRY(write_u32(output, ggml_type(item->tensor->dtype), err));
        TSR_TRY(write_u64(output, offset, err));
        offset += tsr_align_up(item->tensor->size, alignment);
        if (strlen(item->name) > MAX_NAME || item->tensor->rank > MAX_RANK)
            tsr_name_list_add(&oversized, item->name, strlen(item->name));
    }
    if (oversized.count > 0)
        tsr_export_remark(job, "llama.cpp will not load this file, as it allows names of %d bytes and %d axes: %s",
                          MAX_NAME, MAX_RANK, tsr_name_list_finish(&oversized));
    return tsr_staged_align(output, alignment, err);
}

tsr_status tsr_gguf_write(tsr_export_job *job, tsr_error *err) {
    uint32_t alignment = TSR_GGUF_ALIGNMENT;
    tsr_staged_file *output = NULL;
    TSR_TRY(find_alignment(&job->meta, &alignment, err));
    TSR_TRY(tsr_export_create(job, job->file_name, &output, err));
    TSR_TRY(tsr_staged_write(output, TSR_GGUF_MAGIC, strlen(TSR_GGUF_MAGIC), err));
    TSR_TRY(write_u32(output, VERSION, err));
    TSR_TRY(write_u64(output, job->count, err));
    TSR_TRY(write_keys(job, output, err));
    TSR_TRY(write_table(job, output, alignment, err));
    bool too_narrow = false;
    for (size_t i = 0; i < job->count; i++) {
        const tsr_item *item = NULL;
        TSR_TRY(tsr_export_item(job, i, &item, err));
        too_narrow |= (item->tensor->dtype == TSR_DTYPE_F16 || item->tensor->dtype == TSR_DTYPE_BF16) &&
                      tsr_llama_cpp_needs_f32(item->name, item->tensor);
        TSR_TRY(tsr_export_payload(job, tsr_staged_sink(output), err));
        TSR_TRY(tsr_staged_align(output, alignment, err));
    }
    if (!tsr_export_meta_get(&job->meta, "general.architecture", &(tsr_value){0}))
        tsr_export_remark(job, "the metadata has no general.architecture, so llama.cpp will not run this file");
    else if (too_narrow)
        tsr_export_remark(job, "llama.cpp needs norms and biases in f32, and some are not; any --cast widens them");
    return TSR_OK;
}
