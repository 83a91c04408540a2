/* Picks collections by a pattern, and sorts them. */
#ifndef TSR_STORE_READ_ORDER_H
#define TSR_STORE_READ_ORDER_H

#include "store/format/head.h"

typedef struct {
    const tsr_listing *listing;
    uint64_t generation; /* The one that the order goes by. */
} tsr_ranked;

typedef struct {
    tsr_ranked *items; /* Oldest first. The caller frees them, even after a failure. */
    size_t count;
} tsr_matches;

/* `pattern` is for fnmatch, or NULL for all. */
tsr_status tsr_match_collections(const tsr_head *head, const char *pattern, tsr_order order, tsr_matches *out,
                                 tsr_error *err);

#endif
