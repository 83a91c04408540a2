/* Finding the newest collection that is whole. */
#include <fnmatch.h>

#include "store/io/store.h"
#include "store/read/findings.h"

static tsr_status open_if_whole(tsr_store *store, const char *collection, const tsr_progress *progress,
                                tsr_snapshot **out, tsr_error *err) {
    TSR_TRY(tsr_snapshot_open(store, collection, NULL, out, err));
    tsr_meta meta;
    tsr_status status = tsr_snapshot_meta(*out, &meta, err);
    if (status == TSR_OK && tsr_meta_get(&meta, TSR_LOST_KEY, NULL))
        status = TSR_FAIL(err, TSR_ERR_CORRUPT, "a repair left it incomplete");
    if (status == TSR_OK)
        status = tsr_snapshot_verify(*out, &TSR_SIZED(tsr_observer, .progress = *progress), err);
    if (status != TSR_OK) {
        tsr_snapshot_close(*out);
        *out = NULL;
    }
    return status;
}

/* Gives TSR_ERR_CONFLICT if a collection was dropped meanwhile, for then there may be a newer one than `head` knows. */
static tsr_status open_newest_in(tsr_store *store, const tsr_head *head, const char *pattern,
                                 const tsr_observer *observer, tsr_snapshot **out, tsr_error *err) {
    size_t skipped = 0;
    for (size_t i = head->count; i-- > 0;) {
        tsr_name name = tsr_name_of(head->listings[i].name);
        if (fnmatch(pattern, name.text, 0) != 0)
            continue;
        tsr_error failure;
        tsr_status status = open_if_whole(store, name.text, &observer->progress, out, &failure);
        if (status == TSR_OK || status == TSR_ERR_NOT_FOUND)
            return status == TSR_OK ? TSR_OK : TSR_ERR_CONFLICT;
        if (status != TSR_ERR_CORRUPT)
            return tsr_pass(err, &failure);
        skipped++;
        tsr_notify(observer, (tsr_finding){.kind = TSR_FINDING_SKIPPED, .collection = name.text},
                   "skipped collection '%s': %s", name.text, failure.message);
    }
    if (skipped > 0)
        return TSR_FAIL(err, TSR_ERR_CORRUPT,
                        "every collection of %s that matches '%s' is damaged or incomplete (%zu in all)", store->path,
                        pattern, skipped);
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no collection of %s matches '%s'", store->path, pattern);
}

tsr_status tsr_snapshot_open_newest(tsr_store *store, const char *pattern, const tsr_observer *observer,
                                    tsr_snapshot **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(store, err);
    tsr_observer chosen;
    TSR_TRY(TSR_READ_SIZED(tsr_observer, &chosen, observer, err));
    tsr_status status = TSR_ERR_CONFLICT;
    while (status == TSR_ERR_CONFLICT) {
        tsr_head head;
        TSR_TRY(tsr_head_read(store->path, &head, err));
        status = open_newest_in(store, &head, pattern ? pattern : "*", &chosen, out, err);
        tsr_head_free(&head);
    }
    return status;
}
