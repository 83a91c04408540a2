/* Listing a store's collections, and describing the store. */
#include "store/read/order.h"
#include "store/read/snapshot.h"
#include "store/read/usage.h"

/* Measures without a lock, so it starts over if a writer collects a file meanwhile. `debris` may be NULL. */
static tsr_status measure_latest(tsr_store *store, tsr_head *head, tsr_usage *usage, uint64_t *debris, tsr_error *err) {
    for (;;) {
        TSR_TRY(tsr_store_read_head(store, head, err));
        tsr_status status = tsr_measure_usage(store, head, (tsr_usage_query){0}, usage, err);
        if (status == TSR_OK && debris)
            status = tsr_measure_debris(store, head, NULL, debris, err);
        if (status != TSR_ERR_CORRUPT || !tsr_store_has_moved(store, head))
            return status;
        tsr_usage_free(usage);
        tsr_head_free(head);
    }
}

/* Only the indexes can tell side files from tensors after release 0.1 has written. Damage must not stop a listing. */
static tsr_status count_side_files(tsr_store *store, const tsr_head *head, const tsr_listing *listing,
                                   tsr_manifest *manifest, tsr_error *err) {
    tsr_snapshot *snap;
    TSR_TRY(tsr_snapshot_load(store, head, listing, (tsr_load_mode){.tolerate_damage = true, .indexes_only = true},
                              &snap, err));
    manifest->side_files = snap->manifest.side_files;
    tsr_snapshot_close(snap);
    return TSR_OK;
}

static tsr_status visit_collections(tsr_store *store, const tsr_head *head, tsr_order order, const tsr_usage *usage,
                                    tsr_collection_visitor visit, void *context, tsr_error *err) {
    tsr_matches all;
    tsr_status status = tsr_match_collections(head, NULL, order, &all, err);
    bool wanted = true;
    for (size_t i = 0; status == TSR_OK && wanted && i < all.count; i++) {
        const tsr_listing *listing = all.items[i].listing;
        tsr_manifest manifest;
        status = tsr_manifest_decode(listing->encoded, &manifest, err);
        if (status == TSR_OK && !manifest.side_files.known)
            status = count_side_files(store, head, listing, &manifest, err);
        tsr_collection_info info = tsr_manifest_info(&manifest);
        if (usage->collections) {
            info.stored_bytes = usage->collections[listing - head->listings].stored;
            info.reclaimable_bytes = usage->collections[listing - head->listings].exclusive;
        }
        wanted = status == TSR_OK && visit(context, &info);
        tsr_manifest_free(&manifest);
    }
    free(all.items);
    return status;
}

tsr_status tsr_store_collections_by(tsr_store *store, tsr_order order, bool measure, tsr_collection_visitor visit,
                                    void *context, tsr_error *err) {
    TSR_NEED(store && visit, err);
    tsr_head head;
    tsr_usage usage = {0};
    tsr_status status =
        measure ? measure_latest(store, &head, &usage, NULL, err) : tsr_store_read_head(store, &head, err);
    if (status == TSR_OK)
        status = visit_collections(store, &head, order, &usage, visit, context, err);
    tsr_usage_free(&usage);
    tsr_head_free(&head);
    return status;
}

tsr_status tsr_store_collections(tsr_store *store, bool measure, tsr_collection_visitor visit, void *context,
                                 tsr_error *err) {
    return tsr_store_collections_by(store, TSR_ORDER_CHANGED, measure, visit, context, err);
}

static bool add_to_totals(void *context, const tsr_collection_info *collection) {
    tsr_store_info *info = context;
    info->collections++;
    info->tensors += collection->tensors;
    info->logical_bytes += collection->logical_bytes;
    return true;
}

tsr_status tsr_store_describe(tsr_store *store, tsr_store_info *out, tsr_error *err) {
    TSR_NEED(store && out, err);
    TSR_TRY(TSR_CHECK_SIZED(tsr_store_info, out, err));
    tsr_head head;
    tsr_usage usage = {0};
    tsr_store_info info = TSR_SIZED(tsr_store_info, .format_version = TSR_FORMAT_VERSION);
    tsr_status status = measure_latest(store, &head, &usage, &info.reclaimable_bytes, err);
    if (status == TSR_OK)
        status = visit_collections(store, &head, TSR_ORDER_CHANGED, &usage, add_to_totals, &info, err);
    if (status == TSR_OK)
        status = tsr_measure_directory(store, &info.files, &info.stored_bytes, err);
    info.id = head.store_id;
    info.generation = head.generation;
    info.reclaimable_bytes += usage.dead_in_sparse;
    if (status == TSR_OK)
        tsr_write_sized(out, &info, sizeof info);
    tsr_usage_free(&usage);
    tsr_head_free(&head);
    return status;
}
