#include "scenario.h"

#include <fcntl.h>
#include <unistd.h>

#include "os/file.h"
#include "store/format/names.h"
#include "store/read/snapshot.h"
#include "store/write/txn.h"

enum { BLOCK = 256 << 10, DEEP = 140 };

static model replica_state;

static path_name replica_path(void) {
    return path_of(scratch(), "replica");
}

static tsr_manifest manifest_of(unsigned collection) {
    tsr_store *store = open_store(store_path());
    tsr_snapshot *snap;
    MUST(tsr_snapshot_open(store, collection_name(collection), NULL, &snap, &last_error));
    tsr_manifest manifest = snap->manifest; /* Its lists do not outlive the snapshot, but its counts and layers do. */
    tsr_snapshot_close(snap);
    tsr_store_close(store);
    return manifest;
}

static void commit_many(model *state, unsigned collection, unsigned first, unsigned count, uint32_t size,
                        uint32_t version) {
    tsr_store *store = open_store(store_path());
    editor edit = edit_begin(store, state, &last_error);
    edit_put_many(&edit, collection, first, count, size, version);
    MUST(edit_commit(&edit));
    tsr_store_close(store);
}

/* ---- Creating and committing */

static tsr_status do_nothing(tsr_store *store, model *state, tsr_error *err) {
    (void)store, (void)state, (void)err;
    return TSR_OK;
}

/* Two checkpoints that share most of a data file. */
static void arrange_checkpoints(model *state) {
    tsr_store *store = open_store(store_path());
    for (unsigned step = 0; step < 2; step++) {
        editor edit = edit_begin(store, state, &last_error);
        edit_put_many(&edit, step, 0, 2, 5000, 0);
        edit_put(&edit, step, 2, (payload){.start = 100 + step, .size = 9000, .quantized = true});
        edit_note_tensor(&edit, step, 2, 7 + step);
        edit_note_collection(&edit, step, 1 + step);
        MUST(edit_commit(&edit));
    }
    tsr_store_close(store);
}

static void stage_every_edit(editor *edit) {
    edit_put(edit, 1, 0, (payload){.start = 0, .size = 5000, .twisted = true});
    edit_put(edit, 1, 3, (payload){.start = 100, .size = 9000, .quantized = true});
    edit_tie(edit, 1, 4, 1);
    edit_rename(edit, 1, 2, 5);
    edit_note_tensor(edit, 1, 5, 20);
    edit_note_collection(edit, 1, 21);
    edit_put_many(edit, 2, 0, 2, 300, 1);
    edit_remove(edit, 2, 1);
    edit_drop(edit, 0);
}

static tsr_status commit_every_edit(tsr_store *store, model *state, tsr_error *err) {
    editor edit = edit_begin(store, state, err);
    stage_every_edit(&edit);
    return edit_commit(&edit);
}

static tsr_status adopt_every_edit(tsr_store *store, model *state, tsr_error *err) {
    editor edit = edit_begin(store, state, err);
    stage_every_edit(&edit);
    edit_hand_over(&edit, store);
    return edit_commit(&edit);
}

static void arrange_empty_store(model *state) {
    (void)state;
    tsr_store_close(open_store(store_path()));
}

/* The second payload is found to equal the first only once it is on disk, and is taken back. */
static tsr_status commit_megabytes(tsr_store *store, model *state, tsr_error *err) {
    editor edit = edit_begin(store, state, err);
    edit_put(&edit, 0, 0, (payload){.size = 2200 << 10});
    edit_put(&edit, 0, 1, (payload){.size = 2200 << 10});
    edit_note_collection(&edit, 0, 1);
    return edit_commit(&edit);
}

/* ---- Merging */

static void arrange_stack(model *state) {
    state->tensor_limit = DEEP;
    commit_many(state, 0, 0, DEEP, 8, 0);
    commit_many(state, 0, 0, 2, 100, 1);
    commit_many(state, 0, 1, 2, 100, 2);
    REQUIRE(manifest_of(0).layer_count == 2 && manifest_of(0).file_count == 3);
}

static tsr_status merge_stack(tsr_store *store, model *state, tsr_error *err) {
    editor edit = edit_begin(store, state, err);
    edit_put_many(&edit, 0, 10, DEEP / 4, 8, 3);
    edit_remove(&edit, 0, 5);
    return edit_commit(&edit);
}

static void confirm_merged(void) {
    REQUIRE(manifest_of(0).layer_count == 1 && manifest_of(0).file_count == 1);
}

/* ---- Giving space back */

/* Step 0 is gone, but another writer kept its files from being swept, and half of one is still used. */
static void arrange_garbage(model *state) {
    arrange_checkpoints(state);
    tsr_store *store = open_store(store_path());
    tsr_txn *bystander;
    MUST(tsr_txn_start(store, (tsr_progress){0}, true, &bystander, &last_error));
    editor edit = edit_begin(store, state, &last_error);
    edit_drop(&edit, 0);
    edit_put_many(&edit, 2, 0, 1, 5000, 0);
    MUST(edit_commit(&edit));
    tsr_txn_close(bystander);
    tsr_store_close(store);
}

static tsr_status collect(tsr_store *store, model *state, tsr_error *err) {
    (void)state;
    return tsr_store_gc(store, NULL, NULL, err);
}

static tsr_status prune(tsr_store *store, model *state, tsr_error *err) {
    state->collections[0] = (model_collection){0};
    return tsr_store_prune(store, "step-*", 1, NULL, NULL, err);
}

static void confirm_collected(void) {
    tsr_store *store = open_store(store_path());
    tsr_store_info info = {.struct_size = sizeof info};
    MUST(tsr_store_describe(store, &info, &last_error));
    REQUIRE(info.reclaimable_bytes == 0 && info.generation > manifest_of(1).generation + 1);
    tsr_store_close(store);
}

/* ---- Copying and repairing */

static void make_replica(const model *state) {
    image files;
    path_name replica = replica_path();
    image_load(&files, store_path());
    image_write(&files, replica.text);
    image_free(&files);
    replica_state = *state;
}

static tsr_status copy_from_replica(tsr_store *store, model *state, tsr_error *err) {
    path_name path = replica_path();
    tsr_store *replica;
    tsr_snapshot *source;
    TSR_TRY(tsr_store_open(path.text, NULL, &replica, err));
    tsr_status status = tsr_snapshot_open(replica, collection_name(0), NULL, &source, err);
    tsr_store_close(replica);
    TSR_TRY(status);
    editor edit = edit_begin(store, state, err);
    edit_copy_collection(&edit, 1, source, &replica_state.collections[0]);
    tsr_snapshot_close(source);
    return edit_commit(&edit);
}

static void arrange_outdated_copy(model *state) {
    arrange_checkpoints(state);
    make_replica(state);
    tsr_store *store = open_store(store_path());
    MUST(prune(store, state, &last_error));
    tsr_store_close(store);
}

static void spoil(const char *path, off_t offset) {
    int fd = open(path, O_WRONLY);
    REQUIRE(fd >= 0 && pwrite(fd, "spoiled", 7, offset) == 7);
    close(fd);
}

static void spoil_first_payload(unsigned collection) {
    tsr_store *store = open_store(store_path());
    tsr_snapshot *snap;
    MUST(tsr_snapshot_open(store, collection_name(collection), NULL, &snap, &last_error));
    tsr_path path;
    spoil(tsr_locate(&path, store_path(), snap->manifest.files[0].id, TSR_DATA_FILE), 10);
    tsr_snapshot_close(snap);
    tsr_store_close(store);
}

/* A payload that steps 0 and 1 share; one that only one lookup can find in the replica; an index; a copy of HEAD. */
static void arrange_damage(model *state) {
    arrange_checkpoints(state);
    commit_many(state, 2, 0, 1, 100, 5);
    make_replica(state);
    spoil_first_payload(0);
    spoil_first_payload(2);
    tsr_path path;
    spoil(tsr_locate(&path, store_path(), manifest_of(1).layers[0].id, TSR_INDEX_FILE), 10);
    spoil(tsr_join(&path, store_path(), "HEAD"), 40);
}

static void arrange_lost_index(model *state) {
    arrange_stack(state);
    commit_many(state, 1, 0, 1, 100, 5);
    tsr_path path;
    REQUIRE(unlink(tsr_locate(&path, store_path(), manifest_of(0).layers[1].id, TSR_INDEX_FILE)) == 0);
}

static void arrange_lost_head(model *state) {
    arrange_checkpoints(state);
    path_name head = path_of(store_path(), "HEAD");
    REQUIRE(truncate(head.text, 20) == 0);
}

static tsr_status repair_alone(tsr_store *store, model *state, tsr_error *err) {
    (void)state;
    return tsr_store_repair(store, NULL, err);
}

static tsr_status repair_and_lose(tsr_store *store, model *state, tsr_error *err) {
    state->repaired = true;
    for (unsigned i = 3; i < DEEP; i++) /* The first three are in the upper index, which is sound. */
        state->collections[0].tensors[i] = (model_tensor){0};
    return tsr_store_repair(store, NULL, err);
}

static tsr_status repair_from_replica(tsr_store *store, model *state, tsr_error *err) {
    (void)state;
    path_name path = replica_path();
    tsr_store *replica;
    TSR_TRY(tsr_store_open(path.text, NULL, &replica, err));
    tsr_status status = tsr_store_repair(store, &TSR_SIZED(tsr_repair_options, .replica = replica), err);
    tsr_store_close(replica);
    return status;
}

/* ---- Reading */

static void arrange_blocks(model *state) {
    arrange_checkpoints(state);
    commit_many(state, 1, 3, 1, BLOCK + 100, 1);
}

static tsr_status borrow_in_other_ways(tsr_snapshot *snap, const model *state, tsr_error *err) {
    tensor_name name = name_tensor(state, 3);
    tsr_view *header = NULL, *slice = NULL, *writable = NULL;
    tsr_snapshot *fresh = NULL;
    bool changed = false;
    tsr_status status = tsr_snapshot_refresh(snap, &fresh, err);
    if (status == TSR_OK)
        status = tsr_snapshot_changed(fresh, &changed, err);
    if (status == TSR_OK)
        status = tsr_snapshot_find(fresh, name.text, &header, err);
    if (status == TSR_OK)
        status = tsr_view_slice(header, &(tsr_range){BLOCK, TSR_OPEN, 1}, 1, &slice, err);
    if (status == TSR_OK)
        status = tsr_view_copy_on_write(slice, &writable, err);
    const uint8_t *expected = payload_bytes(state->collections[1].tensors[3].value) + BLOCK;
    if (status == TSR_OK && (changed || memcmp(tsr_view_tensor(writable)->data, expected, 100) != 0))
        status = TSR_FAIL(err, WRONG_ANSWER, "a slice has the wrong values, or a change was made up");
    tsr_view_release(writable);
    tsr_view_release(slice);
    tsr_view_release(header);
    tsr_snapshot_close(fresh);
    return status;
}

static tsr_status read_everything(tsr_store *store, model *state, tsr_error *err) {
    tsr_store_info info = {.struct_size = sizeof info};
    TSR_TRY(compare_store(store_path(), state, NULL, err));
    TSR_TRY(tsr_store_verify(store, NULL, NULL, err));
    TSR_TRY(tsr_store_describe(store, &info, err));
    tsr_snapshot *newest;
    TSR_TRY(tsr_snapshot_open_newest(store, "step-*", NULL, &newest, err));
    tsr_status status = borrow_in_other_ways(newest, state, err);
    tsr_snapshot_close(newest);
    return status;
}

const scenario scenarios[] = {
    {.name = "create", .act = do_nothing},
    {.name = "commit", .arrange = arrange_checkpoints, .act = commit_every_edit},
    {.name = "large commit", .arrange = arrange_empty_store, .act = commit_megabytes, .large = true},
    {.name = "prepare and adopt", .arrange = arrange_checkpoints, .act = adopt_every_edit},
    {.name = "copy between stores", .arrange = arrange_outdated_copy, .act = copy_from_replica},
    {.name = "merge and compaction", .arrange = arrange_stack, .act = merge_stack, .confirm = confirm_merged},
    {.name = "gc", .arrange = arrange_garbage, .act = collect, .confirm = confirm_collected},
    {.name = "prune", .arrange = arrange_checkpoints, .act = prune, .confirm = confirm_collected},
    {.name = "repair from a replica", .arrange = arrange_damage, .act = repair_from_replica, .repairs = true},
    {.name = "repair of a lost index", .arrange = arrange_lost_index, .act = repair_and_lose, .repairs = true},
    {.name = "repair of a lost HEAD", .arrange = arrange_lost_head, .act = repair_alone, .repairs = true},
    {.name = "reading", .arrange = arrange_blocks, .act = read_everything, .only_reads = true},
};
const size_t scenario_count = TSR_COUNT_OF(scenarios);
