#include "store/upkeep/strays.h"

#include <stdio.h>

#include "base/findings.h"
#include "os/file.h"
#include "store/io/debris.h"
#include "store/read/snapshot.h"

typedef struct {
    tsr_index_origin origin;
    tsr_manifest manifest;
} stray;

typedef struct {
    tsr_store *store;
    tsr_head *head;
    stray *strays;
    size_t count, capacity;
    tsr_table *adopted; /* A collection's name to its new manifest. */
    const tsr_observer *observer;
} search;

static tsr_status count_absent(const tsr_store *store, uint64_t id, tsr_file_kind kind, uint64_t size, size_t *absent,
                               tsr_error *err) {
    tsr_path path;
    uint64_t found;
    TSR_TRY(tsr_size_of_file(tsr_locate(&path, store->path, id, kind), &found, err));
    *absent += found != size;
    return TSR_OK;
}

static tsr_status has_all_files(const tsr_store *store, const tsr_manifest *manifest, bool *whole, tsr_error *err) {
    size_t absent = 0;
    for (const tsr_layer *layer = manifest->layers; layer < manifest->layers + manifest->layer_count; layer++)
        TSR_TRY(count_absent(store, layer->id, TSR_INDEX_FILE, layer->size, &absent, err));
    for (size_t i = 0; i < manifest->file_count; i++)
        TSR_TRY(count_absent(store, manifest->files[i].id, TSR_DATA_FILE, manifest->files[i].size, &absent, err));
    *whole = absent == 0;
    return TSR_OK;
}

/* A writer that lost power may have left a torn index under a sound trailer. */
static tsr_status check_index(const tsr_store *store, const tsr_layer *layer, tsr_error *err) {
    tsr_index *index;
    TSR_TRY(tsr_index_open(store->path, layer, &index, err));
    tsr_status status = tsr_index_verify(index, err);
    tsr_index_release(index);
    return status;
}

static tsr_status read_stray(search *work, const char *name, tsr_error *err) {
    uint64_t id;
    tsr_file_kind kind;
    if (!tsr_parse_file_name(name, &id, &kind) || kind != TSR_INDEX_FILE)
        return TSR_OK;
    TSR_TRY(tsr_reserve(&work->strays, &work->capacity, work->count + 1, sizeof *work->strays, err));
    stray *it = &work->strays[work->count];
    tsr_error failure;
    tsr_status status = tsr_index_identify(work->store->path, id, &it->origin, &it->manifest, &failure);
    if (status == TSR_OK)
        status = check_index(work->store, &it->manifest.layers[0], &failure);
    if (status == TSR_OK)
        work->count++;
    else
        tsr_manifest_free(&it->manifest);
    return status == TSR_OK || status == TSR_ERR_CORRUPT ? TSR_OK : tsr_pass(err, &failure);
}

static int newest_first(const void *left, const void *right) {
    uint64_t a = ((const stray *)left)->origin.generation, b = ((const stray *)right)->origin.generation;
    return (a < b) - (a > b);
}

static tsr_status find_strays(search *work, tsr_error *err) {
    tsr_table debris = {0};
    tsr_error failure;
    tsr_status status = tsr_list_debris(work->store, work->head, NULL, &debris, NULL, &failure);
    status = status == TSR_OK || status == TSR_ERR_CORRUPT ? TSR_OK : tsr_pass(err, &failure);
    for (size_t i = 0; status == TSR_OK && i < debris.count; i++)
        status = read_stray(work, (const char *)tsr_table_at(&debris, i).key.data, err);
    tsr_table_clear(&debris);
    if (work->count > 0)
        qsort(work->strays, work->count, sizeof *work->strays, newest_first);
    return status;
}

/* Whether HEAD lists collections, and not one of their indexes is here. */
static tsr_status is_foreign(const search *work, bool *foreign, tsr_error *err) {
    size_t absent = 0, layers = 0;
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && absent == layers && i < work->head->count; i++) {
        tsr_manifest manifest;
        status = tsr_manifest_decode(work->head->listings[i].encoded, &manifest, err);
        for (size_t depth = 0; status == TSR_OK && depth < manifest.layer_count; depth++, layers++)
            status = count_absent(work->store, manifest.layers[depth].id, TSR_INDEX_FILE, manifest.layers[depth].size,
                                  &absent, err);
        tsr_manifest_free(&manifest);
    }
    *foreign = layers > 0 && absent == layers && work->strays[0].origin.store_id != work->head->store_id;
    return status;
}

/* A writer that died may have left some indexes of its commit, and not others. Only the latest commit can be such. */
static uint64_t unfinished_generation(const search *work) {
    const tsr_index_origin *latest = NULL;
    uint64_t found = 0;
    for (const stray *it = work->strays; it < work->strays + work->count; it++) {
        if (it->origin.store_id != work->head->store_id)
            continue;
        latest = latest ? latest : &it->origin;
        found += it->origin.generation == latest->generation;
    }
    return latest && latest->siblings != 0 && latest->siblings != found ? latest->generation : 0;
}

static tsr_status verify_stray(search *work, tsr_bytes manifest, tsr_error *err) {
    tsr_snapshot *snap;
    TSR_TRY(tsr_snapshot_load(work->store, work->head, &(tsr_listing){.encoded = manifest}, (tsr_load_mode){0}, &snap,
                              err));
    tsr_status status = tsr_snapshot_verify(snap, NULL, err);
    tsr_snapshot_close(snap);
    return status;
}

/* Damage is otherwise left to the rest of the repair, but must not replace a collection that may have none. */
static tsr_status adopt(search *work, const tsr_manifest *manifest, bool only_if_sound, tsr_error *err) {
    tsr_encoder encoded = {0};
    tsr_error failure;
    tsr_manifest_encode(&encoded, manifest);
    tsr_status status = tsr_encoder_status(&encoded, &failure);
    if (status == TSR_OK && only_if_sound)
        status = verify_stray(work, tsr_encoded(&encoded), &failure);
    if (status == TSR_OK)
        status = tsr_table_set(work->adopted, tsr_string_bytes(manifest->name), tsr_encoded(&encoded), &failure);
    free(encoded.data);
    return status == TSR_OK || status == TSR_ERR_CORRUPT ? TSR_OK : tsr_pass(err, &failure);
}

static bool is_adopted(const search *work, const char *name) {
    return tsr_table_get(work->adopted, tsr_string_bytes(name), NULL);
}

typedef enum { UNLISTED, LACKS_FILES, HAS_FILES } listed_state;

static tsr_status state_in_head(const search *work, const char *name, listed_state *state, tsr_error *err) {
    const tsr_listing *listing = tsr_head_find(work->head, name);
    *state = UNLISTED;
    if (!listing)
        return TSR_OK;
    tsr_manifest manifest;
    bool whole = false;
    tsr_status status = tsr_manifest_decode(listing->encoded, &manifest, err);
    if (status == TSR_OK)
        status = has_all_files(work->store, &manifest, &whole, err);
    tsr_manifest_free(&manifest);
    *state = whole ? HAS_FILES : LACKS_FILES;
    return status;
}

static tsr_status consider_newer(search *work, const tsr_manifest *manifest, tsr_error *err) {
    listed_state state;
    TSR_TRY(state_in_head(work, manifest->name, &state, err));
    TSR_TRY(adopt(work, manifest, state == HAS_FILES, err));
    if (is_adopted(work, manifest->name))
        tsr_notify(work->observer, (tsr_finding){.kind = TSR_FINDING_RECOVERED, .collection = manifest->name},
                   "recovered collection '%s' at generation %" PRIu64 ", from a commit that HEAD did not know",
                   manifest->name, manifest->generation);
    return TSR_OK;
}

static tsr_status consider_older(search *work, const tsr_manifest *manifest, tsr_error *err) {
    listed_state state;
    tsr_manifest renamed = *manifest;
    TSR_TRY(state_in_head(work, manifest->name, &state, err));
    if (state != LACKS_FILES ||
        snprintf(renamed.name, sizeof renamed.name, "%s.earlier", manifest->name) > TSR_MAX_NAME ||
        is_adopted(work, renamed.name) || tsr_head_find(work->head, renamed.name))
        return TSR_OK;
    TSR_TRY(adopt(work, &renamed, false, err));
    if (is_adopted(work, renamed.name))
        tsr_notify(work->observer, (tsr_finding){.kind = TSR_FINDING_RECOVERED, .collection = renamed.name},
                   "collection '%s' lacks files; its generation %" PRIu64 " has them all, and is now collection '%s'",
                   manifest->name, manifest->generation, renamed.name);
    return TSR_OK;
}

static tsr_status choose(search *work, bool keep_identity, tsr_error *err) {
    tsr_head *head = work->head;
    bool foreign = false;
    if (!keep_identity)
        TSR_TRY(is_foreign(work, &foreign, err));
    if (foreign) {
        tsr_notify(work->observer, (tsr_finding){.kind = TSR_FINDING_DAMAGED, .file = TSR_HEAD_FILE},
                   "HEAD is another store's than the indexes beside it");
        head->store_id = work->strays[0].origin.store_id;
        head->generation = head->count = 0;
    }
    uint64_t known = head->generation, unfinished = unfinished_generation(work);
    for (const stray *it = work->strays; it < work->strays + work->count; it++) {
        bool whole = false, newer = it->origin.generation > known;
        if (it->origin.store_id == head->store_id && !(newer && it->origin.generation == unfinished) &&
            !is_adopted(work, it->manifest.name))
            TSR_TRY(has_all_files(work->store, &it->manifest, &whole, err));
        if (!whole)
            continue;
        TSR_TRY(newer ? consider_newer(work, &it->manifest, err) : consider_older(work, &it->manifest, err));
        head->generation = tsr_max(head->generation, it->origin.generation);
    }
    return TSR_OK;
}

static tsr_status relist(tsr_head *head, const tsr_table *adopted, tsr_error *err) {
    tsr_listing *listings = malloc((head->count + adopted->count) * sizeof *listings);
    if (!listings)
        return tsr_out_of_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < head->count; i++)
        if (!tsr_table_get(adopted, head->listings[i].name, NULL))
            listings[count++] = head->listings[i];
    for (size_t i = 0; i < adopted->count; i++)
        tsr_listing_of(tsr_table_at(adopted, i).value, &listings[count++]);
    free(head->listings);
    head->listings = listings;
    head->count = count;
    head->generation++;
    return TSR_OK;
}

tsr_status tsr_adopt_strays(tsr_store *store, tsr_head *head, bool keep_identity, tsr_table *storage,
                            const tsr_observer *observer, tsr_error *err) {
    tsr_head amended = *head;
    search work = {.store = store, .head = &amended, .adopted = storage, .observer = observer};
    tsr_status status = find_strays(&work, err);
    for (size_t i = 0; i < work.count; i++)
        tsr_add_features(&amended.features, work.strays[i].origin.features);
    if (status == TSR_OK)
        status = tsr_head_check_writable(&amended, store->path, err);
    if (status == TSR_OK && work.count > 0)
        status = choose(&work, keep_identity, err);
    if (status == TSR_OK && storage->count > 0 && (status = relist(&amended, storage, err)) == TSR_OK)
        *head = amended;
    for (size_t i = 0; i < work.count; i++)
        tsr_manifest_free(&work.strays[i].manifest);
    free(work.strays);
    return status;
}
