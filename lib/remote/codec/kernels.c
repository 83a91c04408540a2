/* The reference: one value at a time, written to be read. */
#include "remote/codec/kernels.h"

static void split(const uint8_t *values, const uint8_t *base, size_t count, size_t width, uint8_t *const *planes) {
    for (size_t i = 0; i < count; i++) {
        uint64_t value = tsr_value_at(width, values, i) ^ (base ? tsr_value_at(width, base, i) : 0);
        for (size_t k = 0; k < width; k++)
            planes[k][i] = (uint8_t)(tsr_rotated(width, value) >> 8 * k);
    }
}

static void join(const uint8_t *const *planes, size_t count, size_t width, bool onto_base, uint8_t *values) {
    for (size_t i = 0; i < count; i++) {
        uint64_t value = 0;
        for (size_t k = 0; k < width; k++)
            value |= (uint64_t)planes[k][i] << 8 * k;
        if (width > 1)
            value = value >> 1 | value << (8 * width - 1);
        tsr_set_value(width, values, i, value ^ (onto_base ? tsr_value_at(width, values, i) : 0));
    }
}

static bool mark(uint64_t *marks, size_t place, bool is_set) {
    uint64_t *word = &marks[place / TSR_MARKS_A_WORD];
    size_t bit = place % TSR_MARKS_A_WORD;
    *word = (bit ? *word : 0) | (uint64_t)is_set << bit;
    return is_set;
}

static size_t mark_changes(const uint8_t *values, const uint8_t *base, size_t count, size_t width, uint64_t *marks) {
    size_t marked = 0;
    for (size_t i = 0; i < count; i++)
        marked += mark(marks, i, tsr_value_at(width, values, i) != tsr_value_at(width, base, i));
    return marked;
}

static size_t mark_within(const uint8_t *values, size_t count, size_t width, uint8_t lowest, uint8_t span,
                          uint64_t *marks) {
    size_t marked = 0;
    for (size_t i = 0; i < count; i++)
        marked += mark(marks, i, (uint8_t)(tsr_in_last_plane(width, tsr_value_at(width, values, i)) - lowest) < span);
    return marked;
}

static void pair(const uint8_t *bytes, size_t count, uint8_t lowest, uint8_t *pairs) {
    for (size_t i = 0; i < count; i++) {
        int nibble = (bytes[i] - lowest) & 15;
        pairs[i / 2] = (uint8_t)(i % 2 ? pairs[i / 2] | nibble << 4 : nibble);
    }
}

static void unpair(const uint8_t *pairs, size_t count, uint8_t lowest, uint8_t *bytes) {
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)(lowest + (i % 2 ? pairs[i / 2] >> 4 : pairs[i / 2] & 15));
}

const tsr_codec_kernels tsr_codec_kernels_reference = {
    .name = "reference",
    .split = split,
    .join = join,
    .mark_changes = mark_changes,
    .mark_within = mark_within,
    .pair = pair,
    .unpair = unpair,
};
