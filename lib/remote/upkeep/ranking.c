#include "remote/upkeep/ranking.h"

#include <fnmatch.h>

static int by_name(const void *left, const void *right) {
    return strverscmp((*(const tsr_shipped *const *)left)->info.name, (*(const tsr_shipped *const *)right)->info.name);
}

static int by_save(const void *left, const void *right) {
    const tsr_shipped *a = *(const tsr_shipped *const *)left, *b = *(const tsr_shipped *const *)right;
    if (a->saved != b->saved)
        return a->saved < b->saved ? -1 : 1;
    return (a > b) - (a < b);
}

tsr_status tsr_rank_shipped(const tsr_catalog *catalog, const char *pattern, tsr_order order, tsr_ranking *out,
                            tsr_error *err) {
    *out = (tsr_ranking){0};
    if ((unsigned)order > TSR_ORDER_NAME)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "there is no order %d", (int)order);
    if (!(out->items = calloc(catalog->count + 1, sizeof(const tsr_shipped *))))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < catalog->count; i++)
        if (!pattern || fnmatch(pattern, catalog->collections[i].info.name, 0) == 0)
            out->items[out->count++] = &catalog->collections[i];
    if (order != TSR_ORDER_CHANGED) /* The catalog is in that order already. */
        qsort(out->items, out->count, sizeof(const tsr_shipped *), order == TSR_ORDER_NAME ? by_name : by_save);
    return TSR_OK;
}
