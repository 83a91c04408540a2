/* The reference: one value at a time, written to be read. */
#include "remote/codec/kernels.h"

#include <string.h>

static uint64_t value_at(const uint8_t *values, size_t index, size_t width) {
    uint64_t value = 0;
    memcpy(&value, values + index * width, width);
    return value;
}

static void split(const uint8_t *values, const uint8_t *base, size_t count, size_t width, uint8_t *const *planes) {
    for (size_t i = 0; i < count; i++) {
        uint64_t value = value_at(values, i, width) ^ (base ? value_at(base, i, width) : 0);
        if (width > 1)
            value = value << 1 | value >> (8 * width - 1);
        for (size_t k = 0; k < width; k++)
            planes[k][i] = (uint8_t)(value >> 8 * k);
    }
}

static void join(const uint8_t *const *planes, size_t count, size_t width, bool onto_base, uint8_t *values) {
    for (size_t i = 0; i < count; i++) {
        uint64_t value = 0;
        for (size_t k = 0; k < width; k++)
            value |= (uint64_t)planes[k][i] << 8 * k;
        if (width > 1)
            value = value >> 1 | value << (8 * width - 1);
        value ^= onto_base ? value_at(values, i, width) : 0;
        memcpy(values + i * width, &value, width);
    }
}

static size_t mark_changes(const uint8_t *values, const uint8_t *base, size_t count, size_t width, uint64_t *marks) {
    size_t changed = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t differs = value_at(values, i, width) != value_at(base, i, width);
        if (i % TSR_MARKS_A_WORD == 0)
            marks[i / TSR_MARKS_A_WORD] = 0;
        marks[i / TSR_MARKS_A_WORD] |= differs << i % TSR_MARKS_A_WORD;
        changed += differs;
    }
    return changed;
}

const tsr_codec_kernels tsr_codec_kernels_reference = {
    .name = "reference",
    .split = split,
    .join = join,
    .mark_changes = mark_changes,
};
