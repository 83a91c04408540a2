/* Picks a remote's collections by a pattern, and sorts them. */
#ifndef TSR_REMOTE_UPKEEP_RANKING_H
#define TSR_REMOTE_UPKEEP_RANKING_H

#include "remote/format/catalog.h"

typedef struct {
    const tsr_shipped **items; /* Oldest first. The caller frees them. */
    size_t count;
} tsr_ranking;

/* `pattern` is for fnmatch, or NULL for all. */
tsr_status tsr_rank_shipped(const tsr_catalog *catalog, const char *pattern, tsr_order order, tsr_ranking *out,
                            tsr_error *err);

#endif
