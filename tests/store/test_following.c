/* Readers that last: they notice what happens to their store, hold no more than they need, and can be sent elsewhere.
 */
#include <unistd.h>

#include "fixture.h"

static bool has_changed(tsr_snapshot *snap) {
    bool changed = false;
    OK(tsr_snapshot_changed(snap, &changed, &err));
    return changed;
}

static void assert_refreshes_to(tsr_snapshot *snap, uint64_t seed, size_t size) {
    tsr_snapshot *fresh;
    OK(tsr_snapshot_refresh(snap, &fresh, &err));
    assert_holds(fresh, "w", seed, size);
    assert_false(has_changed(fresh));
    tsr_snapshot_close(fresh);
}

static void reader_follows_a_link_that_is_moved(void **state) {
    fixture *f = *state;
    tsr_store *other = open_other(f), *linked;
    put_noise(f->store, NULL, "w", 1, 100);
    put_noise(other, NULL, "w", 2, 100);
    assert_int_equal(symlink(f->path, scratch(f, "current")), 0);
    OK(tsr_store_open(scratch(f, "current"), NULL, &linked, &err));
    tsr_snapshot *snap = snapshot(linked, NULL);
    tsr_store_close(linked);
    assert_int_equal(unlink(scratch(f, "current")), 0);
    assert_false(has_changed(snap)); /* As between the two steps of `ln -sfn`. */
    assert_int_equal(symlink(tsr_store_path(other), scratch(f, "current")), 0);
    assert_true(has_changed(snap));
    assert_refreshes_to(snap, 2, 100);
    assert_holds(snap, "w", 1, 100);
    tsr_snapshot_close(snap);
}

static void reader_hears_of_a_repair_but_not_of_gc(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, "old", "w", 1, 10 * KIB);
    stage_noise(txn, "old", "large", 2, MIB);
    commit(txn);
    put_noise(f->store, NULL, "w", 1, 10 * KIB);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    OK(tsr_store_drop(f->store, "old", NULL, NULL, &err));
    assert_false(has_changed(snap));
    tsr_snapshot_close(snap);

    tsr_store *replica = open_other(f);
    put_noise(replica, NULL, "w", 1, 10 * KIB);
    file_census files = files_in(f->path, ".data");
    flip_bit(files.largest, 100);
    snap = snapshot(f->store, NULL);
    OK(tsr_store_repair(f->store, &TSR_SIZED(tsr_repair_options, .replica = replica), &err));
    assert_true(has_changed(snap));
    assert_refreshes_to(snap, 1, 10 * KIB);
    tsr_snapshot_close(snap);
}

static tsr_status reopen(tsr_snapshot *snap, tsr_snapshot **out) {
    void *token;
    size_t size;
    OK(tsr_snapshot_token(snap, &token, &size, &err));
    FAILS(tsr_snapshot_from_token(token, size - 1, out, &err), TSR_ERR_FORMAT, "token");
    tsr_status status = tsr_snapshot_from_token(token, size, out, &err);
    tsr_free(token);
    return status;
}

/* The appends merge its index away, and compact its data file. */
static void token_opens_the_same_generation_after_any_number_of_appends(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 1000);
    file_census first = files_in(f->path, ".data");
    tsr_snapshot *snap = snapshot(f->store, NULL), *sent;
    for (char name[] = "a"; name[0] < 'j'; name[0]++) {
        put_noise(f->store, NULL, name, 2, 100 + name[0]);
        OK(reopen(snap, &sent));
        assert_int_equal(tsr_snapshot_info(sent)->tensors, 1);
        assert_holds(sent, "w", 1, 1000);
        assert_true(has_changed(sent));
        tsr_snapshot_close(sent);
    }
    assert_int_not_equal(access(first.largest, F_OK), 0);

    put_noise(f->store, NULL, "w", 3, 1000);
    tsr_view *view;
    OK(reopen(snap, &sent));
    FAILS(tsr_snapshot_get(sent, "w", &view, &err), TSR_ERR_CONFLICT, "generation");
    tsr_snapshot_close(sent);
    tsr_snapshot_close(snap);
}

static uint64_t bytes_read(void) {
    char line[100];
    FILE *io = fopen("/proc/self/io", "r");
    if (!io)
        skip(); /* This kernel does not count them. */
    assert_non_null(fgets(line, sizeof line, io));
    (void)fclose(io);
    return strtoull(line + strlen("rchar:"), NULL, 10);
}

static void opening_many_collections_reads_head_again_only_when_it_has_changed(void **state) {
    fixture *f = *state;
    enum { COLLECTIONS = 300, NAME_SIZE = 400 };
    char name[NAME_SIZE + 1];
    tsr_txn *txn = begin(f->store);
    for (int i = 0; i < COLLECTIONS; i++) {
        (void)snprintf(name, sizeof name, "%0*d", NAME_SIZE, i);
        OK(tsr_txn_create(txn, name, &err));
    }
    commit(txn);
    uint64_t before = bytes_read();
    for (int i = 0; i < COLLECTIONS; i++) {
        (void)snprintf(name, sizeof name, "%0*d", NAME_SIZE, i);
        tsr_snapshot *snap = snapshot(f->store, name);
        assert_string_equal(tsr_snapshot_info(snap)->name, name);
        tsr_snapshot_close(snap);
    }
    assert_true((bytes_read() - before) / COLLECTIONS < COLLECTIONS * NAME_SIZE / 2);

    put_noise(f->store, name, "w", 1, 100);
    assert_stored(f->store, name, "w", 1, 100);
    OK(tsr_store_drop(f->store, name, NULL, NULL, &err));
    tsr_snapshot *gone;
    FAILS(tsr_snapshot_open(f->store, name, NULL, &gone, &err), TSR_ERR_NOT_FOUND, "no collection");
}

static int next_descriptor(void) {
    int fd = dup(STDERR_FILENO);
    close(fd);
    return fd;
}

enum { ROWS = 70000 }; /* Their scales fill two blocks. */

static void put_quantized(tsr_store *store) {
    static int8_t codes[ROWS];
    static float scales[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        scales[i] = (float)(i + 1);
    tsr_quant quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F32,
                                .block = (uint64_t[]){1}, .count = ROWS, .scales = scales);
    tsr_txn *txn = begin(store);
    OK(tsr_txn_put(txn, NULL, "q",
                   &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_I8, .rank = 1, .shape = (uint64_t[]){ROWS}, .data = codes,
                              .size = ROWS, .quant = &quant),
                   &err));
    commit(txn);
}

static void detached_views_hold_no_descriptor(void **state) {
    fixture *f = *state;
    put_quantized(f->store);
    int unused = next_descriptor();
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_view *header, *views[3];
    OK(tsr_snapshot_find(snap, "q", &header, &err));
    OK(tsr_snapshot_get(snap, "q", &views[0], &err));
    OK(tsr_view_slice(header, NULL, 0, &views[1], &err));
    OK(tsr_view_slice(header, &(tsr_range){5, 9, 2}, 1, &views[2], &err));
    for (size_t i = 0; i < 3; i++) {
        const void *data = tsr_view_tensor(views[i])->data;
        OK(tsr_view_detach(&views[i], &err));
        assert_ptr_equal(tsr_view_tensor(views[i])->data, data);
    }
    tsr_snapshot_close(snap);
    assert_int_not_equal(next_descriptor(), unused);
    tsr_view_release(header);
    assert_int_equal(next_descriptor(), unused);
    assert_int_equal(tsr_view_tensor(views[2])->axes[0].first, 5);
    for (size_t i = 0; i < 3; i++) {
        const tsr_quant *quant = tsr_view_tensor(views[i])->quant;
        assert_true(quant->block[0] == 1 && ((const float *)quant->scales)[7] == 8);
        assert_string_equal(tsr_view_name(views[i]), "q");
        tsr_view_release(views[i]);
    }
}

static void slice_verifies_every_scale_that_it_exposes(void **state) {
    fixture *f = *state;
    put_quantized(f->store);
    file_census files = files_in(f->path, ".data");
    flip_bit(files.largest, ROWS * sizeof(float) - 1); /* The scales come first. */
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_view *header, *slice;
    int8_t code;
    OK(tsr_snapshot_find(snap, "q", &header, &err));
    FAILS(tsr_view_slice(header, &(tsr_range){0, 1, 1}, 1, &slice, &err), TSR_ERR_CORRUPT, "tensor 'q'");
    OK(tsr_view_copy(header, &(tsr_range){0, 1, 1}, 1, &code, 1, &err));
    tsr_view_release(header);
    tsr_snapshot_close(snap);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(reader_follows_a_link_that_is_moved),
        STORE_TEST(reader_hears_of_a_repair_but_not_of_gc),
        STORE_TEST(token_opens_the_same_generation_after_any_number_of_appends),
        STORE_TEST(opening_many_collections_reads_head_again_only_when_it_has_changed),
        STORE_TEST(detached_views_hold_no_descriptor),
        STORE_TEST(slice_verifies_every_scale_that_it_exposes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
