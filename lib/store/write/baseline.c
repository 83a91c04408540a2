#include "store/write/baseline.h"

tsr_status tsr_baseline_update(tsr_baseline *baseline, tsr_error *err) {
    const char *directory = baseline->store->path;
    bool first = !baseline->head.storage;
    uint64_t store_id = baseline->head.store_id;
    tsr_head_free(&baseline->head);
    TSR_TRY(tsr_head_read(directory, &baseline->head, err));
    if (!first && baseline->head.store_id != store_id)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "%s was replaced by another store", directory);
    return tsr_head_check_writable(&baseline->head, directory, err);
}

tsr_status tsr_baseline_open(tsr_baseline *baseline, const char *collection, tsr_snapshot **out, tsr_error *err) {
    *out = baseline->snap;
    if (*out && strcmp((*out)->manifest.name, collection) == 0 &&
        atomic_load(&(*out)->seen_head) == baseline->head.checksum)
        return TSR_OK;
    *out = NULL;
    const tsr_listing *listing = tsr_head_find(&baseline->head, collection);
    if (!listing)
        return TSR_OK;
    TSR_TRY(tsr_snapshot_load(baseline->store, &baseline->head, listing, (tsr_load_mode){.previous = baseline->snap},
                              out, err));
    tsr_snapshot_close(baseline->snap);
    baseline->snap = *out;
    return TSR_OK;
}

void tsr_baseline_free(tsr_baseline *baseline) {
    tsr_snapshot_close(baseline->snap);
    tsr_head_free(&baseline->head);
    tsr_store_close(baseline->store);
}
