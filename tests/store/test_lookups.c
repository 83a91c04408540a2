/* Lookup of many names, and of rows. */
#include <unistd.h>

#include "store/io/index_writer.h"

#include "fixture.h"
#include "tsrdb_quant.h"

static void assert_noise(const tsr_view *view, uint64_t seed, size_t size) {
    uint8_t *expected = noise(seed, size);
    assert_int_equal(tsr_view_tensor(view)->size, size);
    assert_memory_equal(tsr_view_tensor(view)->data, expected, size);
    free(expected);
}

static void a_batch_comes_in_the_callers_order_or_not_at_all(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "big", 1, MIB + 1);
    put_noise(f->store, NULL, "tiny", 2, 9);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_view *views[3];
    OK(tsr_snapshot_get_many(snap, NULL, 0, NULL, &err));
    OK(tsr_snapshot_get_many(snap, (const char *[]){"tiny", "big", "tiny"}, 3, views, &err));
    assert_noise(views[0], 2, 9);
    assert_noise(views[1], 1, MIB + 1);
    assert_noise(views[2], 2, 9);
    for (size_t i = 0; i < 3; i++)
        tsr_view_release(views[i]);
    FAILS(tsr_snapshot_get_many(snap, (const char *[]){"big", "z", "a"}, 3, views, &err), TSR_ERR_NOT_FOUND, "'z'");
    assert_true(!views[0] && !views[1] && !views[2]);
    FAILS(tsr_snapshot_get_many(snap, (const char *[]){"big", NULL}, 2, views, &err), TSR_ERR_ARGUMENT, NULL);
    tsr_snapshot_close(snap);
}

static void a_batch_from_a_file_that_was_cut_is_an_error_and_no_signal(void **state) {
    fixture *f = *state;
    enum { COUNT = 300 };
    char texts[COUNT][8];
    const char *names[COUNT];
    tsr_txn *txn = begin(f->store);
    for (int i = 0; i < COUNT; i++) {
        snprintf(texts[i], sizeof texts[i], "%03d", i);
        stage_noise(txn, NULL, names[i] = texts[i], (uint64_t)i, 1000);
    }
    commit(txn);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    assert_int_equal(truncate(files_in(f->path, ".data").largest, 128 * KIB), 0);
    tsr_view *views[COUNT];
    FAILS(tsr_snapshot_get_many(snap, names, COUNT, views, &err), TSR_ERR_CORRUPT, "cannot be read");
    for (size_t i = 0; i < COUNT; i++)
        assert_null(views[i]);
    tsr_snapshot_close(snap);
}

/* A later release's headers may be so long that LMDB gives them pages of their own. */
static void searches_in_step_find_what_liblmdb_finds(void **state) {
    fixture *f = *state;
    enum { KEYS = 3000, LONGEST = 5000 };
    static char texts[KEYS][8];
    static tsr_pair entries[KEYS];
    uint8_t *bytes = noise(4, LONGEST);
    tsr_index_writer writer;
    OK(tsr_index_start(&writer, f->root, (uint64_t)KEYS * LONGEST, &err));
    for (size_t i = 0; i < KEYS; i++) {
        snprintf(texts[i], sizeof texts[i], "%04zu", i);
        entries[i] = (tsr_pair){.key = tsr_string_bytes(texts[i])};
        if (i % 2)
            OK(tsr_index_append(&writer, entries[i].key, tsr_bytes_of(bytes, (i - 1) * 37 % LONGEST), &err));
    }
    tsr_layer layer;
    tsr_index *index;
    OK(tsr_index_finish(&writer, &(tsr_index_origin){.manifest = TSR_NO_BYTES}, &layer, &err));
    tsr_index_writer_close(&writer);
    OK(tsr_index_open(f->root, &layer, &index, &err));
    OK(tsr_index_get_many(index, entries, KEYS, &err));
    for (size_t i = 0; i < KEYS; i++) {
        tsr_bytes expected;
        OK(tsr_index_get(index, entries[i].key, &expected, &err));
        assert_int_equal(expected.data != NULL, i % 2);
        assert_ptr_equal(entries[i].value.data, expected.data);
        assert_int_equal(entries[i].value.size, expected.size);
    }
    tsr_index_release(index);
    free(bytes);
}

static bool bit_at(const uint8_t *bytes, uint64_t index) {
    return bytes[index / 8] >> index % 8 & 1;
}

static void rows_narrower_than_bytes_are_repacked(void **state) {
    (void)state;
    const struct {
        tsr_dtype dtype;
        uint64_t bits;
    } cases[] = {{TSR_DTYPE_U2, 2}, {TSR_DTYPE_I4, 4}, {TSR_DTYPE_F6_E2M3, 6}};
    const int64_t rows[] = {4, -5, 3, 3, 1};
    uint8_t *bytes = noise(3, 64);
    for (size_t i = 0; i < 3 * 9; i++) {
        uint64_t shape[] = {5, 1 + i / 3}, row_bits = shape[1] * cases[i % 3].bits, size = (5 * row_bits + 7) / 8;
        tsr_tensor tensor =
            TSR_SIZED(tsr_tensor, .dtype = cases[i % 3].dtype, .rank = 2, .shape = shape, .data = bytes, .size = size);
        tsr_view *view;
        OK(tsr_view_wrap(&tensor, "narrow", NULL, NULL, &view, &err));
        uint8_t *out = memset(malloc(size), 0xFF, size);
        FAILS(tsr_view_take(view, NULL, 0, rows, 5, out, size - 1, &err), TSR_ERR_BUFFER, "the copy needs");
        OK(tsr_view_take(view, NULL, 0, rows, 5, out, size, &err));
        for (uint64_t bit = 0; bit < 8 * size; bit++) {
            uint64_t row = bit / row_bits;
            assert_int_equal(bit_at(out, bit),
                             row < 5 && bit_at(bytes, (uint64_t)(rows[row] + 5) % 5 * row_bits + bit % row_bits));
        }
        free(out);
        tsr_view_release(view);
    }
    free(bytes);
}

static void rows_come_from_strided_memory(void **state) {
    (void)state;
    const int16_t values[] = {0, 1, 2, 3, 4, 5};
    tsr_tensor transposed = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_I16, .rank = 2, .shape = (uint64_t[]){3, 2},
                                      .strides = (int64_t[]){2, 6}, .data = values, .size = sizeof values);
    tsr_view *view;
    OK(tsr_view_wrap(&transposed, "t", NULL, NULL, &view, &err));
    int16_t out[4];
    OK(tsr_view_take(view, NULL, 0, (int64_t[]){-1, 0}, 2, out, sizeof out, &err));
    assert_memory_equal(out, ((int16_t[]){2, 5, 0, 3}), sizeof out);
    FAILS(tsr_view_take(view, NULL, 0, (int64_t[]){3}, 1, out, sizeof out, &err), TSR_ERR_RANGE, "index 3");
    FAILS(tsr_view_take(view, NULL, 0, NULL, 1, out, sizeof out, &err), TSR_ERR_ARGUMENT, NULL);
    tsr_view_release(view);
}

static void rows_verify_only_their_own_scales(void **state) {
    fixture *f = *state;
    enum { ROWS = 3 * 256 * KIB / sizeof(float) }; /* Three blocks of scales. */
    int8_t *codes = memset(malloc(ROWS), 2, ROWS);
    float *scales = malloc(ROWS * sizeof *scales), out[2];
    for (size_t i = 0; i < ROWS; i++)
        scales[i] = (float)(i + 1);
    tsr_quant quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F32,
                                .block = (uint64_t[]){1, 0}, .count = ROWS, .scales = scales);
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_QINT8, .rank = 2, .shape = (uint64_t[]){ROWS, 1},
                                  .data = codes, .size = ROWS, .quant = &quant);
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_put(txn, NULL, "table", &tensor, &err));
    commit(txn);
    flip_bit(files_in(f->path, ".data").largest, 480 * KIB); /* In the second, with the codes before or after. */

    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_view *view;
    OK(tsr_snapshot_find(snap, "table", &view, &err));
    OK(tsr_view_convert_rows(view, NULL, 0, (int64_t[]){-1, 4}, 2, TSR_DTYPE_F32, out, sizeof out, &err));
    assert_true(out[0] == 2.0F * ROWS && out[1] == 10);
    FAILS(tsr_view_convert_rows(view, NULL, 0, (int64_t[]){0, ROWS / 2}, 2, TSR_DTYPE_F32, out, sizeof out, &err),
          TSR_ERR_CORRUPT, "'table'");
    FAILS(tsr_view_convert_rows(view, NULL, 0, (int64_t[]){0, 1, 2}, 3, TSR_DTYPE_F32, out, sizeof out, &err),
          TSR_ERR_BUFFER, NULL);
    tsr_view_release(view);
    tsr_snapshot_close(snap);
    free(codes);
    free(scales);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_batch_comes_in_the_callers_order_or_not_at_all),
        STORE_TEST(a_batch_from_a_file_that_was_cut_is_an_error_and_no_signal),
        STORE_TEST(searches_in_step_find_what_liblmdb_finds),
        cmocka_unit_test(rows_narrower_than_bytes_are_repacked),
        cmocka_unit_test(rows_come_from_strided_memory),
        STORE_TEST(rows_verify_only_their_own_scales),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
