/* The comparing half of model.h. All but the search for dead files uses the public API alone. */
#include <dirent.h>

#include "base/table.h"
#include "model.h"
#include "os/file.h"
#include "store/format/names.h"
#include "store/read/stack.h"

#define WRONG(err, ...) TSR_FAIL(err, WRONG_ANSWER, __VA_ARGS__)

/* Counts a refusal if those are acceptable. It must name a file or a tensor, and the former all have this path. */
static tsr_status excuse(tsr_status status, refusals *refused, unsigned tensors, tsr_error *err) {
    if (status != TSR_ERR_CORRUPT || !refused)
        return status;
    if (!strstr(err->message, scratch()))
        return WRONG(err, "an error that names no file: %s", err->message);
    refused->questions++;
    refused->tensors += tensors;
    return TSR_OK;
}

static uint32_t note_in(const tsr_meta *meta) {
    tsr_value value;
    uint32_t note = 0;
    if (tsr_meta_get(meta, "note", &value) && value.type == TSR_VALUE_U32)
        memcpy(&note, value.data, sizeof note);
    return note;
}

static bool has_note(const tsr_meta *meta, uint32_t note, bool may_be_marked) {
    size_t marks = may_be_marked && tsr_meta_get(meta, "tsrdb.lost", NULL);
    return note_in(meta) == note && meta->count == (note != 0) + marks;
}

static bool has_payload(const tsr_tensor *tensor, payload value) {
    if (tensor->dtype != TSR_DTYPE_I8 || tensor->rank != 1 || tensor->shape[0] != value.size ||
        tensor->size != value.size || (tensor->quant != NULL) != value.quantized)
        return false;
    const uint8_t *found = tensor->data, *expected = payload_bytes(value);
    size_t plain = value.size - value.twisted;
    if (memcmp(found, expected, plain) != 0 || (value.twisted && (found[plain] ^ expected[plain]) != 0xFF))
        return false;
    return !tensor->quant ||
           memcmp(tensor->quant->scales, payload_scales(value), tsr_ceil_div(value.size, 64) * sizeof(float)) == 0;
}

/* The tie groups met so far, as the model and the store number them. */
typedef struct {
    size_t count;
    uint64_t pairs[MAX_TENSORS][2];
} tie_list;

static bool ties_agree(tie_list *ties, uint64_t expected, uint64_t found) {
    if (expected == 0 || found == 0)
        return expected == found;
    for (size_t i = 0; i < ties->count; i++)
        if ((ties->pairs[i][0] == expected) != (ties->pairs[i][1] == found))
            return false;
    ties->pairs[ties->count][0] = expected;
    ties->pairs[ties->count++][1] = found;
    return true;
}

static tsr_status compare_view(tsr_view *view, const model_tensor *expected, tie_list *ties, tsr_error *err) {
    const char *name = tsr_view_name(view);
    if (!expected->exists)
        return WRONG(err, "tensor %.4s should not exist", name);
    if (!has_payload(tsr_view_tensor(view), expected->value))
        return WRONG(err, "tensor %.4s has the wrong values", name);
    if (!ties_agree(ties, expected->tie, tsr_view_tie_group(view)))
        return WRONG(err, "tensor %.4s has the wrong ties", name);
    tsr_meta meta;
    TSR_TRY(tsr_view_meta(view, &meta, err));
    return has_note(&meta, expected->note, false) ? TSR_OK : WRONG(err, "tensor %.4s has the wrong metadata", name);
}

static tsr_status compare_tensor(tsr_snapshot *snap, const char *name, const model_tensor *expected, tie_list *ties,
                                 tsr_error *err) {
    tsr_view *view;
    tsr_status status = tsr_snapshot_get(snap, name, &view, err);
    if (status == TSR_ERR_NOT_FOUND)
        return expected->exists ? WRONG(err, "tensor %.4s is missing", name) : TSR_OK;
    if (status == TSR_OK)
        status = compare_view(view, expected, ties, err);
    tsr_view_release(view);
    return status;
}

static tsr_status expect_next(tsr_iter *iter, const char *name, tsr_error *err) {
    tsr_view *view;
    TSR_TRY(tsr_iter_next(iter, &view, err));
    const char *found = view ? tsr_view_name(view) : "end";
    tsr_status status = strcmp(found, name) == 0 ? TSR_OK : WRONG(err, "the listing has %.4s for %.4s", found, name);
    tsr_view_release(view);
    return status;
}

static tsr_status compare_listing(tsr_snapshot *snap, const model *state, const model_collection *expected,
                                  tsr_error *err) {
    tsr_iter *iter;
    tsr_status status = tsr_iter_open(snap, NULL, &iter, err);
    for (unsigned i = 0; status == TSR_OK && i < state->tensor_limit; i++) {
        if (expected->tensors[i].exists) {
            tensor_name name = name_tensor(state, i);
            status = expect_next(iter, name.text, err);
        }
    }
    if (status == TSR_OK)
        status = expect_next(iter, "end", err);
    tsr_iter_close(iter);
    return status;
}

static tsr_collection_info count(const model_collection *collection) {
    tsr_collection_info info = {0};
    for (const model_tensor *it = collection->tensors; it < collection->tensors + MAX_TENSORS; it++) {
        info.tensors += it->exists;
        info.logical_bytes += it->value.size;
    }
    return info;
}

static bool counts_agree(const tsr_collection_info *found, const model_collection *collection) {
    tsr_collection_info expected = count(collection);
    return collection->exists && found->tensors == expected.tensors && found->logical_bytes == expected.logical_bytes;
}

tsr_status compare_snapshot(tsr_snapshot *snap, const model *state, const model_collection *expected, refusals *refused,
                            tsr_error *err) {
    const tsr_collection_info *info = tsr_snapshot_info(snap);
    if (!counts_agree(info, expected))
        return WRONG(err, "collection %s has the wrong counts, or should not exist", info->name);
    tie_list ties;
    ties.count = 0;
    for (unsigned i = 0; i < state->tensor_limit; i++) {
        tensor_name name = name_tensor(state, i);
        const model_tensor *tensor = &expected->tensors[i];
        TSR_TRY(excuse(compare_tensor(snap, name.text, tensor, &ties, err), refused, tensor->exists, err));
    }
    TSR_TRY(excuse(compare_listing(snap, state, expected, err), refused, 0, err));
    tsr_meta meta;
    tsr_status status = tsr_snapshot_meta(snap, &meta, err);
    if (status == TSR_OK && !has_note(&meta, expected->note, state->repaired))
        return WRONG(err, "collection %s has the wrong metadata", info->name);
    return excuse(status, refused, 0, err);
}

static tsr_status compare_collection(tsr_store *store, const model *state, unsigned collection, refusals *refused,
                                     tsr_error *err) {
    const model_collection *expected = &state->collections[collection];
    tsr_snapshot *snap;
    tsr_status status = tsr_snapshot_open(store, collection_name(collection), NULL, &snap, err);
    if (status == TSR_ERR_NOT_FOUND)
        return expected->exists ? WRONG(err, "collection %s is missing", collection_name(collection)) : TSR_OK;
    if (status != TSR_OK)
        return excuse(status, refused, (unsigned)count(expected).tensors, err);
    status = compare_snapshot(snap, state, expected, refused, err);
    tsr_snapshot_close(snap);
    return status;
}

typedef struct {
    const model *state;
    unsigned matched, strangers;
} roll_call;

static bool call_collection(void *context, const tsr_collection_info *info) {
    roll_call *roll = context;
    for (unsigned i = 0; i < COLLECTIONS; i++) {
        if (strcmp(info->name, collection_name(i)) == 0 && counts_agree(info, &roll->state->collections[i])) {
            roll->matched++;
            return true;
        }
    }
    roll->strangers += !(roll->state->repaired && strstr(info->name, ".salvaged"));
    return true;
}

tsr_status compare_store(const char *path, const model *state, refusals *refused, tsr_error *err) {
    tsr_store *store;
    TSR_TRY(tsr_store_open(path, &TSR_SIZED(tsr_store_options, .allow_damaged = refused != NULL), &store, err));
    tsr_status status = TSR_OK;
    unsigned expected = 0;
    for (unsigned i = 0; status == TSR_OK && i < COLLECTIONS; i++) {
        expected += state->collections[i].exists;
        status = compare_collection(store, state, i, refused, err);
    }
    roll_call roll = {.state = state};
    if (status == TSR_OK)
        status = tsr_store_collections(store, false, call_collection, &roll, err);
    tsr_store_close(store);
    if (status == TSR_OK && (roll.matched != expected || roll.strangers > 0))
        return WRONG(err, "the list of collections is wrong");
    return excuse(status, refused, 0, err);
}

static unsigned forget_note(const tsr_meta *meta, uint32_t *note) {
    bool lost = *note != 0 && note_in(meta) == 0;
    *note = lost ? 0 : *note;
    return lost;
}

static unsigned forget_lost_in(tsr_snapshot *snap, const model *state, model_collection *collection,
                               unsigned *tensors_lost) {
    tsr_meta meta;
    MUST(tsr_snapshot_meta(snap, &meta, &last_error));
    bool marked = tsr_meta_get(&meta, "tsrdb.lost", NULL);
    unsigned lost = forget_note(&meta, &collection->note);
    for (unsigned i = 0; i < state->tensor_limit; i++) {
        model_tensor *tensor = &collection->tensors[i];
        tensor_name name = name_tensor(state, i);
        tsr_view *view = NULL;
        if (tensor->exists && tsr_snapshot_find(snap, name.text, &view, NULL) == TSR_ERR_NOT_FOUND) {
            REQUIRE(marked);
            *tensor = (model_tensor){0};
            lost++;
            ++*tensors_lost;
        } else if (view) {
            MUST(tsr_view_meta(view, &meta, &last_error));
            lost += forget_note(&meta, &tensor->note);
        }
        tsr_view_release(view);
    }
    return lost;
}

unsigned forget_lost(const char *path, model *state, unsigned *tensors_lost) {
    tsr_store *store = open_store(path);
    unsigned lost = *tensors_lost = 0;
    state->repaired = true;
    for (unsigned i = 0; i < COLLECTIONS; i++) {
        if (!state->collections[i].exists)
            continue;
        tsr_snapshot *snap;
        MUST(tsr_snapshot_open(store, collection_name(i), NULL, &snap, &last_error));
        lost += forget_lost_in(snap, state, &state->collections[i], tensors_lost);
        tsr_snapshot_close(snap);
    }
    tsr_store_close(store);
    return lost;
}

void require_store(const char *path, const model *state) {
    MUST(compare_store(path, state, NULL, &last_error));
    tsr_store *store = open_store(path);
    MUST(tsr_store_verify(store, NULL, NULL, &last_error));
    tsr_store_close(store);
}

typedef struct {
    tsr_store *store;
    tsr_table names;
} live_files;

static void mark_live(live_files *live, uint64_t id, tsr_file_kind kind) {
    tsr_file_name name = tsr_name_file(id, kind);
    MUST(tsr_table_set(&live->names, tsr_string_bytes(name.text), TSR_NO_BYTES, &last_error));
}

static tsr_status mark_tensor(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    (void)name, (void)err;
    for (uint32_t i = 0; i < header->part_count; i++)
        mark_live(context, header->parts[i].file, TSR_DATA_FILE);
    return TSR_OK;
}

/* Goes by the headers, since the sweep goes by HEAD's lists of files and those may be what is wrong. */
static bool mark_collection(void *context, const tsr_collection_info *info) {
    live_files *live = context;
    tsr_snapshot *snap;
    MUST(tsr_snapshot_open(live->store, info->name, NULL, &snap, &last_error));
    for (size_t i = 0; i < snap->manifest.layer_count; i++)
        mark_live(live, snap->manifest.layers[i].id, TSR_INDEX_FILE);
    if (snap->manifest.meta.size > 0)
        mark_live(live, snap->manifest.meta.file, TSR_DATA_FILE);
    MUST(tsr_stack_walk(tsr_whole_stack(snap), mark_tensor, live, &last_error));
    tsr_snapshot_close(snap);
    return true;
}

void require_no_dead_files(const char *path) {
    live_files live = {.store = open_store(path)};
    const char *const permanent[] = {".", "..", "HEAD", "lock", "damaged"};
    for (size_t i = 0; i < TSR_COUNT_OF(permanent); i++)
        MUST(tsr_table_set(&live.names, tsr_string_bytes(permanent[i]), TSR_NO_BYTES, &last_error));
    MUST(tsr_store_collections(live.store, false, mark_collection, &live, &last_error));
    DIR *directory = opendir(path);
    REQUIRE(directory);
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (!tsr_table_get(&live.names, tsr_string_bytes(entry->d_name), NULL))
            give_up("the dead file %s stays", entry->d_name);
    closedir(directory);
    tsr_table_clear(&live.names);
    tsr_store_close(live.store);
}
