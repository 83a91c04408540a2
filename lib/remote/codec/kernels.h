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

enum { TSR_MAX_WIDTH = 8, TSR_MARKS_A_WORD = 64 };

typedef struct {
    const char *name;
    bool (*available)(void); /* NULL if every CPU of this architecture has them. */

    /* Fills the planes from the values or, unless `base` is NULL, from their XOR with it. */
    void (*split)(const uint8_t *values, const uint8_t *base, size_t count, size_t width, uint8_t *const *planes);
    /* The inverse. With `onto_base`, `values` holds the base. */
    void (*join)(const uint8_t *const *planes, size_t count, size_t width, bool onto_base, uint8_t *values);
    /* Sets a bit of `marks`, lowest first, for each value that differs from the base, and clears the other bits of each
     * word that it reaches. Returns how many differ. */
    size_t (*mark_changes)(const uint8_t *values, const uint8_t *base, size_t count, size_t width, uint64_t *marks);
} tsr_codec_kernels;

extern const tsr_codec_kernels tsr_codec_kernels_reference, tsr_codec_kernels_avx2, tsr_codec_kernels_neon;

#define TSR_ALWAYS_INLINE __attribute__((always_inline)) static inline

/* Calls an inline function with a constant width as its first argument, so that it is compiled once for each. */
#define TSR_FOR_WIDTH(width, function, ...)    \
    ((width) == 1   ? function(1, __VA_ARGS__) \
     : (width) == 2 ? function(2, __VA_ARGS__) \
     : (width) == 4 ? function(4, __VA_ARGS__) \
                    : function(8, __VA_ARGS__))

#endif
