#include "quant/tiles.h"

#include "tensor/tensor.h"

/* An axis of `size` values, which has `count` scales. */
typedef struct {
    uint64_t size, count;
} axis;

static bool fits(axis along, uint64_t edge) {
    return edge > 0 && tsr_ceil_div(along.size, edge) == along.count;
}

/* The smallest power of two that fits, or 0. No other does if there are several scales. */
static uint64_t power_of_two(axis along) {
    uint64_t edge = 1;
    while (edge < tsr_ceil_div(along.size, along.count))
        edge *= 2;
    return fits(along, edge) ? edge : 0;
}

/* 192 rows with two scales may be tiles of 128 and 64, or two of 96. Libraries use powers of two, so that is the choice
 * unless the axis across rules out such tiles. Returns 0 if nothing fits. */
static uint64_t guess_edge(axis along, axis across) {
    if (along.count == 1)
        return along.size;
    const uint64_t power = power_of_two(along), even = along.size % along.count == 0 ? along.size / along.count : 0;
    const bool tiled_across = across.count == 1 ? across.size <= power : power_of_two(across) != 0;
    return power && (tiled_across || !even) ? power : even;
}

/* Reads the numbers after a key, as in `"key": [128, 128]`. Returns how many there are, up to two. */
static size_t read_numbers(const char *config, const char *key, uint64_t *numbers) {
    const char *at = config ? strstr(config, key) : NULL;
    size_t count = 0;
    for (at = at ? at + strlen(key) : ""; count < 2; count++) {
        char *end = NULL;
        at += strspn(at, ":[, \t\r\n");
        numbers[count] = strtoull(at, &end, 10);
        if (end == at)
            break;
        at = end;
    }
    return count;
}

static bool configured_edges(const char *config, axis rows, axis columns, uint64_t *edges) {
    static const char *const keys[] = {"\"weight_block_size\"", "\"block_structure\"", "\"group_size\""};
    for (size_t i = 0; i < TSR_COUNT_OF(keys); i++) {
        const size_t count = read_numbers(config, keys[i], edges);
        if (count == 1) {
            edges[1] = edges[0];
            edges[0] = 1;
        }
        if (count > 0 && fits(rows, edges[0]) && fits(columns, edges[1]))
            return true;
    }
    return false;
}

bool tsr_find_tiles(const tsr_tensor *weight, const tsr_tensor *scales, const char *config, uint64_t *block) {
    const uint32_t rank = weight->rank;
    const uint64_t count = tsr_value_count(scales->rank, scales->shape);
    memset(block, 0, rank * sizeof *block);
    if (count == 1 || weight->size == 0)
        return true;
    if (count == 0 || scales->rank > rank)
        return false;

    /* Scales of a lower rank go with the leading axes: one for each row, or for each expert. */
    const uint32_t untiled = scales->rank == rank && rank >= 2 ? rank - 2 : scales->rank;
    for (uint32_t i = 0; i < untiled; i++) {
        if (scales->shape[i] != 1 && scales->shape[i] != weight->shape[i])
            return false;
        block[i] = scales->shape[i] != 1;
    }
    if (untiled == scales->rank)
        return true;

    const axis rows = {weight->shape[rank - 2], scales->shape[rank - 2]};
    const axis columns = {weight->shape[rank - 1], scales->shape[rank - 1]};
    if (configured_edges(config, rows, columns, block + untiled))
        return true;
    block[rank - 2] = guess_edge(rows, columns);
    block[rank - 1] = guess_edge(columns, rows);
    return block[rank - 2] && block[rank - 1];
}
