#include "remote/records.h"

#include "base/hash.h"
#include "os/random.h"

enum { MAX_RACES = 200, LONGEST_PAUSE_MS = 500 };

static tsr_status refuse_pack(const tsr_remote *remote, tsr_error *err) {
    if (!tsr_remote_is_pack(remote))
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s is named as a pack, whose URL can only be pulled",
                    tsr_remote_url(remote));
}

static tsr_status fetch_catalog_once(tsr_remote *remote, tsr_catalog *out, tsr_object_tag *tag, tsr_error *err) {
    tsr_encoder bytes = {0};
    tsr_catalog_free(out);
    tsr_status status = tsr_transport_get(remote->transport, TSR_CATALOG_KEY, TSR_MAX_CATALOG, &bytes, tag, err);
    if (status == TSR_OK)
        status = tsr_catalog_decode(tsr_encoded(&bytes), tsr_remote_url(remote), out, err);
    else if (status == TSR_ERR_LIMIT)
        status = TSR_FAIL(err, TSR_ERR_CORRUPT, "the catalog of %s is longer than any can be", tsr_remote_url(remote));
    else if (status == TSR_ERR_NOT_FOUND && err->system_error != ENXIO)
        tsr_fail(err, status, "nothing has been pushed to %s: %s", tsr_remote_url(remote), err->message);
    free(bytes.data);
    return status;
}

/* What arrives damaged may have been damaged on the way. */
static tsr_status fetch_catalog(tsr_remote *remote, tsr_catalog *out, tsr_object_tag *tag, tsr_error *err) {
    TSR_TRY(refuse_pack(remote, err));
    tsr_error failure;
    tsr_status status = fetch_catalog_once(remote, out, tag, &failure);
    for (uint32_t tries = 1; status == TSR_ERR_CORRUPT && tries < remote->attempts; tries++)
        status = fetch_catalog_once(remote, out, tag, &failure);
    return status == TSR_OK ? TSR_OK : tsr_pass(err, &failure);
}

tsr_status tsr_fetch_catalog(tsr_remote *remote, tsr_catalog *out, tsr_error *err) {
    return fetch_catalog(remote, out, NULL, err);
}

tsr_status tsr_find_shipped(const tsr_remote *remote, const tsr_catalog *catalog, const char *collection,
                            const tsr_shipped **out, tsr_error *err) {
    if ((*out = tsr_catalog_find(catalog, collection)))
        return TSR_OK;
    if (catalog->count == 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no collection '%s' in %s, which has none", collection,
                        tsr_remote_url(remote));
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no collection '%s' in %s, whose newest is '%s'", collection,
                    tsr_remote_url(remote), catalog->collections[catalog->count - 1].info.name);
}

tsr_status tsr_fetch_inventory(tsr_remote *remote, const tsr_object *object, tsr_inventory *out, tsr_error *err) {
    tsr_object_key key = tsr_key_of_object(object);
    for (uint32_t tries = 0; tries < remote->attempts; tries++) {
        tsr_inventory_free(out);
        tsr_status status = tsr_transport_get(remote->transport, key.text, object->size, &out->encoded, NULL, err);
        if (status == TSR_ERR_NOT_FOUND)
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "its inventory, %s, is missing", key.text);
        if (status != TSR_OK && status != TSR_ERR_LIMIT)
            return status;
        if (status == TSR_OK && tsr_hash(out->encoded.data, out->encoded.size) == object->checksum)
            return tsr_inventory_decode(out, err);
    }
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "its inventory, %s, fails its checksum", key.text);
}

tsr_status tsr_fetch_shipped(tsr_remote *remote, const tsr_shipped *collection, tsr_inventory *out, tsr_error *err) {
    tsr_status status = tsr_fetch_inventory(remote, &collection->inventory, out, err);
    if (status == TSR_OK && tsr_hash(out->contents.data, out->contents.size) != collection->contents)
        status = TSR_FAIL(err, TSR_ERR_CORRUPT, "its inventory lists other contents than the catalog");
    if (err && (status == TSR_ERR_CORRUPT || status == TSR_ERR_UNSUPPORTED))
        tsr_fail(err, status, "collection '%s' of %s %s: %s", collection->info.name, tsr_remote_url(remote),
                 status == TSR_ERR_CORRUPT ? "is damaged" : "cannot be read", err->message);
    return status;
}

tsr_status tsr_blame_shipped(const tsr_remote *remote, const char *collection, const char *name, tsr_status status,
                             tsr_error *err) {
    if (status != TSR_ERR_CORRUPT || !err)
        return status;
    const char *url = tsr_remote_url(remote);
    if (!name)
        return TSR_FAIL(err, status, "the metadata of collection '%s' of %s is damaged: %s", collection, url,
                        err->message);
    return TSR_FAIL(err, status, "tensor '%s' of collection '%s' of %s is damaged: %s", name, collection, url,
                    err->message);
}

bool tsr_is_overtaken(tsr_remote *remote, const tsr_shipped *collection) {
    tsr_catalog now = {0};
    bool overtaken = false;
    if (tsr_fetch_catalog(remote, &now, NULL) == TSR_OK) {
        const tsr_shipped *current = tsr_catalog_find(&now, collection->info.name);
        overtaken = !current || memcmp(&current->inventory, &collection->inventory, sizeof(tsr_object)) != 0;
    }
    tsr_catalog_free(&now);
    return overtaken;
}

tsr_status tsr_outrun(const tsr_remote *remote, const char *collection, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CONFLICT, "collection '%s' of %s is replaced and collected faster than it can be read",
                    collection, tsr_remote_url(remote));
}

tsr_status tsr_check_writable(const tsr_remote *remote, tsr_error *err) {
    if (tsr_transport_is_writable(remote->transport))
        return refuse_pack(remote, err);
    return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                    "%s is a web server, which can only be read: use the s3:// or file:// URL of what it serves",
                    tsr_remote_url(remote));
}

typedef struct {
    tsr_remote *remote;
    bool create;
    tsr_catalog_edit edit;
    void *context;
    tsr_catalog catalog;
    tsr_object_tag tag;
    bool changed;
} catalog_update;

static tsr_status fetch_for_update(catalog_update *update, tsr_error *err) {
    tsr_status status = fetch_catalog(update->remote, &update->catalog, &update->tag, err);
    if (status == TSR_OK && update->catalog.write_features != 0)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "only a later tsrdb can change the remote at %s",
                        tsr_remote_url(update->remote));
    return status == TSR_ERR_NOT_FOUND && update->create ? TSR_OK : status;
}

static tsr_status apply_edit(catalog_update *update, tsr_error *err) {
    update->changed = false;
    return update->edit(update->context, &update->catalog, &update->changed, err);
}

static tsr_status replace(catalog_update *update, tsr_error *err) {
    tsr_encoder bytes = {0};
    update->catalog.revision++;
    tsr_status status = tsr_catalog_encode(&update->catalog, &bytes, err);
    if (status == TSR_OK)
        status =
            tsr_transport_replace(update->remote->transport, TSR_CATALOG_KEY, tsr_encoded(&bytes), &update->tag, err);
    free(bytes.data);
    return status;
}

static void pause_after_race(unsigned races) {
    uint64_t chance = 0;
    tsr_random_id(&chance, NULL);
    tsr_sleep_ms((int64_t)(chance % tsr_min(1 + 10 * races, LONGEST_PAUSE_MS)));
}

static tsr_status keep_trying(catalog_update *update, tsr_error *err) {
    TSR_TRY(fetch_for_update(update, err));
    TSR_TRY(apply_edit(update, err));
    TSR_TRY(update->changed ? tsr_check_stop(update->remote, err) : TSR_OK);
    for (unsigned races = 0; update->changed; races++) {
        tsr_error failure;
        tsr_status status = replace(update, &failure);
        if (status != TSR_ERR_CONFLICT && status != TSR_ERR_UNREACHABLE && status != TSR_ERR_CANCELLED)
            return status == TSR_OK ? TSR_OK : tsr_pass(err, &failure);
        pause_after_race(races);
        if (fetch_for_update(update, err) != TSR_OK)
            return TSR_FAIL(err, TSR_ERR_OUTCOME_UNKNOWN, "%s may or may not have been changed: %s",
                            tsr_remote_url(update->remote), err->message);
        TSR_TRY(apply_edit(update, err));
        if (update->changed && (status != TSR_ERR_CONFLICT || races == MAX_RACES))
            return tsr_pass(err, &failure);
    }
    return TSR_OK;
}

tsr_status tsr_update_catalog(tsr_remote *remote, bool create, tsr_catalog_edit edit, void *context, tsr_error *err) {
    catalog_update update = {.remote = remote, .create = create, .edit = edit, .context = context};
    tsr_error failure;
    tsr_status status = keep_trying(&update, &failure);
    tsr_catalog_free(&update.catalog);
    return status == TSR_OK ? TSR_OK : tsr_pass(err, &failure);
}
