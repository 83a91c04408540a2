/* Listing a store's collections, and describing the store. */
#include "store/read/usage.h"

/* Measures without a lock, so it starts over if a writer collects a file meanwhile. `debris` may be NULL. */
static tsr_status measure_latest(tsr_store *store, tsr_head *head, tsr_usage *usage, uint64_t *debris, tsr_error *err) {
    for (;;) {
        TSR_TRY(tsr_head_read(store->path, head, err));
        tsr_status status = tsr_measure_usage(store, head, (tsr_usage_query){0}, usage, err);
        if (status == TSR_OK && debris)
            status = tsr_measure_debris(store, head, NULL, debris, err);
        if (status != TSR_ERR_CORRUPT || !tsr_head_has_moved(store->path, head))
            return status;
        tsr_usage_free(usage);
        tsr_head_free(head);
    }
}

static tsr_status visit_collections(const tsr_head *head, const tsr_usage *usage, tsr_collection_visitor visit,
                                    void *context, tsr_error *err) {
    tsr_status status = TSR_OK;
    bool wanted = true;
    for (size_t i = 0; status == TSR_OK && wanted && i < head->count; i++) {
        tsr_manifest manifest;
        status = tsr_manifest_decode(head->listings[i].encoded, &manifest, err);
        tsr_collection_info info = tsr_manifest_info(&manifest);
        if (usage->collections) {
            info.stored_bytes = usage->collections[i].stored;
            info.reclaimable_bytes = usage->collections[i].exclusive;
        }
        wanted = status == TSR_OK && visit(context, &info);
        tsr_manifest_free(&manifest);
    }
    return status;
}

tsr_status tsr_store_collections(tsr_store *store, bool measure, tsr_collection_visitor visit, void *context,
                                 tsr_error *err) {
    TSR_NEED(store && visit, err);
    tsr_head head;
    tsr_usage usage = {0};
    tsr_status status =
        measure ? measure_latest(store, &head, &usage, NULL, err) : tsr_head_read(store->path, &head, err);
    if (status == TSR_OK)
        status = visit_collections(&head, &usage, visit, context, err);
    tsr_usage_free(&usage);
    tsr_head_free(&head);
    return status;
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
        status = visit_collections(&head, &usage, add_to_totals, &info, err);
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
