#include "store/upkeep/head_recovery.h"

#include "base/findings.h"
#include "os/random.h"
#include "store/io/debris.h"
#include "store/io/index.h"
#include "store/io/lock.h"
#include "store/upkeep/set_aside.h"
#include "store/upkeep/strays.h"

typedef struct {
    tsr_store *store;
    tsr_head head;
    tsr_table newest; /* A collection's name to the generation of its newest index, then that index's manifest. */
    tsr_table strays;
    bool has_replica;
} reconstruction;

static tsr_status consider(reconstruction *work, const tsr_index_origin *origin, const tsr_manifest *manifest,
                           tsr_error *err) {
    tsr_add_features(&work->head.features, origin->features);
    if (origin->generation >= work->head.generation) {
        work->head.generation = origin->generation;
        work->head.store_id = origin->store_id;
    }
    uint64_t known = 0;
    if (tsr_table_read(&work->newest, tsr_string_bytes(manifest->name), &known, sizeof known) &&
        known >= origin->generation)
        return TSR_OK;
    tsr_encoder value = {0};
    tsr_put_word(&value, origin->generation);
    tsr_manifest_encode(&value, manifest);
    tsr_status status = tsr_encoder_status(&value, err);
    if (status == TSR_OK)
        status = tsr_table_set(&work->newest, tsr_string_bytes(manifest->name), tsr_encoded(&value), err);
    free(value.data);
    return status;
}

static tsr_status read_index(void *context, const char *name, tsr_error *err) {
    reconstruction *work = context;
    uint64_t id;
    tsr_file_kind kind;
    if (!tsr_parse_file_name(name, &id, &kind) || kind != TSR_INDEX_FILE)
        return TSR_OK;
    tsr_index_origin origin;
    tsr_manifest manifest;
    tsr_status status = tsr_index_identify(work->store->path, id, &origin, &manifest, err);
    if (status == TSR_OK)
        status = consider(work, &origin, &manifest, err);
    tsr_manifest_free(&manifest);
    return status == TSR_ERR_CORRUPT ? TSR_OK : status;
}

/* A HEAD that was rebuilt, or names files that are not here, may be the wrong one. Then the files that it does not
 * reach may be the ones that matter, and must survive the next sweep. */
static tsr_status set_aside_unreached(reconstruction *work, bool rebuilt, const tsr_observer *observer,
                                      tsr_error *err) {
    tsr_table unreached = {0};
    tsr_status status = tsr_list_debris(work->store, &work->head, NULL, &unreached, NULL, err);
    bool doubtful = rebuilt || status == TSR_ERR_CORRUPT;
    if (status == TSR_ERR_CORRUPT)
        status = TSR_OK; /* Missing files are dealt with next. */
    for (size_t i = 0; status == TSR_OK && doubtful && i < unreached.count; i++)
        status = tsr_set_aside(work->store, (const char *)tsr_table_at(&unreached, i).key.data, observer, err);
    tsr_table_clear(&unreached);
    return status;
}

static tsr_status rebuild(reconstruction *work, const tsr_observer *observer, tsr_error *err) {
    tsr_head *head = &work->head;
    TSR_TRY(tsr_random_id(&head->store_id, err));
    TSR_TRY(tsr_list_directory(work->store->path, read_index, work, err));
    TSR_TRY(tsr_head_check_writable(head, work->store->path, err));
    if (!(head->listings = malloc((work->newest.count + 1) * sizeof *head->listings)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < work->newest.count; i++) {
        tsr_bytes value = tsr_table_at(&work->newest, i).value;
        tsr_listing_of(tsr_bytes_of(value.data + sizeof(uint64_t), value.size - sizeof(uint64_t)),
                       &head->listings[head->count++]);
    }
    head->generation++;
    TSR_TRY(set_aside_unreached(work, true, observer, err));
    TSR_TRY(tsr_head_publish(work->store->path, head, err));
    tsr_notify(observer, (tsr_finding){.kind = TSR_FINDING_RECOVERED, .file = TSR_HEAD_FILE},
               "rebuilt HEAD from the indexes, with %zu collections; it may not be the state that was last committed",
               head->count);
    for (size_t i = 0; i < head->count; i++) {
        tsr_name name = tsr_name_of(head->listings[i].name);
        tsr_notify(observer, (tsr_finding){.kind = TSR_FINDING_RECOVERED, .collection = name.text},
                   "recovered collection '%s' at generation %" PRIu64 ", which may not be its latest", name.text,
                   head->listings[i].generation);
    }
    return TSR_OK;
}

static tsr_status recover(reconstruction *work, const tsr_observer *observer, tsr_error *err) {
    const char *directory = work->store->path;
    tsr_error fault;
    tsr_status status = tsr_head_check_copies(directory, &fault);
    bool damaged = status == TSR_ERR_CORRUPT;
    if (damaged) {
        tsr_notify(observer, (tsr_finding){.kind = TSR_FINDING_DAMAGED, .file = TSR_HEAD_FILE}, "%s", fault.message);
        TSR_TRY(tsr_set_aside(work->store, TSR_HEAD_FILE, observer, err));
    } else if (status != TSR_OK) {
        return tsr_pass(err, &fault);
    }
    status = tsr_head_read(directory, &work->head, err);
    if (status != TSR_OK)
        return status == TSR_ERR_CORRUPT ? rebuild(work, observer, err) : status;
    TSR_TRY(tsr_head_check_writable(&work->head, directory, err));
    TSR_TRY(tsr_adopt_strays(work->store, &work->head, work->has_replica, &work->strays, observer, err));
    bool outdated = work->strays.count > 0;
    if (outdated && !damaged)
        TSR_TRY(tsr_set_aside(work->store, TSR_HEAD_FILE, observer, err));
    TSR_TRY(set_aside_unreached(work, outdated, observer, err));
    if (damaged || outdated)
        TSR_TRY(tsr_head_publish(directory, &work->head, err));
    if (!damaged)
        return TSR_OK;
    tsr_notify(observer, (tsr_finding){.kind = TSR_FINDING_HEALED, .file = TSR_HEAD_FILE},
               "healed HEAD from its other copy");
    return TSR_OK;
}

tsr_status tsr_recover_head(tsr_store *store, bool has_replica, const tsr_observer *observer, tsr_error *err) {
    tsr_lock lock;
    TSR_TRY(tsr_lock_join(&lock, store->path, false, &observer->progress, err));
    reconstruction work = {.store = store, .has_replica = has_replica};
    tsr_deferred_findings findings = {0};
    tsr_status status = tsr_lock_publish(&lock, &observer->progress, err);
    if (status == TSR_OK)
        status = recover(&work, tsr_defer_findings(&findings), err);
    tsr_lock_release(&lock);
    tsr_status delivered = tsr_deliver_findings(&findings, observer, status == TSR_OK ? err : NULL);
    tsr_head_free(&work.head);
    tsr_table_clear(&work.newest);
    tsr_table_clear(&work.strays);
    return status == TSR_OK ? delivered : status;
}
