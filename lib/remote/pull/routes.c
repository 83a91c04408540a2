#include "remote/pull/routes.h"

typedef struct {
    tsr_routes *routes;
    const tsr_inventory *inventory;
    tsr_table seen;
} route_walk;

static tsr_status add_routes(void *context, const tsr_entry *entry, tsr_error *err) {
    route_walk *walk = context;
    tsr_routes *routes = walk->routes;
    for (uint32_t i = 0; i < entry->part_count; i++) {
        tsr_part_id id = tsr_id_of(&entry->parts[i]);
        if (tsr_table_get(&walk->seen, TSR_BYTES_OF(id), NULL))
            continue;
        TSR_TRY(tsr_table_set(&walk->seen, TSR_BYTES_OF(id), TSR_NO_BYTES, err));
        TSR_TRY(tsr_reserve(&routes->items, &routes->capacity, routes->count + 1, sizeof(tsr_part_route), err));
        tsr_part_route route = {entry->parts[i],
                                .history = walk->inventory ? tsr_inventory_find(walk->inventory, id) : NULL};
        if (entry->name && !(route.name = tsr_arena_copy(&routes->storage, entry->name, strlen(entry->name))))
            return tsr_out_of_memory(err);
        routes->items[routes->count++] = route;
    }
    return TSR_OK;
}

tsr_status tsr_routes_list(tsr_routes *routes, tsr_bytes contents, const tsr_inventory *inventory, tsr_error *err) {
    route_walk walk = {.routes = routes, .inventory = inventory};
    tsr_status status = tsr_contents_walk(contents, add_routes, &walk, err);
    tsr_table_clear(&walk.seen);
    return status;
}

void tsr_route_shorten(tsr_part_route *route, const tsr_holdings *holdings) {
    size_t versions = route->history ? route->history->count : 1;
    tsr_part wanted = route->part;
    for (route->lag = 0; route->lag < versions; route->lag++) {
        if (route->history)
            wanted.digest = route->history->digests[versions - 1 - route->lag];
        if (tsr_holdings_find(holdings, route->name, wanted, true, &route->local))
            return;
    }
}

void tsr_routes_free(tsr_routes *routes) {
    free(routes->items);
    tsr_arena_free(&routes->storage);
    *routes = (tsr_routes){0};
}

tsr_leg tsr_route_leg(const tsr_part_route *route, size_t segment) {
    const tsr_segment_history *history = &route->history->segments[segment];
    if (route->local.snap && route->lag <= history->delta_count &&
        tsr_cost_of_deltas(history, route->lag) < history->whole.size + tsr_cost_of_deltas(history, history->age))
        return (tsr_leg){NULL, tsr_last_deltas(history, route->lag), route->lag};
    return (tsr_leg){&history->whole, tsr_last_deltas(history, history->age), history->age};
}

bool tsr_route_predates_anchor(const tsr_part_route *route) {
    for (size_t i = 0; i < tsr_count_segments(route->part.size); i++)
        if (tsr_route_leg(route, i).delta_count > route->history->segments[i].age)
            return true;
    return false;
}
