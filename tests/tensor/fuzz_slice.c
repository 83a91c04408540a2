/* Reads a dtype, a shape and the text of a slice, then borrows, copies, prints and measures that slice. */
#include "base/base.h"
#include "tsrdb_inspect.h"

enum { RANK = 3, HEADER = 1 + RANK };

static tsr_status count_bytes(void *context, const void *data, size_t size, tsr_error *err) {
    (void)data, (void)err;
    *(uint64_t *)context += size;
    return TSR_OK;
}

static void read_slice(tsr_view *view, const tsr_range *ranges, size_t count) {
    uint64_t streamed = 0, printed = 0;
    tsr_status status = tsr_view_stream(view, ranges, count, (tsr_sink){count_bytes, &streamed}, NULL);
    tsr_view *slice = NULL;
    if (tsr_view_slice(view, ranges, count, &slice, NULL) == TSR_OK && tsr_view_tensor(slice)->size != streamed)
        abort();
    tsr_view_release(slice);
    if (tsr_view_print(view, ranges, count, NULL, (tsr_sink){count_bytes, &printed}, NULL) !=
        (status == TSR_ERR_RANGE ? TSR_ERR_RANGE : TSR_OK))
        abort();
    uint64_t bins[4];
    tsr_stats stats = TSR_SIZED(tsr_stats);
    if (tsr_view_stats(view, ranges, count, &TSR_SIZED(tsr_stats_options, .histogram = bins, .bins = 4), &stats,
                       NULL) == TSR_OK &&
        bins[0] + bins[1] + bins[2] + bins[3] + stats.nans + stats.infinities != stats.count)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const tsr_dtype_info *info = size >= HEADER ? tsr_dtype_describe((tsr_dtype)data[0]) : NULL;
    if (!info)
        return 0;
    uint64_t shape[RANK] = {data[1] % 4, data[2] % 8,
                            data[3] % 8 * (info->kind == TSR_KIND_BLOCK ? info->unit_values : 1)};
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = info->dtype, .rank = RANK, .shape = shape);
    if (tsr_payload_size(info->dtype, RANK, shape, &tensor.size, NULL) != TSR_OK)
        abort();
    uint8_t *values = malloc(tsr_max(tensor.size, 1));
    char *text = strndup((const char *)data + HEADER, size - HEADER);
    if (!values || !text)
        abort();
    for (size_t i = 0; i < tensor.size; i++)
        values[i] = data[i % size];
    tensor.data = values;

    tsr_range ranges[RANK];
    size_t count = 0;
    tsr_view *view = NULL;
    if (tsr_slice_parse(text, RANK, ranges, &count, NULL) == TSR_OK &&
        tsr_view_wrap(&tensor, "fuzzed", NULL, NULL, &view, NULL) == TSR_OK)
        read_slice(view, ranges, count);
    tsr_view_release(view);
    free(text);
    free(values);
    return 0;
}
