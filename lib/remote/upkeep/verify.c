/* Verifying a remote: all that any pull could download. */
#include "base/findings.h"
#include "remote/records.h"
#include "remote/upkeep/part_check.h"

typedef struct {
    tsr_remote *remote;
    const char *collection; /* Or NULL for all. */
    tsr_spool_folder folder;
    tsr_catalog catalog;
    tsr_deferred_findings findings;
    tsr_error first_damage;
} verifier;

typedef struct {
    verifier *owner;
    const tsr_shipped *shipped;
    tsr_inventory inventory;
    tsr_routes routes;
    tsr_spool *spool;
    tsr_assembler *assembler;
    uint8_t *piece;
    tsr_table damage; /* The id of each damaged part, to a message. */
} collection_check;

static void report(verifier *self, const char *collection, const char *tensor, const tsr_error *damage) {
    if (self->first_damage.status == TSR_OK)
        self->first_damage = *damage;
    tsr_notify(&self->findings.observer,
               (tsr_finding){.kind = TSR_FINDING_DAMAGED, .collection = collection, .tensor = tensor}, "%s",
               damage->message);
}

static tsr_status want_early_deltas(collection_check *check, tsr_error *err) {
    for (size_t i = 0; i < check->routes.count; i++) {
        const tsr_history *history = check->routes.items[i].history;
        for (const tsr_segment_history *it = history->segments;
             it < history->segments + tsr_count_segments(history->size); it++)
            TSR_TRY(tsr_spool_want(check->spool, it->deltas, it->delta_count - it->age, err));
    }
    return TSR_OK;
}

/* What they start from is gone, so only their checksums can be checked. */
static tsr_status check_early_deltas(collection_check *check, const tsr_history *history, tsr_error *err) {
    for (const tsr_segment_history *it = history->segments; it < history->segments + tsr_count_segments(history->size);
         it++)
        for (size_t i = 0; i < it->delta_count - it->age; i++)
            TSR_TRY(tsr_spool_read(check->spool, &it->deltas[i], check->piece, err));
    return TSR_OK;
}

static tsr_status check_parts(collection_check *check, tsr_error *err) {
    tsr_remote *remote = check->owner->remote;
    TSR_TRY(tsr_routes_list(&check->routes, check->inventory.contents, &check->inventory, err));
    TSR_TRY(tsr_spool_new(remote, &check->owner->folder, &check->inventory, &check->spool, err));
    TSR_TRY(want_early_deltas(check, err));
    TSR_TRY(tsr_assembler_start(check->spool, &check->routes, &check->assembler, err));
    if (!(check->piece = malloc(TSR_MAX_PIECE)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < check->routes.count; i++) {
        const tsr_part_route *route = &check->routes.items[i];
        tsr_status status = tsr_check_next_part(remote, check->assembler, &route->part, NULL, err);
        if (status == TSR_OK)
            status = check_early_deltas(check, route->history, err);
        if (status != TSR_ERR_CORRUPT) {
            TSR_TRY(status);
            continue;
        }
        tsr_part_id id = tsr_id_of(&route->part);
        TSR_TRY(tsr_table_set(&check->damage, TSR_BYTES_OF(id), tsr_string_bytes(err->message), err));
        tsr_assembler_skip_to(check->assembler, i + 1);
    }
    return TSR_OK;
}

static tsr_status report_entry(void *context, const tsr_entry *entry, tsr_error *err) {
    collection_check *check = context;
    const char *collection = check->shipped->info.name;
    tsr_view *header;
    tsr_status status = tsr_entry_header(entry, &header, err);
    tsr_view_release(header);
    for (uint32_t i = 0; status == TSR_OK && i < entry->part_count; i++) {
        tsr_part_id id = tsr_id_of(&entry->parts[i]);
        tsr_bytes message;
        if (tsr_table_get(&check->damage, TSR_BYTES_OF(id), &message))
            status = TSR_FAIL(err, TSR_ERR_CORRUPT, "%.*s", (int)message.size, (const char *)message.data);
    }
    if (tsr_blame_shipped(check->owner->remote, collection, entry->name, status, err) != TSR_ERR_CORRUPT)
        return status;
    report(check->owner, collection, entry->name, err);
    return TSR_OK;
}

/* Reports nothing if the collection turns out to have been overtaken. */
static tsr_status check_and_report(collection_check *check, bool *overtaken, tsr_error *err) {
    tsr_remote *remote = check->owner->remote;
    tsr_status status = tsr_fetch_shipped(remote, check->shipped, &check->inventory, err);
    if (status == TSR_OK)
        status = check_parts(check, err);
    if (status != TSR_OK && status != TSR_ERR_CORRUPT)
        return status;
    *overtaken = (status != TSR_OK || check->damage.count > 0) && tsr_is_overtaken(remote, check->shipped);
    if (!*overtaken && status != TSR_OK)
        report(check->owner, check->shipped->info.name, NULL, err);
    return *overtaken || status != TSR_OK ? TSR_OK
                                          : tsr_contents_walk(check->inventory.contents, report_entry, check, err);
}

static tsr_status verify_version(verifier *self, const tsr_shipped *shipped, bool *overtaken, tsr_error *err) {
    collection_check check = {.owner = self, .shipped = shipped};
    tsr_status status = check_and_report(&check, overtaken, err);
    tsr_assembler_free(check.assembler);
    tsr_spool_free(check.spool);
    tsr_routes_free(&check.routes);
    tsr_inventory_free(&check.inventory);
    tsr_table_clear(&check.damage);
    free(check.piece);
    return status;
}

/* One that is replaced meanwhile is verified anew, and one that is dropped is passed over, unless it was named. */
static tsr_status verify_latest(verifier *self, const tsr_shipped *shipped, tsr_catalog *later, tsr_error *err) {
    const char *name = shipped->info.name;
    for (unsigned restarts = 0; shipped && restarts <= TSR_MAX_RESTARTS; restarts++) {
        bool overtaken = false;
        TSR_TRY(verify_version(self, shipped, &overtaken, err));
        if (!overtaken)
            return TSR_OK;
        TSR_TRY(tsr_fetch_catalog(self->remote, later, err));
        tsr_status found = tsr_find_shipped(self->remote, later, name, &shipped, err);
        TSR_TRY(self->collection ? found : TSR_OK);
    }
    return shipped ? tsr_outrun(self->remote, name, err) : TSR_OK;
}

static tsr_status verify_all(void *context, tsr_error *err) {
    verifier *self = context;
    TSR_TRY(tsr_fetch_catalog(self->remote, &self->catalog, err));
    const tsr_shipped *chosen = self->catalog.collections;
    size_t count = self->collection ? 1 : self->catalog.count;
    if (self->collection)
        TSR_TRY(tsr_find_shipped(self->remote, &self->catalog, self->collection, &chosen, err));
    for (size_t i = 0; i < count; i++)
        atomic_fetch_add(&self->remote->total, chosen[i].info.logical_bytes);
    TSR_TRY(tsr_spool_folder_open_temporary(&self->folder, err));
    for (size_t i = 0; i < count; i++) {
        tsr_catalog later = {0};
        tsr_status status = verify_latest(self, &chosen[i], &later, err);
        tsr_catalog_free(&later);
        TSR_TRY(status);
    }
    atomic_store(&self->remote->done, atomic_load(&self->remote->total));
    return self->first_damage.status == TSR_OK ? TSR_OK : tsr_pass(err, &self->first_damage);
}

tsr_status tsr_remote_verify(tsr_remote *remote, const char *collection, const tsr_observer *observer, tsr_error *err) {
    TSR_NEED(remote, err);
    tsr_observer chosen;
    TSR_TRY(TSR_READ_SIZED(tsr_observer, &chosen, observer, err));
    verifier self = {.remote = remote, .collection = collection};
    tsr_defer_findings(&self.findings);
    tsr_error failure;
    tsr_status status = tsr_remote_run(remote, &chosen.progress, verify_all, &self, &failure);
    if (status == TSR_ERR_CORRUPT && self.first_damage.status == TSR_OK)
        report(&self, NULL, NULL, &failure); /* The catalog. */
    tsr_spool_folder_close(&self.folder, false);
    tsr_catalog_free(&self.catalog);
    tsr_status delivered = tsr_deliver_findings(&self.findings, &chosen, err);
    return status == TSR_OK ? delivered : tsr_pass(err, &failure);
}
