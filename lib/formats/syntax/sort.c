#include "formats/syntax/sort.h"

void tsr_sort(void *items, size_t count, size_t item_size, int (*compare)(const void *, const void *)) {
    for (size_t i = 1; i < count; i++) {
        const uint8_t *item = (const uint8_t *)items + i * item_size;
        if (compare(item - item_size, item) > 0) {
            qsort(items, count, item_size, compare);
            return;
        }
    }
}
