/* Listing a remote's collections and tensors. */
#include "remote/records.h"
#include "remote/upkeep/ranking.h"

typedef struct {
    tsr_remote *remote;
    const char *collection; /* NULL for the catalog alone. */
    tsr_catalog catalog;
    tsr_inventory inventory;
    tsr_header_visitor visit;
    void *context;
    bool ended;
} listing;

static tsr_status fetch(void *context, tsr_error *err) {
    listing *work = context;
    for (unsigned restarts = 0;; restarts++) {
        const tsr_shipped *shipped;
        TSR_TRY(tsr_fetch_catalog(work->remote, &work->catalog, err));
        if (!work->collection)
            return TSR_OK;
        TSR_TRY(tsr_find_shipped(work->remote, &work->catalog, work->collection, &shipped, err));
        tsr_status status = tsr_fetch_shipped(work->remote, shipped, &work->inventory, err);
        if (status != TSR_ERR_CORRUPT || restarts == TSR_MAX_RESTARTS || !tsr_is_overtaken(work->remote, shipped))
            return status;
    }
}

tsr_status tsr_remote_collections(tsr_remote *remote, tsr_order order, tsr_collection_visitor visit, void *context,
                                  tsr_error *err) {
    TSR_NEED(remote && visit, err);
    listing work = {.remote = remote};
    tsr_ranking all = {0};
    tsr_status status = tsr_remote_run(remote, NULL, fetch, &work, err);
    if (status == TSR_OK)
        status = tsr_rank_shipped(&work.catalog, NULL, order, &all, err);
    for (size_t i = 0; status == TSR_OK && i < all.count && visit(context, &all.items[i]->info);)
        i++;
    free(all.items);
    tsr_catalog_free(&work.catalog);
    return status;
}

static tsr_status visit_tensor(void *context, const tsr_entry *entry, tsr_error *err) {
    listing *work = context;
    tsr_view *header = NULL;
    if (!work->ended)
        TSR_TRY(
            tsr_blame_shipped(work->remote, work->collection, entry->name, tsr_entry_header(entry, &header, err), err));
    if (header)
        work->ended = !work->visit(work->context, header, entry->tie_group);
    tsr_view_release(header);
    return TSR_OK;
}

tsr_status tsr_remote_tensors(tsr_remote *remote, const char *collection, tsr_header_visitor visit, void *context,
                              tsr_error *err) {
    TSR_NEED(remote && visit, err);
    TSR_TRY(tsr_choose_collection(&collection, "main", err));
    listing work = {.remote = remote, .collection = collection, .visit = visit, .context = context};
    tsr_status status = tsr_remote_run(remote, NULL, fetch, &work, err);
    if (status == TSR_OK)
        status = tsr_contents_walk(work.inventory.contents, visit_tensor, &work, err);
    tsr_inventory_free(&work.inventory);
    tsr_catalog_free(&work.catalog);
    return status;
}
