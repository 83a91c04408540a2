#include "quant/tiles.h"

#include "tensor/tensor.h"

enum { USUAL_EDGE = 128, MX_GROUP = 32 };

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

/* The tile edges that an axis allows. 192 rows with two scales may be tiles of 128 and 64, or two of 96. */
typedef struct {
    uint64_t edge; /* 0 if nothing fits. */
    bool unsure;   /* It is a power of two, and an even split into other tiles fits as well. */
} guess;

static guess guess_edge(axis along, axis across) {
    if (along.count == 1)
        return (guess){along.size, false};
    const uint64_t power = power_of_two(along), even = along.size % along.count == 0 ? along.size / along.count : 0;
    const bool tiled_across = across.count == 1 ? across.size <= power : power_of_two(across) != 0;
    return power && (tiled_across || !even) ? (guess){power, even && even != power} : (guess){even, false};
}

/* Tiles are square, and of 128 unless something says otherwise. Groups within a row have no such convention. */
static bool is_settled(guess along, guess across, bool blockwise) {
    return !along.unsure || (along.edge == USUAL_EDGE && (blockwise || across.edge > 1)) ||
           (along.edge == across.edge && !across.unsure);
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

tsr_tiling tsr_find_tiles(const tsr_tensor *weight, const tsr_tensor *scales, const char *config, bool blockwise,
                          uint64_t *block) {
    const uint32_t rank = weight->rank;
    const uint64_t count = tsr_value_count(scales->rank, scales->shape);
    memset(block, 0, rank * sizeof *block);
    if (count == 1 || weight->size == 0)
        return TSR_TILES_FOUND;
    if (count == 0 || scales->rank > rank)
        return TSR_TILES_MISFIT;

    /* Scales of a lower rank go with the leading axes: one for each row, or for each expert. */
    const uint32_t untiled = scales->rank == rank && rank >= 2 ? rank - 2 : scales->rank;
    for (uint32_t i = 0; i < untiled; i++) {
        if (scales->shape[i] != 1 && scales->shape[i] != weight->shape[i])
            return TSR_TILES_MISFIT;
        block[i] = scales->shape[i] != 1;
    }
    if (untiled == scales->rank)
        return TSR_TILES_FOUND;

    const axis rows = {weight->shape[rank - 2], scales->shape[rank - 2]};
    const axis columns = {weight->shape[rank - 1], scales->shape[rank - 1]};
    if (configured_edges(config, rows, columns, block + untiled))
        return TSR_TILES_FOUND;
    const guess height = guess_edge(rows, columns), width = guess_edge(columns, rows);
    block[rank - 2] = height.edge;
    block[rank - 1] = width.edge;
    if (!height.edge || !width.edge)
        return TSR_TILES_MISFIT;
    const bool exponents = scales->dtype == TSR_DTYPE_U8 || scales->dtype == TSR_DTYPE_F8_E8M0;
    const bool is_mx = exponents && height.edge == 1 && width.edge == MX_GROUP;
    return is_mx || (is_settled(height, width, blockwise) && is_settled(width, height, blockwise))
               ? TSR_TILES_FOUND
               : TSR_TILES_AMBIGUOUS;
}
