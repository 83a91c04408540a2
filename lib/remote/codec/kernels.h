/* The codecs' inner loops, once for each instruction set. All give the reference's results bit for bit, take any count
 * and alignment, and touch nothing outside their buffers. They depend on no other part of the library.
 *
 * A value is a little-endian number of `width` bytes: 1, 2, 4 or 8. Plane k holds byte k of each value, after a
 * rotation left by one bit. That brings a float's exponent, which is all of it that compresses, into the last plane:
 *
 *     bf16  s eeeeeeee mmmmmmm  ->  plane 1  eeeeeeee,  plane 0  mmmmmmm s
 *
 * Values of one byte are not rotated. */
#ifndef TSR_REMOTE_CODEC_KERNELS_H
#define TSR_REMOTE_CODEC_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { TSR_MAX_WIDTH = 8, TSR_MARKS_A_WORD = 64 };

typedef struct {
    const char *name;
    bool (*available)(void); /* NULL if every CPU of this architecture has them. */

    /* Fills the planes from the values or, unless `base` is NULL, from their XOR with it. */
    void (*split)(const uint8_t *values, const uint8_t *base, size_t count, size_t width, uint8_t *const *planes);
    /* The inverse. With `onto_base`, `values` holds the base. */
    void (*join)(const uint8_t *const *planes, size_t count, size_t width, bool onto_base, uint8_t *values);

    /* These give each value a bit of `marks`, lowest first, fill the last word with zeros, and count the bits set. The
     * first marks the values that differ from the base. The second marks those whose byte in the last plane is among
     * the `span` from `lowest` on, where 0 follows 255. */
    size_t (*mark_changes)(const uint8_t *values, const uint8_t *base, size_t count, size_t width, uint64_t *marks);
    size_t (*mark_within)(const uint8_t *values, size_t count, size_t width, uint8_t lowest, uint8_t span,
                          uint64_t *marks);

    /* Takes `lowest` from each of `count` bytes and keeps 4 bits of the rest, two to a byte, the first below. An odd
     * one out is paired with 0. */
    void (*pair)(const uint8_t *bytes, size_t count, uint8_t lowest, uint8_t *pairs);
    void (*unpair)(const uint8_t *pairs, size_t count, uint8_t lowest, uint8_t *bytes);
} tsr_codec_kernels;

extern const tsr_codec_kernels tsr_codec_kernels_reference, tsr_codec_kernels_avx2, tsr_codec_kernels_neon;

#define TSR_ALWAYS_INLINE __attribute__((always_inline)) static inline

TSR_ALWAYS_INLINE uint64_t tsr_value_at(size_t width, const uint8_t *values, size_t index) {
    uint64_t value = 0;
    memcpy(&value, values + index * width, width);
    return value;
}

TSR_ALWAYS_INLINE void tsr_set_value(size_t width, uint8_t *values, size_t index, uint64_t value) {
    memcpy(values + index * width, &value, width);
}

/* Bits beyond the width mean nothing. */
TSR_ALWAYS_INLINE uint64_t tsr_rotated(size_t width, uint64_t value) {
    return width > 1 ? value << 1 | value >> (8 * width - 1) : value;
}

TSR_ALWAYS_INLINE uint8_t tsr_in_last_plane(size_t width, uint64_t value) {
    return (uint8_t)(tsr_rotated(width, value) >> 8 * (width - 1));
}

/* Runs the statement that follows for the `place` of each bit set in the marks of `count` values. */
#define TSR_EACH_MARK(place, marks, count)                                \
    for (size_t first_ = 0; first_ < (count); first_ += TSR_MARKS_A_WORD) \
        for (uint64_t word_ = (marks)[first_ / TSR_MARKS_A_WORD], place;  \
             word_ && ((place) = first_ + (size_t)__builtin_ctzll(word_), true); word_ &= word_ - 1)

/* Calls an inline function with a constant width as its first argument, so that it is compiled once for each. */
#define TSR_FOR_WIDTH(width, function, ...)    \
    ((width) == 1   ? function(1, __VA_ARGS__) \
     : (width) == 2 ? function(2, __VA_ARGS__) \
     : (width) == 4 ? function(4, __VA_ARGS__) \
                    : function(8, __VA_ARGS__))

#endif
