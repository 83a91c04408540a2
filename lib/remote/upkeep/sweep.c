#include "remote/upkeep/sweep.h"

#include "remote/queue.h"

enum { LEASE_LASTS_S = 24 * 60 * 60, NAME_BYTES = 2 * sizeof(uint64_t) };

static tsr_bytes name_of(const tsr_object *object) {
    return tsr_bytes_of(object, NAME_BYTES);
}

/* What a killed upload left has more after its object's key. Any other key is not ours to touch. */
static bool parse_key(const char *key, tsr_object *out, bool *finished) {
    size_t size = sizeof(tsr_object_key) - 1;
    if (strlen(key) < size || strchr(key + size, '/'))
        return false;
    char checksum[17] = {0};
    memcpy(checksum, key + size - 16, 16);
    *out = (tsr_object){.folder = strtoull(key + strlen(TSR_OBJECTS_FOLDER), NULL, 16),
                        .checksum = strtoull(checksum, NULL, 16)};
    *finished = key[size] == '\0';
    return strncmp(key, tsr_key_of_object(out).text, size) == 0;
}

static tsr_status note_finished(void *objects, const char *key, uint64_t size, tsr_error *err) {
    tsr_object object;
    bool finished;
    return parse_key(key, &object, &finished) && finished
               ? tsr_table_set(objects, name_of(&object), TSR_BYTES_OF(size), err)
               : TSR_OK;
}

tsr_status tsr_list_objects(tsr_remote *remote, tsr_table *out, tsr_error *err) {
    return tsr_transport_list(remote->transport, TSR_OBJECTS_FOLDER, note_finished, out, err);
}

bool tsr_is_listed(const tsr_table *objects, const tsr_object *object) {
    uint64_t size;
    return tsr_table_read(objects, name_of(object), &size, sizeof size) && size == object->size;
}

typedef struct {
    tsr_remote *remote;
    const tsr_gc_options *options;
    const tsr_table *dropped;
    tsr_gc_result *result;
    tsr_table keys; /* To sizes. */
    tsr_catalog catalog;
    tsr_table needed, leased; /* Names of objects: for collections, and for the donors of leases. */
    tsr_inventory inventory;
    tsr_queue queue;
    const char *doomed[TSR_MAX_SLOTS];
} sweeper;

static tsr_status note_key(void *keys, const char *key, uint64_t size, tsr_error *err) {
    return tsr_table_set(keys, tsr_string_bytes(key), TSR_BYTES_OF(size), err);
}

static tsr_status end_leases(void *context, tsr_catalog *catalog, bool *changed, tsr_error *err) {
    (void)err;
    const sweeper *self = context;
    for (size_t i = catalog->lease_count; i-- > 0;) {
        if (self->options->thorough || catalog->leases[i].renewed + LEASE_LASTS_S < (uint64_t)time(NULL)) {
            tsr_catalog_end_lease(catalog, &catalog->leases[i]);
            *changed = true;
        }
    }
    return TSR_OK;
}

static tsr_status mark_objects(sweeper *self, const tsr_object *inventory, tsr_table *marks, tsr_error *err) {
    TSR_TRY(tsr_table_set(marks, name_of(inventory), TSR_NO_BYTES, err));
    for (size_t i = 0; i < self->inventory.object_count; i++)
        TSR_TRY(tsr_table_set(marks, name_of(&self->inventory.objects[i]), TSR_NO_BYTES, err));
    return TSR_OK;
}

static tsr_status mark_donor(sweeper *self, const tsr_object *donor, tsr_error *err) {
    if (tsr_table_get(&self->needed, name_of(donor), NULL) || tsr_table_get(&self->leased, name_of(donor), NULL))
        return TSR_OK;
    tsr_status status = tsr_fetch_inventory(self->remote, donor, &self->inventory, err);
    if (status == TSR_ERR_CORRUPT)
        return TSR_FAIL(err, status,
                        "what an unfinished push to %s builds on is damaged: %s; a thorough gc ends that push",
                        tsr_remote_url(self->remote), err->message);
    return status == TSR_OK ? mark_objects(self, donor, &self->leased, err) : status;
}

static tsr_status mark_all(sweeper *self, tsr_error *err) {
    const tsr_catalog *catalog = &self->catalog;
    bool dry_run = self->options->dry_run, ended = false;
    if (dry_run)
        end_leases(self, &self->catalog, &ended, err);
    for (size_t i = 0; i < catalog->count; i++) {
        const tsr_shipped *collection = &catalog->collections[i];
        if (dry_run && tsr_table_get(self->dropped, tsr_string_bytes(collection->info.name), NULL))
            continue;
        TSR_TRY(tsr_fetch_shipped(self->remote, collection, &self->inventory, err));
        TSR_TRY(mark_objects(self, &collection->inventory, &self->needed, err));
    }
    for (size_t i = 0; i < catalog->lease_count; i++)
        for (size_t donor = 0; donor < catalog->leases[i].donor_count; donor++)
            TSR_TRY(mark_donor(self, &catalog->leases[i].donors[donor], err));
    return TSR_OK;
}

/* An inventory may be missing because another collector has seen a later catalog. */
static tsr_status mark_latest(sweeper *self, tsr_error *err) {
    TSR_TRY(tsr_fetch_catalog(self->remote, &self->catalog, err));
    for (unsigned restarts = 0;; restarts++) {
        uint64_t revision = self->catalog.revision;
        tsr_status status = mark_all(self, err);
        if (status != TSR_ERR_CORRUPT || restarts == TSR_MAX_RESTARTS ||
            tsr_fetch_catalog(self->remote, &self->catalog, NULL) != TSR_OK || self->catalog.revision == revision)
            return status;
    }
}

static tsr_status remove_object(void *context, size_t slot, tsr_error *err) {
    const sweeper *self = context;
    return tsr_transport_remove(self->remote->transport, self->doomed[slot], err);
}

static tsr_status settle(sweeper *self, tsr_pair listed, tsr_error *err) {
    const char *key = (const char *)listed.key.data;
    tsr_object object;
    bool finished;
    if (!parse_key(key, &object, &finished) || (finished && tsr_table_get(&self->needed, name_of(&object), NULL)))
        return TSR_OK;
    if (tsr_catalog_lease(&self->catalog, object.folder) ||
        (finished && tsr_table_get(&self->leased, name_of(&object), NULL))) {
        self->result->deferred_bytes += tsr_load_word(listed.value.data);
        return TSR_OK;
    }
    self->result->freed_bytes += tsr_load_word(listed.value.data);
    if (self->options->dry_run)
        return TSR_OK;
    TSR_TRY(tsr_check_stop(self->remote, err));
    if (tsr_queue_is_full(&self->queue))
        TSR_TRY(tsr_queue_collect(&self->queue, NULL, err));
    self->doomed[tsr_queue_next_slot(&self->queue)] = key;
    return tsr_queue_submit(&self->queue, err);
}

static tsr_status sweep(sweeper *self, tsr_error *err) {
    if (!self->options->dry_run)
        TSR_TRY(tsr_update_catalog(self->remote, false, end_leases, self, err));
    TSR_TRY(tsr_transport_list(self->remote->transport, TSR_OBJECTS_FOLDER, note_key, &self->keys, err));
    TSR_TRY(mark_latest(self, err));
    for (size_t i = 0; i < self->keys.count; i++)
        TSR_TRY(settle(self, tsr_table_at(&self->keys, i), err));
    while (!tsr_queue_is_empty(&self->queue))
        TSR_TRY(tsr_queue_collect(&self->queue, NULL, err));
    return TSR_OK;
}

tsr_status tsr_sweep_remote(tsr_remote *remote, const tsr_gc_options *options, const tsr_table *dropped,
                            tsr_gc_result *result, tsr_error *err) {
    sweeper self = {.remote = remote, .options = options, .dropped = dropped, .result = result};
    tsr_queue_open(&self.queue, remote->connections, remote->connections, remove_object, &self);
    tsr_status status = sweep(&self, err);
    tsr_queue_close(&self.queue);
    tsr_inventory_free(&self.inventory);
    tsr_catalog_free(&self.catalog);
    tsr_table_clear(&self.keys);
    tsr_table_clear(&self.needed);
    tsr_table_clear(&self.leased);
    return status;
}
