#include "store/write/baseline.h"

tsr_status tsr_baseline_update(tsr_baseline *baseline, tsr_error *err) {
    const char *directory = baseline->store->path;
    bool first = !baseline->head.storage;
    uint64_t store_id = baseline->head.store_id, checksum = baseline->head.checksum;
    tsr_head_free(&baseline->head);
    TSR_TRY(tsr_head_read(directory, &baseline->head, err));
    if (baseline->head.checksum != checksum)
        baseline->opened.text[0] = '\0';
    if (!first && baseline->head.store_id != store_id)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "%s was replaced by another store", directory);
    return tsr_head_check_writable(&baseline->head, directory, err);
}

const tsr_listing *tsr_baseline_find(tsr_baseline *baseline, const char *collection) {
    return tsr_head_look_up(&baseline->head, collection);
}

tsr_status tsr_baseline_open(tsr_baseline *baseline, const char *collection, tsr_snapshot **out, tsr_error *err) {
    *out = NULL;
    if (strcmp(baseline->opened.text, collection) != 0) {
        const tsr_listing *listing = tsr_baseline_find(baseline, collection);
        if (!listing)
            return TSR_OK;
        tsr_snapshot *snap;
        tsr_error failure;
        tsr_load_mode mode = {.previous = baseline->snap};
        tsr_status status = tsr_snapshot_load_listed(baseline->store, &baseline->head, listing, mode, &snap, &failure);
        if (status != TSR_OK && status != TSR_ERR_NOT_FOUND)
            return tsr_pass(err, &failure);
        tsr_snapshot_close(baseline->snap);
        baseline->snap = snap;
        baseline->opened = tsr_name_of(listing->name);
    }
    *out = baseline->snap;
    return TSR_OK;
}

void tsr_baseline_close_snapshot(tsr_baseline *baseline) {
    tsr_snapshot_close(baseline->snap);
    baseline->snap = NULL;
    baseline->opened.text[0] = '\0';
}

void tsr_baseline_free(tsr_baseline *baseline) {
    tsr_baseline_close_snapshot(baseline);
    tsr_head_free(&baseline->head);
    tsr_store_close(baseline->store);
}
