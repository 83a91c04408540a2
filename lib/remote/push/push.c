/* A push goes in rounds, each with a lease, uploads and a commit. The first makes the version visible, with its deltas
 * and a few anchors. If histories are too costly even so, a second adds all the anchors that they need. */
#include "remote/push/anchors.h"
#include "remote/push/bases.h"
#include "remote/push/matching.h"
#include "remote/push/upload.h"

typedef struct {
    tsr_remote *remote;
    tsr_snapshot *snap;
    tsr_push_options options;
    tsr_cargo cargo;
    tsr_bases bases;
    tsr_novelty novelty;
    tsr_holdings holdings;
    tsr_inventory inventory; /* The destination's, once that has our contents. */
    tsr_transfer_result result;
} pusher;

typedef struct {
    tsr_tenancy tenancy;
    tsr_inventory donors[TSR_MAX_LEASE_DONORS];
    tsr_parcels changes, anchors;
} push_round;

static tsr_tenancy tenancy_of(const pusher *push, tsr_push_kind kind) {
    return (tsr_tenancy){push->remote, kind, push->options.to, .contents = push->cargo.checksum};
}

/* A further inventory is fetched only if it could save several times its size. A damaged one is passed over. */
static tsr_status plan_changes(pusher *push, push_round *round, tsr_error *err) {
    const tsr_lease *lease = &round->tenancy.lease;
    for (size_t i = 0; i < lease->donor_count; i++) {
        if (i > 0 && tsr_cargo_bytes(&push->cargo, TSR_SEND_WHOLE) < 4 * lease->donors[i].size)
            break;
        tsr_status status = tsr_fetch_inventory(push->remote, &lease->donors[i], &round->donors[i], err);
        if (status == TSR_OK)
            status = tsr_match_donor(&push->cargo, &round->donors[i], &push->holdings, err);
        if (status != TSR_OK && status != TSR_ERR_CORRUPT && status != TSR_ERR_UNSUPPORTED)
            return status;
    }
    return tsr_weigh_deltas(push->remote, &push->cargo, err);
}

static tsr_status send_changes(pusher *push, push_round *round, tsr_error *err) {
    tsr_cargo_reset(&push->cargo);
    tsr_inventory_free(&push->inventory);
    TSR_TRY(plan_changes(push, round, err));
    TSR_TRY(tsr_cargo_parcels(&push->cargo, &round->changes, err));
    TSR_TRY(tsr_upload_parcels(&round->tenancy, &push->cargo, &round->changes, err));
    TSR_TRY(tsr_cargo_inventory(&push->cargo, &push->inventory.encoded, err));
    for (size_t i = 0; i < TSR_MAX_LEASE_DONORS; i++)
        tsr_inventory_free(&round->donors[i]);
    if (push->inventory.encoded.size > TSR_MAX_INVENTORY)
        return TSR_FAIL(err, TSR_ERR_LIMIT, "collection '%s' is too large to push: its inventory would pass %zu MiB",
                        tsr_snapshot_info(push->snap)->name, TSR_MAX_INVENTORY / TSR_MIB);
    return tsr_inventory_decode(&push->inventory, err);
}

static tsr_status send_anchors(pusher *push, push_round *round, tsr_error *err) {
    const tsr_parcels *beside = round->tenancy.kind == TSR_PUSH_ANCHORS ? NULL : &round->changes;
    TSR_TRY(tsr_plan_anchors(&push->inventory, &push->cargo, beside, &round->anchors, err));
    if (round->anchors.count == 0)
        return TSR_OK;
    TSR_TRY(tsr_upload_parcels(&round->tenancy, &push->cargo, &round->anchors, err));
    return tsr_inventory_rewrite(&push->inventory, err);
}

static tsr_status play(pusher *push, push_round *round, tsr_error *err) {
    tsr_tenancy *tenancy = &round->tenancy;
    TSR_TRY(tsr_take_lease(tenancy, err));
    TSR_TRY(send_changes(push, round, err));
    TSR_TRY(send_anchors(push, round, err));

    tsr_shipped shipped = {.info = *tsr_snapshot_info(push->snap), .contents = push->cargo.checksum};
    shipped.info.name = push->options.to;
    shipped.info.modified = time(NULL);
    shipped.info.stored_bytes = tsr_inventory_cold_cost(&push->inventory);
    TSR_TRY(tsr_upload_object(tenancy, tsr_encoded(&push->inventory.encoded), &shipped.inventory, err));
    uint64_t generation;
    TSR_TRY(tsr_commit_lease(tenancy, &shipped, push->options.keep_order, &generation, err));
    if (tenancy->kind != TSR_PUSH_ANCHORS)
        push->result.generation = generation;
    return TSR_OK;
}

static tsr_status run_round(pusher *push, tsr_push_kind kind, tsr_error *err) {
    push_round round = {.tenancy = tenancy_of(push, kind)};
    tsr_status status = play(push, &round, err);
    for (size_t i = 0; i < TSR_MAX_LEASE_DONORS; i++)
        tsr_inventory_free(&round.donors[i]);
    free(round.changes.items);
    free(round.anchors.items);
    return status;
}

static void hold_likely_bases(pusher *push, const tsr_catalog *catalog) {
    const tsr_shipped *donors[TSR_MAX_LEASE_DONORS];
    tsr_tenancy tenancy = tenancy_of(push, TSR_PUSH_CHANGES);
    size_t count = tsr_choose_donors(&tenancy, catalog, donors);
    tsr_store *store;
    if (count == 0 || tsr_store_open(tsr_snapshot_path(push->snap), NULL, &store, NULL) != TSR_OK)
        return;
    tsr_bases_hold(&push->bases, &push->holdings);
    for (size_t i = 0; i < count; i++)
        tsr_hold_collection(&push->holdings, store, donors[i]->info.name);
    tsr_hold_latest(&push->holdings, store, tsr_snapshot_info(push->snap)->name);
    tsr_store_close(store);
}

/* Sets result.changed unless the destination is equal already. */
static tsr_status survey(pusher *push, tsr_catalog *catalog, tsr_error *err) {
    tsr_status status = tsr_fetch_catalog(push->remote, catalog, err);
    TSR_TRY(status == TSR_ERR_NOT_FOUND ? TSR_OK : status);
    const tsr_shipped *current = tsr_catalog_find(catalog, push->options.to);
    if (!current)
        push->novelty = catalog->count > 0 ? TSR_NEW_DESTINATION : TSR_NEW_REMOTE;
    if (current && current->contents == push->cargo.checksum && !push->options.resend) {
        push->result.generation = current->info.generation;
        if ((status = tsr_fetch_shipped(push->remote, current, &push->inventory, err)) != TSR_ERR_CORRUPT)
            return status;
    }
    push->result.changed = true;
    hold_likely_bases(push, catalog);
    return TSR_OK;
}

static tsr_status publish(pusher *push, tsr_error *err) {
    tsr_catalog catalog = {0};
    tsr_status status = survey(push, &catalog, err);
    tsr_catalog_free(&catalog);
    if (status != TSR_OK || !push->result.changed)
        return status;
    unsigned restarts = 0;
    do
        status = run_round(push, push->options.resend ? TSR_PUSH_EVERYTHING : TSR_PUSH_CHANGES, err);
    while (status == TSR_ERR_CONFLICT && restarts++ < TSR_MAX_RESTARTS);
    return status;
}

static tsr_status push_all(void *context, tsr_error *err) {
    pusher *push = context;
    TSR_TRY(tsr_cargo_list(&push->cargo, push->snap, err));
    tsr_bases_open(&push->bases, push->snap, tsr_remote_url(push->remote), push->options.to, push->cargo.checksum);
    if (!push->options.keep_no_base)
        tsr_bases_keep(&push->bases, push->snap);
    tsr_status status = publish(push, err);
    tsr_holdings_close(&push->holdings);
    if (status != TSR_OK) {
        tsr_bases_take_back(&push->bases);
        return status;
    }
    tsr_bases_supersede(&push->bases, push->novelty);
    if (tsr_inventory_needs_anchors(&push->inventory))
        run_round(push, TSR_PUSH_ANCHORS, err); /* The push stands even if this fails, and the next one tries again. */
    return TSR_OK;
}

tsr_status tsr_push(tsr_snapshot *snap, tsr_remote *remote, const tsr_push_options *options,
                    tsr_transfer_result *result, tsr_error *err) {
    TSR_NEED(snap && remote, err);
    TSR_TRY(TSR_CHECK_SIZED(tsr_transfer_result, result, err));
    const tsr_collection_info *info = tsr_snapshot_info(snap);
    pusher push = {.remote = remote, .snap = snap};
    TSR_TRY(TSR_READ_SIZED(tsr_push_options, &push.options, options, err));
    TSR_TRY(tsr_choose_collection(&push.options.to, info->name, err));
    TSR_TRY(tsr_check_writable(remote, err));
    uint64_t moved_before = atomic_load(&remote->moved);
    tsr_status status = tsr_remote_run(remote, &push.options.progress, push_all, &push, err);
    push.result.transferred_bytes = atomic_load(&remote->moved) - moved_before;
    push.result.logical_bytes = info->logical_bytes;
    push.result.tensors = info->tensors;
    push.result.changed &= status == TSR_OK;
    tsr_write_sized(result, &push.result, sizeof push.result);
    tsr_inventory_free(&push.inventory);
    tsr_cargo_free(&push.cargo);
    return status;
}
