/* Noticing that a snapshot's collection has changed. */
#include "store/read/snapshot.h"

enum { MAX_POLL_MS = 20 };

/* A copy of a store has the same id, and may reach the same generation with other contents. */
static tsr_status differs(const tsr_snapshot *snap, const tsr_head *head, bool *changed, tsr_error *err) {
    const tsr_manifest *ours = &snap->manifest;
    const tsr_listing *listing = tsr_head_find(head, ours->name);
    *changed = !listing || listing->generation != ours->generation || head->store_id != snap->store_id;
    if (*changed)
        return TSR_OK;
    tsr_manifest now;
    tsr_status status = tsr_manifest_decode(listing->encoded, &now, err);
    *changed = status == TSR_OK &&
               (now.healed != ours->healed || now.contents != ours->contents || now.meta.digest != ours->meta.digest);
    tsr_manifest_free(&now);
    return status;
}

tsr_status tsr_snapshot_changed(tsr_snapshot *snap, bool *changed, tsr_error *err) {
    TSR_NEED(snap && changed, err);
    *changed = false;
    if (tsr_store_looks_unchanged(snap->store, atomic_load(&snap->seen_head)))
        return TSR_OK;
    tsr_store *store;
    tsr_head head;
    TSR_TRY(tsr_store_follow_link(snap->store, &store, err));
    tsr_status status = tsr_store_read_head(store, &head, err);
    if (status == TSR_OK)
        status = differs(snap, &head, changed, err);
    if (status == TSR_OK && !*changed)
        atomic_store(&snap->seen_head, head.checksum);
    tsr_head_free(&head);
    tsr_store_close(store);
    return status;
}

/* Polls, because inotify runs out of instances long before readers do and misses other hosts' commits. */
tsr_status tsr_snapshot_wait(tsr_snapshot *snap, int64_t timeout_ms, const tsr_progress *progress, bool *changed,
                             tsr_error *err) {
    int64_t start = tsr_now_ms();
    for (uint64_t pause = 1;; pause = tsr_min(pause * 2, MAX_POLL_MS)) {
        TSR_TRY(tsr_snapshot_changed(snap, changed, err));
        int64_t left = timeout_ms < 0 ? MAX_POLL_MS : timeout_ms - (tsr_now_ms() - start);
        if (*changed || left < 0 || timeout_ms == 0)
            return TSR_OK;
        TSR_TRY(tsr_report(progress, 0, 0, err));
        tsr_sleep_ms((int64_t)tsr_min(pause, (uint64_t)left + 1));
    }
}
