/* The input is an inventory. Whatever decodes is planned for as a pull and a push would, and encoded again. */
#include "remote/pull/routes.h"
#include "remote/push/anchors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void hold(bool condition) {
    if (!condition)
        abort();
}

static tsr_status open_header(void *context, const tsr_entry *entry, tsr_error *err) {
    (void)context;
    tsr_view *header;
    tsr_status status = tsr_entry_header(entry, &header, err);
    hold(status == TSR_OK || status == TSR_ERR_CORRUPT || status == TSR_ERR_UNSUPPORTED);
    tsr_view_release(header);
    return TSR_OK;
}

static void check_piece(const tsr_coded_piece *piece) {
    hold(piece->size > 0 && piece->size <= TSR_MAX_PIECE &&
         (uint64_t)piece->offset + piece->size <= piece->object->size);
}

static void check_routes(const tsr_inventory *inventory) {
    tsr_routes routes = {0};
    hold(tsr_routes_list(&routes, inventory->contents, inventory, NULL) == TSR_OK);
    for (size_t i = 0; i < routes.count; i++) {
        for (size_t segment = 0; segment < tsr_count_segments(routes.items[i].part.size); segment++) {
            tsr_leg leg = tsr_route_leg(&routes.items[i], segment);
            check_piece(leg.whole);
            for (size_t delta = 0; delta < leg.delta_count; delta++)
                check_piece(&leg.deltas[delta]);
        }
    }
    tsr_routes_free(&routes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tsr_inventory inventory = {0};
    tsr_error err;
    tsr_put_raw(&inventory.encoded, data, size);
    tsr_status status = tsr_inventory_decode(&inventory, &err);
    hold(status == TSR_OK || status == TSR_ERR_CORRUPT || status == TSR_ERR_UNSUPPORTED);
    if (status == TSR_OK) {
        hold(tsr_contents_walk(inventory.contents, open_header, NULL, &err) == TSR_OK);
        check_routes(&inventory);
        uint64_t pieces = tsr_inventory_cold_cost(&inventory) - inventory.encoded.size;
        hold(tsr_inventory_rewrite(&inventory, &err) == TSR_OK);
        hold(tsr_inventory_cold_cost(&inventory) - inventory.encoded.size == pieces);
    }
    tsr_inventory_free(&inventory);
    return 0;
}
