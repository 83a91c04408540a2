/* Makes a few tensors with the names of quantized layouts, and any dtypes, shapes and bytes. Then dequantizes each. */
#include "base/base.h"
#include "tsrdb_quant.h"

enum { TENSORS = 4, RANK = 4, HEADER = 3 + RANK, MOST_BYTES = 1 << 16 };

typedef struct {
    tsr_view *views[TENSORS];
    char *config;
} model;

static tsr_status find(void *context, const char *name, tsr_view **out, tsr_error *err) {
    (void)err;
    const model *all = context;
    for (size_t i = 0; i < TENSORS; i++)
        if (all->views[i] && strcmp(tsr_view_name(all->views[i]), name) == 0)
            return *out = tsr_view_retain(all->views[i]), TSR_OK;
    return TSR_ERR_NOT_FOUND;
}

static bool meta(void *context, const char *key, tsr_value *value) {
    const char *config = ((const model *)context)->config;
    *value = (tsr_value){.type = TSR_VALUE_STRING, .data = config, .size = strlen(config)};
    return strcmp(key, "config.json") == 0;
}

static tsr_view *make_tensor(const uint8_t *header) {
    static const char *const names[] = {"weight",
                                        "weight_scale",
                                        "weight_scale_inv",
                                        "weight_packed",
                                        "weight_scale_2",
                                        "weight_global_scale",
                                        "weight_zero_point",
                                        "scale",
                                        "w_blocks",
                                        "w_scales",
                                        "w.blocks",
                                        "w.scales",
                                        "down_proj",
                                        "down_proj_scale",
                                        "weight.absmax",
                                        "qweight"};
    static const tsr_dtype dtypes[] = {TSR_DTYPE_U8,      TSR_DTYPE_I8,      TSR_DTYPE_F8_E4M3FN, TSR_DTYPE_F32,
                                       TSR_DTYPE_F8_E8M0, TSR_DTYPE_F4_E2M1, TSR_DTYPE_NVFP4,     TSR_DTYPE_F64,
                                       TSR_DTYPE_BF16,    TSR_DTYPE_I32,     TSR_DTYPE_F6_E2M3,   TSR_DTYPE_C64};
    static const uint64_t sizes[] = {1, 2, 3, 8, 16, 32, 64, 0};
    uint64_t shape[RANK];
    for (size_t i = 0; i < RANK; i++)
        shape[i] = sizes[header[3 + i] % TSR_COUNT_OF(sizes)];
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = dtypes[header[1] % TSR_COUNT_OF(dtypes)],
                                  .rank = header[2] % (RANK + 1), .shape = shape);
    if (tsr_payload_size(tensor.dtype, tensor.rank, shape, &tensor.size, NULL) != TSR_OK || tensor.size > MOST_BYTES)
        return NULL;
    void *data = malloc(tensor.size); /* No larger, so that a read past the end is caught. */
    tsr_view *view = NULL;
    tensor.data = data ? memset(data, header[0], tensor.size) : NULL;
    if (tsr_view_wrap(&tensor, names[header[0] % TSR_COUNT_OF(names)], free, data, &view, NULL) != TSR_OK)
        free(data);
    return view;
}

static tsr_status discard(void *context, const void *data, size_t size, tsr_error *err) {
    (void)context, (void)data, (void)size, (void)err;
    return TSR_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const size_t headers = (size_t)TENSORS * HEADER;
    model all = {0};
    if (size < headers || !(all.config = strndup((const char *)data + headers, size - headers)))
        return 0;
    for (size_t i = 0; i < TENSORS; i++)
        all.views[i] = make_tensor(data + i * HEADER);
    const tsr_siblings siblings = TSR_SIZED(tsr_siblings, .find = find, .meta = meta, .context = &all);
    for (size_t i = 0; i < TENSORS && all.views[i]; i++) {
        tsr_holding holds = TSR_HOLDS_VALUES;
        tsr_view *weight = NULL;
        tsr_error err;
        if (tsr_view_holds(all.views[i], &siblings, &holds, NULL, &err) != TSR_OK)
            abort();
        (void)tsr_view_with_scales(all.views[i], &siblings, &weight, &err);
        if ((weight == all.views[i]) == (holds == TSR_HOLDS_CODES))
            abort();
        if (weight)
            (void)tsr_view_convert_stream(weight, NULL, 0, TSR_DTYPE_F32, (tsr_sink){discard, NULL}, &err);
        tsr_view_release(weight);
    }
    for (size_t i = 0; i < TENSORS; i++)
        tsr_view_release(all.views[i]);
    free(all.config);
    return 0;
}
