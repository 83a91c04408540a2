/* Converts between big-endian and little-endian values. */
#ifndef TSR_FORMATS_SYNTAX_BYTE_ORDER_H
#define TSR_FORMATS_SYNTAX_BYTE_ORDER_H

#include "base/base.h"

/* Reverses each group of `width` bytes, in place. */
void tsr_swap_bytes(void *data, size_t size, size_t width);

#endif
