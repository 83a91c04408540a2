#include "store/read/newest.h"

#include "base/findings.h"
#include "base/keeping.h"
#include "store/read/order.h"

tsr_status tsr_open_if_whole(tsr_store *store, const tsr_head *head, const tsr_listing *listing, tsr_verify_mode verify,
                             const tsr_progress *progress, tsr_snapshot **out, tsr_error *err) {
    TSR_TRY(tsr_snapshot_load_listed(store, head, listing, (tsr_load_mode){.verify = verify}, out, err));
    tsr_meta meta;
    tsr_status status = tsr_snapshot_meta(*out, &meta, err);
    if (status == TSR_OK && tsr_meta_get(&meta, TSR_LOST_KEY, NULL))
        status = TSR_FAIL(err, TSR_ERR_CORRUPT, "a repair left it incomplete");
    if (status == TSR_OK && verify != TSR_VERIFY_NEVER)
        status = tsr_snapshot_verify(*out, &TSR_SIZED(tsr_observer, .progress = *progress), err);
    for (size_t i = 0; status == TSR_OK && i < (*out)->manifest.file_count; i++)
        status = tsr_data_file_check((*out)->files[i]->file, err);
    if (status != TSR_OK) {
        tsr_snapshot_close(*out);
        *out = NULL;
    }
    return status;
}

/* Gives TSR_ERR_CONFLICT if a collection was dropped meanwhile, for then there may be a newer one than `head` knows. */
static tsr_status open_newest_in(tsr_store *store, const tsr_head *head, tsr_matches matches, const char *pattern,
                                 tsr_verify_mode verify, const tsr_observer *observer, tsr_snapshot **out,
                                 tsr_error *err) {
    for (size_t i = matches.count; i-- > 0;) {
        const tsr_listing *listing = matches.items[i].listing;
        tsr_error failure;
        tsr_status status = tsr_open_if_whole(store, head, listing, verify, &observer->progress, out, &failure);
        if (status == TSR_OK || status == TSR_ERR_NOT_FOUND)
            return status == TSR_OK ? TSR_OK : TSR_ERR_CONFLICT;
        if (status != TSR_ERR_CORRUPT)
            return tsr_pass(err, &failure);
        tsr_name name = tsr_name_of(listing->name);
        tsr_notify(observer, (tsr_finding){.kind = TSR_FINDING_SKIPPED, .collection = name.text},
                   "skipped collection '%s': %s", name.text, failure.message);
    }
    if (matches.count > 0)
        return TSR_FAIL(err, TSR_ERR_CORRUPT,
                        "every collection of %s that matches '%s' is damaged or incomplete (%zu in all)", store->path,
                        pattern, matches.count);
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no collection of %s matches '%s'", store->path, pattern);
}

tsr_status tsr_snapshot_open_newest_with(tsr_store *store, const char *pattern, tsr_order order,
                                         const tsr_snapshot_options *options, const tsr_observer *observer,
                                         tsr_snapshot **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(store, err);
    tsr_load_mode mode;
    TSR_TRY(tsr_load_mode_of(options, &mode, err));
    tsr_observer chosen;
    TSR_TRY(TSR_READ_SIZED(tsr_observer, &chosen, observer, err));
    tsr_status status = TSR_ERR_CONFLICT;
    while (status == TSR_ERR_CONFLICT) {
        tsr_head head;
        tsr_matches matches;
        TSR_TRY(tsr_store_read_head(store, &head, err));
        status = tsr_match_collections(&head, pattern, order, &matches, err);
        if (status == TSR_OK)
            status = open_newest_in(store, &head, matches, pattern ? pattern : "*", mode.verify, &chosen, out, err);
        free(matches.items);
        tsr_head_free(&head);
    }
    return status;
}

tsr_status tsr_snapshot_open_newest_by(tsr_store *store, const char *pattern, tsr_order order,
                                       const tsr_observer *observer, tsr_snapshot **out, tsr_error *err) {
    return tsr_snapshot_open_newest_with(store, pattern, order, NULL, observer, out, err);
}

tsr_status tsr_snapshot_open_newest(tsr_store *store, const char *pattern, const tsr_observer *observer,
                                    tsr_snapshot **out, tsr_error *err) {
    return tsr_snapshot_open_newest_by(store, pattern, TSR_ORDER_CHANGED, observer, out, err);
}
