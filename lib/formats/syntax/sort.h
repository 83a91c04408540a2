/* Putting arrays in order. */
#ifndef TSR_FORMATS_SYNTAX_SORT_H
#define TSR_FORMATS_SYNTAX_SORT_H

#include "base/base.h"

static inline int tsr_compare_numbers(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

/* qsort, for arrays that may be NULL when empty and are often in order already. */
void tsr_sort(void *items, size_t count, size_t item_size, int (*compare)(const void *, const void *));

#endif
