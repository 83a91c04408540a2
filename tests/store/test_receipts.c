/* verify_once: what a reader takes on another's word, and all that must make it hash after all. */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "os/file_system.h"
#include "tsrdb_device.h"
#include "tsrdb_parts.h"

#include "fixture.h"

#define BLOCK (256 * KIB)
#define BLOCKS 24
#define SIZE (BLOCKS * BLOCK)

/* ---- Watching the library hash ---- */

static atomic_uint *hashed;      /* Whole blocks. Forked children share the count. */
static void (*after_hash)(void); /* Unless NULL, called once, after the next block. */

static uint64_t note_hash(uint64_t hash, size_t size) {
    if (size == BLOCK) {
        ++*hashed;
        void (*action)(void) = __atomic_exchange_n(&after_hash, NULL, __ATOMIC_SEQ_CST);
        if (action)
            action();
    }
    return hash;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */
#define WATCH(function)                                                              \
    uint64_t __real_##function(const void *data, size_t size) __attribute__((weak)); \
    uint64_t __wrap_##function(const void *data, size_t size);                       \
    uint64_t __wrap_##function(const void *data, size_t size) {                      \
        return note_hash(__real_##function(data, size), size);                       \
    }
WATCH(XXH3_64bits)
WATCH(XXH3_64bits_dispatch)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */

static unsigned take_count(void) {
    return atomic_exchange(hashed, 0);
}

/* ---- A store of one tensor, and a folder for its receipts ---- */

static char folder[400], data_file[400];

static fixture *prepare(void **state) {
    fixture *f = *state;
    if (!tsr_dates_every_write(f->root)) {
        print_message("TMPDIR is in memory or on a network, where files get no receipts\n");
        skip();
    }
    (void)snprintf(folder, sizeof folder, "%s", scratch(f, "receipts"));
    setenv("TSRDB_RECEIPTS", folder, 1);
    unsetenv("TSRDB_RECEIPT_SECONDS");
    put_noise(f->store, NULL, "a", 1, SIZE);
    (void)snprintf(data_file, sizeof data_file, "%s", files_in(f->path, ".data").largest);
    take_count();
    return f;
}

static tsr_snapshot *open_once(tsr_store *store) {
    tsr_snapshot *snap;
    OK(tsr_snapshot_open(store, NULL, &TSR_SIZED(tsr_snapshot_options, .verify_once = true), &snap, &err));
    return snap;
}

static tsr_status load_once(tsr_store *store) {
    tsr_snapshot *snap = open_once(store);
    tsr_status status = tsr_snapshot_verify(snap, NULL, &err);
    tsr_snapshot_close(snap);
    return status;
}

static unsigned hashed_by_load(tsr_store *store) {
    take_count();
    OK(load_once(store));
    return take_count();
}

/* Closes the snapshot. */
static unsigned hashed_by_get(tsr_snapshot *snap) {
    take_count();
    assert_holds(snap, "a", 1, SIZE);
    tsr_snapshot_close(snap);
    return take_count();
}

static const char *the_receipt(void) {
    static file_census census;
    census = files_in(folder, ".receipt");
    assert_int_equal(census.count, 1);
    return census.largest;
}

static tsr_status discard(void *context, const void *data, size_t size, tsr_error *unused) {
    (void)context, (void)data, (void)size, (void)unused;
    return TSR_OK;
}

/* ---- Relying ---- */

static void a_later_reader_hashes_nothing(void **state) {
    fixture *f = prepare(state);
    assert_int_equal(hashed_by_load(f->store), BLOCKS);
    assert_int_equal(hashed_by_load(f->store), 0);
    assert_int_equal(hashed_by_get(open_once(f->store)), 0);
}

static void the_default_neither_leaves_a_receipt_nor_reads_one(void **state) {
    fixture *f = prepare(state);
    assert_int_equal(hashed_by_get(snapshot(f->store, NULL)), BLOCKS);
    assert_int_equal(access(folder, F_OK), -1);
    assert_int_equal(hashed_by_get(open_once(f->store)), BLOCKS);
    assert_int_equal(hashed_by_get(snapshot(f->store, NULL)), BLOCKS);
}

static void the_option_lies_beyond_the_struct_of_release_0_1(void **state) {
    fixture *f = prepare(state);
    tsr_snapshot_options old;
    memset(&old, 1, sizeof old);
    old.struct_size = 2 * sizeof(size_t);
    old.skip_verify = false;
    tsr_snapshot *snap;
    OK(load_once(f->store));
    OK(tsr_snapshot_open(f->store, NULL, &old, &snap, &err));
    assert_int_equal(hashed_by_get(snap), BLOCKS);
    FAILS(tsr_snapshot_open(f->store, NULL, &TSR_SIZED(tsr_snapshot_options, .skip_verify = true, .verify_once = true),
                            &snap, &err),
          TSR_ERR_ARGUMENT, "exclude each other");
}

static void refreshes_tokens_and_the_newest_rely_too(void **state) {
    fixture *f = prepare(state);
    tsr_snapshot *first = open_once(f->store), *snap;
    OK(load_once(f->store));
    void *token;
    size_t size;
    OK(tsr_snapshot_token(first, &token, &size, &err));
    OK(tsr_snapshot_from_token(token, size, &snap, &err));
    tsr_free(token);
    assert_int_equal(hashed_by_get(snap), 0);

    put_noise(f->store, NULL, "b", 2, SIZE);
    assert_int_equal(hashed_by_load(f->store), BLOCKS); /* Only the new tensor's. */
    OK(tsr_snapshot_refresh(first, &snap, &err));
    assert_holds(snap, "b", 2, SIZE);
    tsr_snapshot_close(snap);
    tsr_snapshot_close(first);
    OK(tsr_snapshot_open_newest_with(f->store, NULL, TSR_ORDER_SAVED,
                                     &TSR_SIZED(tsr_snapshot_options, .verify_once = true), NULL, &snap, &err));
    tsr_snapshot_close(snap);
    assert_int_equal(take_count(), 0);
}

static void a_receipt_covers_only_the_blocks_that_passed(void **state) {
    fixture *f = prepare(state);
    flip_bit(data_file, 5 * BLOCK);
    tsr_snapshot *snap = open_once(f->store);
    tsr_view *header, *view;
    OK(tsr_snapshot_find(snap, "a", &header, &err));
    OK(tsr_view_slice(header, &(tsr_range){BLOCK, 3 * BLOCK, 1}, 1, &view, &err));
    tsr_view_release(view);
    assert_int_equal(take_count(), 2);
    tsr_view_release(header);
    tsr_snapshot_close(snap);

    snap = open_once(f->store);
    OK(tsr_snapshot_find(snap, "a", &header, &err));
    OK(tsr_view_slice(header, &(tsr_range){0, 5 * BLOCK, 1}, 1, &view, &err));
    assert_int_equal(take_count(), 3);
    tsr_view_release(view);
    tsr_view_release(header);
    tsr_snapshot_close(snap);
    for (int reader = 0; reader < 2; reader++)
        FAILS(load_once(f->store), TSR_ERR_CORRUPT, "tensor 'a'");
}

static void checking_writing_and_sending_never_rely(void **state) {
    fixture *f = prepare(state);
    OK(load_once(f->store));
    take_count();
    OK(tsr_store_verify(f->store, NULL, NULL, &err));
    assert_int_equal(take_count(), BLOCKS);
    OK(tsr_store_repair(f->store, NULL, &err));
    assert_true(take_count() >= BLOCKS);

    tsr_snapshot *snap = open_once(f->store);
    OK(tsr_snapshot_verify(snap, NULL, &err));
    assert_int_equal(take_count(), 0);
    OK(tsr_snapshot_pack(snap, NULL, (tsr_sink){discard, NULL}, &err));
    assert_int_equal(take_count(), BLOCKS);
    tsr_snapshot_close(snap);

    put_noise(f->store, "twin", "a", 1, SIZE);
    assert_int_equal(files_in(f->path, ".data").count, 1);
    assert_true(take_count() >= BLOCKS);
}

static tsr_status keep_payload(void *part, const tsr_entry *entry, tsr_error *unused) {
    (void)unused;
    *(tsr_part *)part = entry->parts[0];
    return TSR_OK;
}

static void the_parts_that_a_push_reads_are_hashed(void **state) {
    fixture *f = prepare(state);
    OK(load_once(f->store));
    tsr_snapshot *snap = open_once(f->store);
    OK(tsr_snapshot_verify(snap, NULL, &err));
    tsr_part part;
    const void *bytes;
    OK(tsr_snapshot_entries(snap, keep_payload, &part, &err));
    take_count();
    OK(tsr_part_read(snap, "a", &part, 0, SIZE, &bytes, &err));
    assert_int_equal(take_count(), BLOCKS);
    tsr_snapshot_close(snap);
}

static void verifying_for_a_device_relies(void **state) {
    fixture *f = prepare(state);
    tsr_device *host;
    OK(tsr_device_open(TSR_DEVICE_HOST, 0, &host, &err));
    for (unsigned reader = 0; reader < 2; reader++) {
        tsr_snapshot *snap = open_once(f->store);
        tsr_device_tensor tensor = TSR_SIZED(tsr_device_tensor, .view = NULL);
        OK(tsr_snapshot_find(snap, "a", &tensor.view, &err));
        OK(tsr_device_load(host, &tensor, 1, &TSR_SIZED(tsr_device_options, .verify_only = true), &err));
        assert_int_equal(take_count(), reader ? 0 : BLOCKS);
        tsr_view_release(tensor.view);
        tsr_snapshot_close(snap);
    }
    tsr_device_close(host);
}

/* ---- Changes to the data file ---- */

static void any_write_voids_it_whatever_the_time_of_modification_says(void **state) {
    fixture *f = prepare(state);
    struct stat before;
    assert_int_equal(stat(data_file, &before), 0);
    OK(load_once(f->store));
    flip_bit(data_file, BLOCK);
    assert_int_equal(utimensat(AT_FDCWD, data_file, (struct timespec[]){before.st_atim, before.st_mtim}, 0), 0);
    FAILS(load_once(f->store), TSR_ERR_CORRUPT, "tensor 'a'");
}

static void a_write_voids_it_for_a_reader_that_is_using_it(void **state) {
    fixture *f = prepare(state);
    OK(load_once(f->store));
    tsr_snapshot *snap = open_once(f->store);
    tsr_view *header, *view;
    OK(tsr_snapshot_find(snap, "a", &header, &err));
    OK(tsr_view_slice(header, &(tsr_range){0, 1, 1}, 1, &view, &err));
    tsr_view_release(view);
    tsr_view_release(header);
    flip_bit(data_file, BLOCK);
    FAILS(tsr_snapshot_get(snap, "a", &view, &err), TSR_ERR_CORRUPT, "tensor 'a'");
    tsr_snapshot_close(snap);
}

static void damage_first_block(void) {
    flip_bit(data_file, 0);
}

static void a_write_during_the_check_voids_it(void **state) {
    fixture *f = prepare(state);
    tsr_set_threads(1);
    after_hash = damage_first_block;
    OK(load_once(f->store));
    tsr_set_threads(0);
    FAILS(load_once(f->store), TSR_ERR_CORRUPT, "tensor 'a'");
}

static struct timespec first_hash;

static void note_time(void) {
    clock_gettime(CLOCK_REALTIME_COARSE, &first_hash);
}

/* Recent kernels date a file finely once it has been examined, so the effect of a coarse time cannot be shown. */
static void nothing_is_hashed_in_the_tick_of_the_last_write(void **state) {
    fixture *f = prepare(state);
    flip_bit(data_file, 0);
    flip_bit(data_file, 0);
    after_hash = note_time;
    OK(load_once(f->store));
    struct stat facts;
    assert_int_equal(stat(data_file, &facts), 0);
    assert_true((first_hash.tv_sec - facts.st_ctim.tv_sec) * 1000000000 + first_hash.tv_nsec - facts.st_ctim.tv_nsec >
                10000000);
}

/* The page is dirty before the check, so the second write would not fault unless the check cleaned it. */
static void expect_write_through_mapping_to_be_found(tsr_store *store, const char *path) {
    int fd = open(path, O_RDWR);
    volatile uint8_t *map = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_true(map != MAP_FAILED);
    close(fd);
    map[BLOCK] ^= 0;
    OK(load_once(store));
    map[BLOCK] ^= 1;
    munmap((void *)map, SIZE);
    FAILS(load_once(store), TSR_ERR_CORRUPT, "tensor 'a'");
}

static void a_write_through_a_shared_mapping_voids_it(void **state) {
    expect_write_through_mapping_to_be_found(prepare(state)->store, data_file);
}

static void a_store_in_memory_is_always_hashed(void **state) {
    prepare(state);
    char before[256];
    (void)snprintf(before, sizeof before, "%s", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    setenv("TMPDIR", "/dev/shm", 1);
    void *other;
    assert_int_equal(set_up(&other), 0);
    setenv("TMPDIR", before, 1);
    const fixture *memory = other;
    put_noise(memory->store, NULL, "a", 1, SIZE);
    expect_write_through_mapping_to_be_found(memory->store, files_in(memory->path, ".data").largest);
    tear_down(&other);
}

static void a_cut_file_is_still_an_error(void **state) {
    fixture *f = prepare(state);
    put_noise(f->store, NULL, "one block", 2, BLOCK);
    OK(load_once(f->store));
    tsr_snapshot *snap = open_once(f->store);
    assert_int_equal(truncate(files_in(f->path, ".data").smallest, (off_t)KIB), 0);
    assert_int_equal(truncate(data_file, (off_t)MIB), 0);
    tsr_view *view;
    FAILS(tsr_snapshot_get(snap, "a", &view, &err), TSR_ERR_CORRUPT, "cannot be read");
    FAILS(tsr_snapshot_get(snap, "one block", &view, &err), TSR_ERR_CORRUPT, "cannot be read");
    tsr_snapshot_close(snap);
    FAILS(load_once(f->store), TSR_ERR_CORRUPT, "bytes, expected");
}

static void an_empty_or_missing_file_is_still_an_error(void **state) {
    fixture *f = prepare(state);
    assert_int_equal(truncate(data_file, 0), 0);
    FAILS(load_once(f->store), TSR_ERR_CORRUPT, "bytes, expected");
    assert_int_equal(unlink(data_file), 0);
    FAILS(load_once(f->store), TSR_ERR_CORRUPT, "missing");
}

/* ---- Receipts that are not to be believed ---- */

static void overwrite(const char *path, const void *bytes, size_t size) {
    int fd = open(path, O_WRONLY);
    assert_int_equal(write(fd, bytes, size), size);
    close(fd);
}

static void a_damaged_receipt_is_started_again(void **state) {
    fixture *f = prepare(state);
    OK(load_once(f->store));
    flip_bit(the_receipt(), 0);
    assert_int_equal(hashed_by_load(f->store) % BLOCKS, 0); /* Within the second, the same term begins again. */
    flip_bit(the_receipt(), sizeof(uint64_t));
    assert_int_equal(hashed_by_load(f->store), 1);
    uint8_t ones[KIB / 2];
    memset(ones, 0xFF, sizeof ones);
    overwrite(the_receipt(), ones, sizeof ones);
    assert_true(hashed_by_load(f->store) >= 16);
    assert_int_equal(truncate(the_receipt(), 3), 0);
    assert_int_equal(hashed_by_load(f->store), BLOCKS);
    assert_int_equal(hashed_by_load(f->store), 0);
}

static void a_receipt_that_is_cut_under_a_reader_does_no_harm(void **state) {
    fixture *f = prepare(state);
    tsr_snapshot *snap = open_once(f->store);
    tsr_view *header, *view;
    OK(tsr_snapshot_find(snap, "a", &header, &err));
    OK(tsr_view_slice(header, &(tsr_range){0, 1, 1}, 1, &view, &err));
    tsr_view_release(view);
    tsr_view_release(header);
    assert_int_equal(truncate(the_receipt(), 0), 0);
    assert_int_equal(hashed_by_get(snap), BLOCKS - 1);
}

static void another_versions_receipt_is_not_believed(void **state) {
    fixture *f = prepare(state);
    OK(load_once(f->store));
    assert_int_equal(rename(the_receipt(), scratch(f, "earlier")), 0);
    flip_bit(data_file, BLOCK);
    FAILS(load_once(f->store), TSR_ERR_CORRUPT, "tensor 'a'");
    assert_int_equal(rename(scratch(f, "earlier"), the_receipt()), 0);
    FAILS(load_once(f->store), TSR_ERR_CORRUPT, "tensor 'a'");
}

static void nothing_that_others_could_write_is_used(void **state) {
    fixture *f = prepare(state);
    OK(load_once(f->store));
    const char *paths[] = {folder, the_receipt()};
    for (size_t i = 0; i < 2; i++) {
        struct stat facts;
        assert_int_equal(stat(paths[i], &facts), 0);
        assert_int_equal(facts.st_mode & 077, 0);
        assert_int_equal(chmod(paths[i], 0720), 0);
        assert_int_equal(hashed_by_load(f->store), BLOCKS);
        assert_int_equal(chmod(paths[i], 0700), 0);
        if (geteuid() == 0 && chown(paths[i], 1, (gid_t)-1) == 0) {
            assert_int_equal(hashed_by_load(f->store), BLOCKS);
            assert_int_equal(chown(paths[i], 0, (gid_t)-1), 0);
        }
        const char *aside = scratch(f, "aside");
        assert_int_equal(rename(paths[i], aside), 0);
        assert_int_equal(symlink(aside, paths[i]), 0);
        assert_int_equal(hashed_by_load(f->store), BLOCKS);
        assert_int_equal(unlink(paths[i]), 0);
        assert_int_equal(rename(aside, paths[i]), 0);
        assert_int_equal(hashed_by_load(f->store), 0);
    }
    assert_int_equal(link(paths[1], scratch(f, "second name")), 0);
    assert_int_equal(hashed_by_load(f->store), BLOCKS);
}

static void with_nowhere_to_keep_one_a_reader_verifies(void **state) {
    fixture *f = prepare(state);
    const char *settings[][2] = {{"TSRDB_RECEIPT_SECONDS", "0"},
                                 {"TSRDB_RECEIPT_SECONDS", "10m"},
                                 {"TSRDB_RECEIPTS", data_file},
                                 {"TSRDB_RECEIPTS", scratch(f, "absent/receipts")}};
    for (size_t i = 0; i < 4; i++) {
        unsetenv("TSRDB_RECEIPT_SECONDS");
        setenv(settings[i][0], settings[i][1], 1);
        assert_int_equal(hashed_by_load(f->store) + hashed_by_load(f->store), 2 * BLOCKS);
    }
    setenv("TSRDB_RECEIPTS", folder, 1);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, usual.rlim_max});
    tsr_status status = load_once(f->store);
    setrlimit(RLIMIT_FSIZE, &usual);
    OK(status);
    assert_int_equal(take_count(), BLOCKS);
}

static void receipts_expire_and_old_ones_are_removed(void **state) {
    fixture *f = prepare(state);
    OK(load_once(f->store));
    const char *names[] = {"receipts/old.receipt", "receipts/old.txt"};
    for (size_t i = 0; i < 2; i++) {
        int fd = creat(scratch(f, names[i]), 0600);
        assert_int_equal(futimens(fd, (struct timespec[]){{1, 0}, {1, 0}}), 0);
        close(fd);
    }
    sleep(1);
    assert_int_equal(hashed_by_load(f->store), 0);
    setenv("TSRDB_RECEIPT_SECONDS", "1", 1);
    assert_int_equal(hashed_by_load(f->store), BLOCKS);
    assert_int_equal(access(scratch(f, names[0]), F_OK), -1);
    assert_int_equal(access(scratch(f, names[1]), F_OK), 0);
}

/* ---- Several workers ---- */

static pid_t start_worker(tsr_store *store, int gate, bool whole) {
    pid_t child = fork();
    if (child != 0)
        return child;
    char go;
    tsr_view *view;
    if (gate >= 0 && read(gate, &go, 1) != 1)
        _exit(1);
    _exit((int)(whole ? load_once(store) : tsr_snapshot_get(open_once(store), "a", &view, NULL)));
}

static void eight_workers_share_one_hashing(void **state) {
    fixture *f = prepare(state);
    int gate[2], status;
    assert_int_equal(pipe(gate), 0);
    for (int i = 0; i < 8; i++)
        start_worker(f->store, gate[0], i % 2);
    assert_int_equal(write(gate[1], "12345678", 8), 8);
    for (int i = 0; i < 8; i++) {
        assert_true(wait(&status) > 0);
        assert_int_equal(status, 0);
    }
    close(gate[0]);
    close(gate[1]);
    assert_in_range(take_count(), BLOCKS, BLOCKS * 3 / 2);
}

static void stop(void) {
    (void)raise(SIGSTOP);
}

static void no_one_hangs_on_a_worker_that_stopped_or_died_in_a_block(void **state) {
    fixture *f = prepare(state);
    for (int dead = 0; dead < 2; dead++) {
        assert_int_equal(chmod(data_file, 0644), 0); /* A new version. */
        tsr_set_threads(1);
        after_hash = stop;
        pid_t child = start_worker(f->store, -1, true);
        after_hash = NULL;
        tsr_set_threads(0);
        assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
        if (dead)
            kill(child, SIGKILL);
        unsigned count = dead ? hashed_by_load(f->store) : hashed_by_get(open_once(f->store));
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
        assert_int_equal(count, BLOCKS);
        assert_int_equal(hashed_by_load(f->store), 0);
    }
}

int main(void) {
    hashed = mmap(NULL, sizeof *hashed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_later_reader_hashes_nothing),
        STORE_TEST(the_default_neither_leaves_a_receipt_nor_reads_one),
        STORE_TEST(the_option_lies_beyond_the_struct_of_release_0_1),
        STORE_TEST(refreshes_tokens_and_the_newest_rely_too),
        STORE_TEST(a_receipt_covers_only_the_blocks_that_passed),
        STORE_TEST(checking_writing_and_sending_never_rely),
        STORE_TEST(the_parts_that_a_push_reads_are_hashed),
        STORE_TEST(verifying_for_a_device_relies),
        STORE_TEST(any_write_voids_it_whatever_the_time_of_modification_says),
        STORE_TEST(a_write_voids_it_for_a_reader_that_is_using_it),
        STORE_TEST(a_write_during_the_check_voids_it),
        STORE_TEST(nothing_is_hashed_in_the_tick_of_the_last_write),
        STORE_TEST(a_write_through_a_shared_mapping_voids_it),
        STORE_TEST(a_store_in_memory_is_always_hashed),
        STORE_TEST(a_cut_file_is_still_an_error),
        STORE_TEST(an_empty_or_missing_file_is_still_an_error),
        STORE_TEST(a_damaged_receipt_is_started_again),
        STORE_TEST(a_receipt_that_is_cut_under_a_reader_does_no_harm),
        STORE_TEST(another_versions_receipt_is_not_believed),
        STORE_TEST(nothing_that_others_could_write_is_used),
        STORE_TEST(with_nowhere_to_keep_one_a_reader_verifies),
        STORE_TEST(receipts_expire_and_old_ones_are_removed),
        STORE_TEST(eight_workers_share_one_hashing),
        STORE_TEST(no_one_hangs_on_a_worker_that_stopped_or_died_in_a_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
