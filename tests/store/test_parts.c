/* Moving a collection as entries and parts. */
#include <xxhash.h>

#include "fixture.h"
#include "tsrdb_parts.h"

typedef struct {
    tsr_entry entry;
    uint8_t form[64];
} kept_entry;

static tsr_status keep_entry(void *context, const tsr_entry *entry, tsr_error *error) {
    (void)error;
    kept_entry *kept = context;
    kept->entry = *entry;
    kept->entry.name = "t";
    kept->entry.form = memcpy(kept->form, entry->form, entry->form_size);
    return TSR_OK;
}

/* Of a collection with one tensor, "t". */
static void take_entry(tsr_snapshot *snap, kept_entry *out) {
    OK(tsr_snapshot_entries(snap, keep_entry, out, &err));
}

typedef struct {
    const void *data;
    size_t size;
} all_at_once;

static tsr_status give(void *context, const void **data, size_t *size, tsr_error *error) {
    (void)error;
    *data = ((const all_at_once *)context)->data;
    *size = ((const all_at_once *)context)->size;
    return TSR_OK;
}

static void a_part_has_the_digest_of_the_format(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "t", 1, 300 * KIB);
    uint8_t *bytes = noise(1, 300 * KIB);
    const uint64_t checksums[] = {XXH3_64bits(bytes, 256 * KIB), XXH3_64bits(bytes + 256 * KIB, 44 * KIB)};
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_part part = {.size = 300 * KIB, .digest = XXH3_64bits(checksums, sizeof checksums)};
    assert_true(tsr_snapshot_find_part(snap, "t", &part));
    assert_true(tsr_snapshot_find_part(snap, "another name", &part));

    const void *data;
    OK(tsr_part_read(snap, "t", &part, 5, 10, &data, &err));
    assert_memory_equal(data, bytes + 5, 5);
    FAILS(tsr_part_read(snap, "t", &part, 5, 300 * KIB + 1, &data, &err), TSR_ERR_RANGE, NULL);
    part.digest++;
    assert_false(tsr_snapshot_find_part(snap, "t", &part));
    tsr_snapshot_close(snap);
    free(bytes);
}

static void bytes_that_are_not_the_part_fail_the_transaction(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "t", 1, KIB);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    kept_entry kept;
    take_entry(snap, &kept);
    uint8_t *other = noise(2, 2 * KIB);
    for (size_t size = 0; size <= 2 * KIB; size += KIB) {
        tsr_txn *txn = begin(f->store);
        tsr_part_source source = {give, &(all_at_once){other, size}};
        FAILS(tsr_txn_put_part(txn, "copy", "t", kept.entry.parts, source, &err), TSR_ERR_CORRUPT, "expected");
        FAILS(tsr_txn_commit(txn, NULL, &err), TSR_ERR_ARGUMENT, "failed earlier");
        tsr_txn_close(txn);
    }
    free(other);
    tsr_snapshot_close(snap);
}

static void an_entry_must_agree_with_its_parts(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "t", 1, 100);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    kept_entry kept;
    take_entry(snap, &kept);
    tsr_txn *txn = begin(f->store);
    FAILS(tsr_txn_put_entry(txn, "copy", &kept.entry, &err), TSR_ERR_NOT_FOUND, "has not been given");
    OK(tsr_txn_copy_part(txn, "copy", "t", kept.entry.parts, snap, &err));

    tsr_entry wrong = kept.entry;
    wrong.form = (const uint8_t[]){TSR_DTYPE_U8, 1, 101};
    FAILS(tsr_txn_put_entry(txn, "copy", &wrong, &err), TSR_ERR_CORRUPT, "size");
    wrong = kept.entry;
    wrong.parts[wrong.part_count] = wrong.parts[0];
    wrong.parts[wrong.part_count++].role = 3;
    FAILS(tsr_txn_put_entry(txn, "copy", &wrong, &err), TSR_ERR_CORRUPT, "metadata");
    wrong = kept.entry;
    wrong.name = NULL;
    FAILS(tsr_txn_put_entry(txn, "copy", &wrong, &err), TSR_ERR_CORRUPT, "metadata");

    OK(tsr_txn_put_entry(txn, "copy", &kept.entry, &err));
    commit(txn);
    assert_stored(f->store, "copy", "t", 1, 100);
    tsr_snapshot_close(snap);
}

static void a_linked_store_outlasts_the_collection(void **state) {
    fixture *f = *state;
    put_noise(f->store, "other", "u", 2, 10);
    put_noise(f->store, NULL, "t", 1, 100 * KIB);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    OK(tsr_snapshot_link(snap, scratch(f, "linked"), &err));
    OK(tsr_store_drop(f->store, NULL, NULL, NULL, &err));

    OK(tsr_store_open(scratch(f, "linked"), NULL, &f->other, &err));
    assert_string_equal(collections_in(f->other), "main");
    assert_stored(f->other, NULL, "t", 1, 100 * KIB);
    FAILS(tsr_snapshot_link(snap, scratch(f, "too late"), &err), TSR_ERR_IO, "cannot link");
    tsr_store *none;
    FAILS(tsr_store_open(scratch(f, "too late"), NULL, &none, &err), TSR_ERR_NOT_FOUND, "there is no store");
    tsr_snapshot_close(snap);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_part_has_the_digest_of_the_format),
        STORE_TEST(bytes_that_are_not_the_part_fail_the_transaction),
        STORE_TEST(an_entry_must_agree_with_its_parts),
        STORE_TEST(a_linked_store_outlasts_the_collection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
