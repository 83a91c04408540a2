#include "swaps.h"

#include <unistd.h>

enum { TENSORS = 5, PATIENCE = 1200000, PAUSE_US = 100 };

/* One payload never changes and one seldom does, so they outlive their neighbours and are moved by gc. */
static void describe_swap(model_collection *out, uint32_t number) {
    *out = (model_collection){.exists = true, .note = number};
    const uint32_t versions[TENSORS] = {0, number / 7, number, number, number};
    for (uint32_t i = 0; i < TENSORS - number % 2; i++)
        out->tensors[i] =
            (model_tensor){.exists = true, .value = {.start = (versions[i] * TENSORS + i) % 65536, .size = 6000}};
}

static model *new_model(void) {
    model *state = calloc(1, sizeof *state);
    REQUIRE(state);
    state->tensor_limit = TENSORS;
    return state;
}

void swap_to(tsr_store *store, uint32_t number) {
    model *state = new_model();
    model_collection *wanted = &state->collections[1];
    describe_swap(wanted, number);
    editor edit = edit_begin(store, state, &last_error);
    edit_clear(&edit, 0);
    for (unsigned i = 0; i < TENSORS && wanted->tensors[i].exists; i++)
        edit_put(&edit, 0, i, wanted->tensors[i].value);
    edit_note_collection(&edit, 0, number);
    MUST(edit_commit(&edit));
    free(state);
}

uint32_t require_one_swap(tsr_snapshot *snap) {
    tsr_meta meta;
    tsr_value note;
    uint32_t number;
    MUST(tsr_snapshot_meta(snap, &meta, &last_error));
    REQUIRE(tsr_meta_get(&meta, "note", &note));
    memcpy(&number, note.data, sizeof number);
    static const model naming = {.tensor_limit = TENSORS};
    model_collection expected;
    describe_swap(&expected, number);
    MUST(compare_snapshot(snap, &naming, &expected, NULL, &last_error));
    return number;
}

tsr_snapshot *open_served(tsr_store *store) {
    tsr_snapshot *snap;
    MUST(tsr_snapshot_open(store, collection_name(0), NULL, &snap, &last_error));
    return snap;
}

void keep_reading(tsr_store *store, swap_board *board, unsigned reader) {
    tsr_snapshot *first = open_served(store), *current = open_served(store);
    for (uint32_t number = require_one_swap(current); !board->over; board->snapshots++) {
        bool changed = false;
        board->seen[reader] = number;
        if (reader % 2)
            MUST(tsr_snapshot_wait(current, 1, NULL, &changed, &last_error));
        else
            usleep(PAUSE_US);
        uint32_t acknowledged = board->committed;
        tsr_snapshot *next = reader < 2 ? open_served(store) : NULL;
        if (!next)
            MUST(tsr_snapshot_refresh(current, &next, &last_error));
        uint32_t next_number = require_one_swap(next);
        REQUIRE(next_number >= acknowledged && next_number >= number + changed);
        REQUIRE(require_one_swap(current) == number);
        tsr_snapshot_close(current);
        current = next;
        number = next_number;
    }
    require_one_swap(first); /* Its files are long gone, and it has not been read until now. */
    tsr_snapshot_close(first);
    tsr_snapshot_close(current);
}

void keep_collecting(tsr_store *store, swap_board *board) {
    for (; !board->over; board->collections++) {
        MUST(tsr_store_gc(store, &TSR_SIZED(tsr_gc_options, .thorough = true), NULL, &last_error));
        usleep(PAUSE_US);
    }
}

static void wait_until(const atomic_uint *counter, unsigned least) {
    for (unsigned pauses = 0; *counter < least; pauses++) {
        REQUIRE(pauses < PATIENCE);
        usleep(PAUSE_US);
    }
}

/* Waits for the others now and then, so that no scheduler can keep them out of the race. */
void keep_swapping(tsr_store *store, swap_board *board, uint32_t swaps) {
    for (uint32_t number = 2; number <= swaps + 1; number++) {
        swap_to(store, number);
        board->committed = number;
        for (unsigned i = 0; i < READERS && number % 10 == 0; i++)
            wait_until(&board->seen[i], number - 5);
        wait_until(&board->collections, number / 10);
    }
    board->over = true;
    print_message("swaps: %u\nsnapshots: %u\ngc runs: %u\n", swaps, board->snapshots, board->collections);
}
