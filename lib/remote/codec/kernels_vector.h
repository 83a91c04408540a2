/* The kernels in terms of a few vector operations, which the including file defines first, for its instruction set:
 *
 *     vector, VECTOR_CODE          the type, and the attributes of a function that uses it
 *     load, store, prefetch_beyond
 *     rotate_left, rotate_right    by one bit, in each value of 2, 4 or 8 bytes
 *     even_bytes, odd_bytes        of two vectors, taken as one row
 *     zip_low, zip_high            the inverse: the halves of the row that alternates the bytes of two vectors
 *     nonzero_bytes                a bit for each, lowest first
 *
 * A step takes as many values as a vector has bytes. What does not fill one is left to the reference. */
#ifndef TSR_REMOTE_CODEC_KERNELS_VECTOR_H
#define TSR_REMOTE_CODEC_KERNELS_VECTOR_H

#include "remote/codec/kernels.h"

/* The same bits, for arithmetic on each byte. */
typedef uint8_t byte_lanes __attribute__((vector_size(sizeof(vector))));

enum { STEP = sizeof(vector) };

/* Sorting bytes into even and odd, once for each halving of the width, leaves byte k of every value in row[k]. */
VECTOR_CODE TSR_ALWAYS_INLINE void transpose(size_t width, vector *row) {
    for (size_t sorted = 1; sorted < width; sorted *= 2) {
        vector next[TSR_MAX_WIDTH];
        for (size_t k = 0; k < width / 2; k++) {
            next[k] = even_bytes(row[2 * k], row[2 * k + 1]);
            next[width / 2 + k] = odd_bytes(row[2 * k], row[2 * k + 1]);
        }
        for (size_t k = 0; k < width; k++)
            row[k] = next[k];
    }
}

VECTOR_CODE TSR_ALWAYS_INLINE void transpose_back(size_t width, vector *row) {
    for (size_t sorted = 1; sorted < width; sorted *= 2) {
        vector next[TSR_MAX_WIDTH];
        for (size_t k = 0; k < width / 2; k++) {
            next[2 * k] = zip_low(row[k], row[width / 2 + k]);
            next[2 * k + 1] = zip_high(row[k], row[width / 2 + k]);
        }
        for (size_t k = 0; k < width; k++)
            row[k] = next[k];
    }
}

/* One step's values, or their XOR with a base, from value `first` on. */
VECTOR_CODE TSR_ALWAYS_INLINE void load_row(size_t width, const uint8_t *values, const uint8_t *base, size_t first,
                                            vector *row) {
    for (size_t k = 0; k < width; k++) {
        size_t at = first * width + k * STEP;
        prefetch_beyond(values + at);
        row[k] = load(values + at);
        if (base) {
            prefetch_beyond(base + at);
            row[k] ^= load(base + at);
        }
    }
}

VECTOR_CODE TSR_ALWAYS_INLINE void load_planes(size_t width, const uint8_t *values, const uint8_t *base, size_t first,
                                               vector *row) {
    load_row(width, values, base, first, row);
    for (size_t k = 0; width > 1 && k < width; k++)
        row[k] = rotate_left(width, row[k]);
    transpose(width, row);
}

VECTOR_CODE TSR_ALWAYS_INLINE void split_as(size_t width, const uint8_t *values, const uint8_t *base, size_t count,
                                            uint8_t *const *planes) {
    uint8_t *next[TSR_MAX_WIDTH];
    memcpy(next, planes, width * sizeof *planes);
    size_t i = 0;
    for (; i + STEP <= count; i += STEP) {
        vector row[TSR_MAX_WIDTH];
        load_planes(width, values, base, i, row);
        for (size_t k = 0; k < width; k++) {
            store(next[k], row[k]);
            next[k] += STEP;
        }
    }
    tsr_codec_kernels_reference.split(values + i * width, base ? base + i * width : NULL, count - i, width, next);
}

VECTOR_CODE TSR_ALWAYS_INLINE void join_as(size_t width, const uint8_t *const *planes, size_t count, bool onto_base,
                                           uint8_t *values) {
    const uint8_t *next[TSR_MAX_WIDTH];
    memcpy(next, planes, width * sizeof *planes);
    for (; count >= STEP; count -= STEP) {
        vector row[TSR_MAX_WIDTH];
        for (size_t k = 0; k < width; k++) {
            prefetch_beyond(next[k]);
            row[k] = load(next[k]);
            next[k] += STEP;
        }
        transpose_back(width, row);
        for (size_t k = 0; k < width; k++, values += STEP) {
            vector joined = width > 1 ? rotate_right(width, row[k]) : row[k];
            if (onto_base)
                joined ^= load(values);
            store(values, joined);
        }
    }
    tsr_codec_kernels_reference.join(next, count, width, onto_base, values);
}

VECTOR_CODE TSR_ALWAYS_INLINE size_t mark_changes_as(size_t width, const uint8_t *values, const uint8_t *base,
                                                     size_t count, uint64_t *marks) {
    size_t changed = 0, i = 0;
    for (; i + TSR_MARKS_A_WORD <= count; i += TSR_MARKS_A_WORD) {
        uint64_t word = 0;
        for (size_t bit = 0; bit < TSR_MARKS_A_WORD; bit += STEP) {
            vector row[TSR_MAX_WIDTH];
            load_row(width, values, base, i + bit, row);
            transpose(width, row);
            for (size_t k = 1; k < width; k++)
                row[0] |= row[k];
            word |= nonzero_bytes(row[0]) << bit;
        }
        *marks++ = word;
        changed += (size_t)__builtin_popcountll(word);
    }
    size_t done = i * width;
    return changed + tsr_codec_kernels_reference.mark_changes(values + done, base + done, count - i, width, marks);
}

VECTOR_CODE TSR_ALWAYS_INLINE size_t mark_within_as(size_t width, const uint8_t *values, size_t count, uint8_t lowest,
                                                    uint8_t span, uint64_t *marks) {
    size_t marked = 0, i = 0;
    for (; i + TSR_MARKS_A_WORD <= count; i += TSR_MARKS_A_WORD) {
        uint64_t word = 0;
        for (size_t bit = 0; bit < TSR_MARKS_A_WORD; bit += STEP) {
            vector row[TSR_MAX_WIDTH];
            load_planes(width, values, NULL, i + bit, row);
            word |= nonzero_bytes((vector)((byte_lanes)row[width - 1] - lowest < span)) << bit;
        }
        *marks++ = word;
        marked += (size_t)__builtin_popcountll(word);
    }
    return marked + tsr_codec_kernels_reference.mark_within(values + i * width, count - i, width, lowest, span, marks);
}

VECTOR_CODE static void split(const uint8_t *values, const uint8_t *base, size_t count, size_t width,
                              uint8_t *const *planes) {
    TSR_FOR_WIDTH(width, split_as, values, base, count, planes);
}

VECTOR_CODE static void join(const uint8_t *const *planes, size_t count, size_t width, bool onto_base,
                             uint8_t *values) {
    TSR_FOR_WIDTH(width, join_as, planes, count, onto_base, values);
}

VECTOR_CODE static size_t mark_changes(const uint8_t *values, const uint8_t *base, size_t count, size_t width,
                                       uint64_t *marks) {
    return TSR_FOR_WIDTH(width, mark_changes_as, values, base, count, marks);
}

VECTOR_CODE static size_t mark_within(const uint8_t *values, size_t count, size_t width, uint8_t lowest, uint8_t span,
                                      uint64_t *marks) {
    return TSR_FOR_WIDTH(width, mark_within_as, values, count, lowest, span, marks);
}

VECTOR_CODE static void pair(const uint8_t *bytes, size_t count, uint8_t lowest, uint8_t *pairs) {
    for (; count / 2 >= STEP; count -= STEP + STEP, bytes += STEP + STEP, pairs += STEP) {
        vector a = load(bytes), b = load(bytes + STEP);
        byte_lanes first = (byte_lanes)even_bytes(a, b) - lowest, second = (byte_lanes)odd_bytes(a, b) - lowest;
        store(pairs, (vector)((first & 15) | second << 4));
    }
    tsr_codec_kernels_reference.pair(bytes, count, lowest, pairs);
}

VECTOR_CODE static void unpair(const uint8_t *pairs, size_t count, uint8_t lowest, uint8_t *bytes) {
    for (; count / 2 >= STEP; count -= STEP + STEP, bytes += STEP + STEP, pairs += STEP) {
        byte_lanes both = (byte_lanes)load(pairs);
        vector first = (vector)((both & 15) + lowest), second = (vector)((both >> 4) + lowest);
        store(bytes, zip_low(first, second));
        store(bytes + STEP, zip_high(first, second));
    }
    tsr_codec_kernels_reference.unpair(pairs, count, lowest, bytes);
}

#endif
