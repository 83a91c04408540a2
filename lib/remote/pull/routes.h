/* How each part of a collection is to be had: from a local copy, from an earlier version and deltas, or from afar. */
#ifndef TSR_REMOTE_PULL_ROUTES_H
#define TSR_REMOTE_PULL_ROUTES_H

#include "remote/format/inventory.h"
#include "remote/holdings.h"

typedef struct {
    tsr_part part;
    const char *name; /* Of the first entry that uses it. */
    const tsr_history *history;
    tsr_local_part local; /* With no snapshot if there is none. It has been verified. */
    size_t lag;           /* By how many versions that is behind. */
} tsr_part_route;

/* Starts zeroed. */
typedef struct {
    size_t count, capacity;
    tsr_part_route *items;
    tsr_arena storage;
} tsr_routes;

/* One for each distinct part of the contents, all from afar. `inventory` may be NULL, and so the histories. */
tsr_status tsr_routes_list(tsr_routes *routes, tsr_bytes contents, const tsr_inventory *inventory, tsr_error *err);

/* Looks for the latest version of the part that is here and sound. */
void tsr_route_shorten(tsr_part_route *route, const tsr_holdings *holdings);

/* Leaves it zeroed. */
void tsr_routes_free(tsr_routes *routes);

static inline bool tsr_route_is_local(const tsr_part_route *route) {
    return route->local.snap && route->lag == 0;
}

/* The cheapest way to a segment of a part that is not local. */
typedef struct {
    const tsr_coded_piece *whole; /* NULL to start from the local version. */
    const tsr_coded_piece *deltas;
    size_t delta_count;
} tsr_leg;

tsr_leg tsr_route_leg(const tsr_part_route *route, size_t segment);

/* Whether the route needs deltas that the way from the whole copies does not. */
bool tsr_route_predates_anchor(const tsr_part_route *route);

#endif
