#include "store/io/debris.h"

#include <unistd.h>

typedef struct {
    tsr_table used; /* Keyed by id and kind. */
    size_t used_found;
    tsr_table *debris, *holds;
} inventory;

static tsr_status mark_used(tsr_table *used, uint64_t id, tsr_file_kind kind, tsr_error *err) {
    const uint64_t key[] = {id, kind};
    return tsr_table_set(used, TSR_BYTES_OF(key), TSR_NO_BYTES, err);
}

static tsr_status mark_collection(tsr_table *used, const tsr_listing *listing, tsr_error *err) {
    tsr_manifest manifest;
    tsr_status status = tsr_manifest_decode(listing->encoded, &manifest, err);
    for (size_t i = 0; status == TSR_OK && i < manifest.layer_count; i++)
        status = mark_used(used, manifest.layers[i].id, TSR_INDEX_FILE, err);
    for (size_t i = 0; status == TSR_OK && i < manifest.file_count; i++)
        status = mark_used(used, manifest.files[i].id, TSR_DATA_FILE, err);
    tsr_manifest_free(&manifest);
    return status;
}

static tsr_status sort_name(void *context, const char *name, tsr_error *err) {
    inventory *found = context;
    uint64_t id;
    tsr_file_kind kind;
    if (tsr_parse_file_name(name, &id, &kind)) {
        const uint64_t key[] = {id, kind};
        if (tsr_table_get(&found->used, TSR_BYTES_OF(key), NULL)) {
            found->used_found++;
            return TSR_OK;
        }
    } else if (found->holds && tsr_parse_hold_name(name, &id)) {
        return tsr_table_set(found->holds, tsr_string_bytes(name), TSR_BYTES_OF(id), err);
    } else if (strcmp(name, TSR_NEXT_HEAD_FILE) != 0) {
        return TSR_OK; /* Not ours to touch. */
    }
    return tsr_table_set(found->debris, tsr_string_bytes(name), TSR_NO_BYTES, err);
}

static tsr_status name_missing(const tsr_store *store, const inventory *found, tsr_error *err) {
    size_t missing = found->used.count - found->used_found;
    for (size_t i = 0; i < found->used.count; i++) {
        uint64_t key[2];
        tsr_path path;
        memcpy(key, tsr_table_at(&found->used, i).key.data, sizeof key);
        if (access(tsr_locate(&path, store->path, key[0], (tsr_file_kind)key[1]), F_OK) == 0)
            continue;
        if (missing == 1)
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is missing", path.text);
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is missing (and %zu more)", path.text, missing - 1);
    }
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s lacked %zu of the files that HEAD names", store->path, missing);
}

tsr_status tsr_list_debris(const tsr_store *store, const tsr_head *head, const tsr_table *ignored, tsr_table *debris,
                           tsr_table *holds, tsr_error *err) {
    inventory found = {.debris = debris, .holds = holds};
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < head->count; i++)
        if (!ignored || !tsr_table_get(ignored, head->listings[i].name, NULL))
            status = mark_collection(&found.used, &head->listings[i], err);
    if (status == TSR_OK)
        status = tsr_list_directory(store->path, sort_name, &found, err);
    if (status == TSR_OK && found.used_found < found.used.count)
        status = name_missing(store, &found, err);
    tsr_table_clear(&found.used);
    return status;
}
