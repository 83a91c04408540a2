/* Random edits, copies and upkeep against a plain model, with snapshots held open across it all. */
#include "model.h"
#include "store/read/snapshot.h"

enum { HELD = 4, STORES = 2 };

typedef struct {
    tsr_snapshot *snap;
    model_collection contents;
} held_snapshot;

/* Copies go between two stores. */
static struct {
    path_name paths[STORES];
    tsr_store *stores[STORES];
    model states[STORES], draft;
    held_snapshot held[HELD];
    unsigned edits, merges, deepest;
} world;

/* Few contents, so that equal ones are common; sizes on both sides of the store's thresholds. */
static payload random_payload(void) {
    static const uint32_t sizes[] = {0, 1, 64, 65, 1000, 4096, 5000, 70000};
    static const uint32_t rare_sizes[] = {256 << 10, 600000, 1100000, 2 << 20, 4500000};
    payload value = {.start = random_below(6) * 8,
                     .size = random_below(60) ? sizes[random_below(TSR_COUNT_OF(sizes))]
                                              : rare_sizes[random_below(TSR_COUNT_OF(rare_sizes))]};
    value.twisted = value.size > 0 && random_below(5) == 0;
    value.quantized = value.size > 0 && random_below(6) == 0;
    return value;
}

/* Half of the choices fall on a few names, so that edits meet. */
static unsigned random_tensor(void) {
    return random_below(random_below(2) ? 8 : world.draft.tensor_limit);
}

static void edit_tensor(editor *edit, unsigned collection) {
    const model_tensor *tensors = world.draft.collections[collection].tensors;
    unsigned tensor = random_tensor(), other = random_tensor(), choice = random_below(10);
    const held_snapshot *source = &world.held[random_below(HELD)];
    if (choice < 2 && tensors[tensor].exists)
        edit_remove(edit, collection, tensor);
    else if (choice == 2 && tensors[tensor].exists && !tensors[other].exists)
        edit_rename(edit, collection, tensor, other);
    else if (choice == 3 && tensors[tensor].exists && other != tensor)
        edit_tie(edit, collection, other, tensor);
    else if (choice == 4 && tensors[tensor].exists)
        edit_note_tensor(edit, collection, tensor, random_below(4));
    else if (choice == 5 && source->snap && source->contents.tensors[tensor].exists)
        edit_copy(edit, collection, random_below(2) ? tensor : other, source->snap, &source->contents, tensor);
    else
        edit_put(edit, collection, tensor, random_payload());
}

static void edit_something(editor *edit) {
    unsigned collection = random_below(2) ? 0 : random_below(COLLECTIONS), choice = random_below(200);
    unsigned limit = world.draft.tensor_limit, count = 1 + random_below(limit >> random_below(4));
    const held_snapshot *source = &world.held[random_below(HELD)];
    if (choice < 2 && world.draft.collections[collection].exists)
        edit_drop(edit, collection);
    else if (choice == 2)
        edit_clear(edit, collection);
    else if (choice < 7 && source->snap)
        edit_copy_collection(edit, collection, source->snap, &source->contents);
    else if (choice < 15)
        edit_note_collection(edit, collection, random_below(4));
    else if (choice < 25)
        edit_put_many(edit, collection, random_below(limit - count + 1), count, 24, random_below(3));
    else
        edit_tensor(edit, collection);
    world.edits++;
}

static size_t depth_of_stack(unsigned which) {
    tsr_snapshot *snap;
    size_t depth = 0;
    if (tsr_snapshot_open(world.stores[which], collection_name(0), NULL, &snap, NULL) == TSR_OK)
        depth = snap->manifest.layer_count;
    tsr_snapshot_close(snap);
    return depth;
}

static void transact(unsigned which) {
    size_t depth_before = depth_of_stack(which);
    world.draft = world.states[which];
    world.draft.last_tie = (uint32_t)tsr_max(world.states[0].last_tie, world.states[1].last_tie);
    editor edit = edit_begin(world.stores[which], &world.draft, &last_error);
    for (unsigned left = 1 + random_below(8); left > 0; left--) {
        edit_something(&edit);
        if (random_below(20) == 0)
            edit_hand_over(&edit, world.stores[which]);
    }
    MUST(edit.status);
    if (random_below(12) == 0) {
        tsr_txn_close(edit.txn);
        return;
    }
    MUST(edit_commit(&edit));
    world.states[which] = world.draft;
    size_t depth = depth_of_stack(which);
    world.merges += depth > 0 && depth < depth_before;
    world.deepest = (unsigned)tsr_max(world.deepest, depth);
}

static void collect(unsigned which) {
    tsr_gc_options options = TSR_SIZED(tsr_gc_options, .thorough = random_below(2));
    unsigned collection = 1 + random_below(COLLECTIONS - 1);
    if (random_below(3) == 0 && world.states[which].collections[collection].exists) {
        MUST(tsr_store_gc(world.stores[which], &options, NULL, &last_error)); /* A drop tidies only its own files. */
        world.states[which].collections[collection] = (model_collection){0};
        MUST(tsr_store_drop(world.stores[which], collection_name(collection), &options, NULL, &last_error));
    } else {
        MUST(tsr_store_gc(world.stores[which], &options, NULL, &last_error));
    }
    require_store(world.paths[which].text, &world.states[which]);
    require_no_dead_files(world.paths[which].text);
    tsr_store_info info = {.struct_size = sizeof info};
    MUST(tsr_store_describe(world.stores[which], &info, &last_error));
    REQUIRE(info.reclaimable_bytes == 0);
}

/* A snapshot is first read when it is let go, after whatever has happened to its files. */
static void let_go(held_snapshot *held) {
    if (held->snap)
        MUST(compare_snapshot(held->snap, &world.states[0], &held->contents, NULL, &last_error));
    tsr_snapshot_close(held->snap);
    held->snap = NULL;
}

static void hold(unsigned which) {
    held_snapshot *held = &world.held[random_below(HELD)];
    unsigned collection = random_below(COLLECTIONS);
    let_go(held);
    held->contents = world.states[which].collections[collection];
    if (held->contents.exists)
        MUST(tsr_snapshot_open(world.stores[which], collection_name(collection), NULL, &held->snap, &last_error));
}

static uint64_t generation_of(unsigned which) {
    tsr_head head;
    MUST(tsr_head_read(world.paths[which].text, &head, &last_error));
    uint64_t generation = head.generation;
    tsr_head_free(&head);
    return generation;
}

static void take_step(void) {
    unsigned which = random_below(4) == 0, choice = random_below(10);
    uint64_t generation = generation_of(which);
    if (choice == 0) {
        collect(which);
    } else if (choice < 3) {
        hold(which);
    } else {
        transact(which);
        MUST(compare_store(world.paths[which].text, &world.states[which], NULL, &last_error));
        if (generation_of(which) > generation) /* A commit that has the store to itself sweeps it. */
            require_no_dead_files(world.paths[which].text);
    }
}

static void run(unsigned steps, unsigned tensor_limit) {
    memset(&world, 0, sizeof world);
    for (unsigned i = 0; i < STORES; i++) {
        world.paths[i] = path_of(scratch(), i ? "second" : "first");
        world.stores[i] = open_store(world.paths[i].text);
        world.states[i].tensor_limit = tensor_limit;
    }
    for (unsigned step = 0; step < steps; step++) {
        set_trial("step %u with %u names", step, tensor_limit);
        take_step();
    }
    for (unsigned i = 0; i < STORES; i++)
        tsr_store_close(world.stores[i]);
    for (unsigned i = 0; i < HELD; i++)
        let_go(&world.held[i]);
    print_message("steps: %u\nedits: %u\nmerges: %u\ndeepest: %u\n", steps, world.edits, world.merges, world.deepest);
}

static void store_of_few_names_follows_the_model(void **state) {
    (void)state;
    run(scaled(1500, 20000), 12);
}

static void store_of_many_names_follows_the_model_through_merges(void **state) {
    (void)state;
    run(scaled(400, 5000), MAX_TENSORS);
    assert_true(world.merges > 0 && world.deepest >= 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROOF(store_of_few_names_follows_the_model),
        PROOF(store_of_many_names_follows_the_model_through_merges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
