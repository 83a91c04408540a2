#include "formats/syntax/byte_order.h"

static inline void swap_each(uint8_t *bytes, size_t size, size_t width) {
    for (size_t at = 0; at + width <= size; at += width) {
        uint64_t value = 0;
        memcpy(&value, bytes + at, width);
        value = __builtin_bswap64(value) >> (64 - 8 * width);
        memcpy(bytes + at, &value, width);
    }
}

void tsr_swap_bytes(void *data, size_t size, size_t width) {
    if (width == 2) /* Constant widths make the copies single instructions. */
        swap_each(data, size, 2);
    else if (width == 4)
        swap_each(data, size, 4);
    else if (width == 8)
        swap_each(data, size, 8);
}
