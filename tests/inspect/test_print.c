/* How each dtype prints. tests/oracle compares the layout of rows with NumPy's. */
#include <math.h>

#include "tensor/tensors.h"
#include "tsrdb_inspect.h"
#include "tsrdb_quant.h"

#define OPTIONS(...) (&TSR_SIZED(tsr_print_options, __VA_ARGS__))

static void assert_view_prints(tsr_view *view, const char *text, const tsr_print_options *options,
                               const char *expected) {
    parsed_slice slice = parse(view, text);
    collected all = {0};
    assert_ok(tsr_view_print(view, slice.ranges, slice.count, options, (tsr_sink){collect, &all}, NULL));
    assert_string_equal(all.data, expected);
    free(all.data);
}

static void assert_prints(tsr_tensor tensor, const char *text, const tsr_print_options *options, const char *expected) {
    tsr_view *view = wrap(tensor);
    assert_view_prints(view, text, options, expected);
    tsr_view_release(view);
}

static void integers_print_exactly(void **state) {
    (void)state;
    const int64_t extremes[] = {INT64_MIN, INT64_MAX, -1};
    assert_prints(TENSOR(I64, extremes, SHAPE(2)), "", NULL, "[-9223372036854775808  9223372036854775807]");
    assert_prints(TENSOR(U64, extremes, SHAPE(3)), "2", NULL, "18446744073709551615");
    assert_prints(TENSOR(BOOL, "\0\7", SHAPE(2)), "", NULL, "[False  True]");
    assert_prints(TENSOR(QINT32, extremes, SHAPE(2)), "", NULL, "[          0 -2147483648]");
}

static void packed_values_print_unpacked(void **state) {
    (void)state;
    assert_prints(TENSOR(QUINT4X2, "\x21\x43\x65\x87\x09", SHAPE(3, 3)), "", NULL, "[[1 2 3]\n [4 5 6]\n [7 8 9]]");
    assert_prints(TENSOR(QUINT2X4, "\x39\x01", SHAPE(5)), "::-1", NULL, "[1 0 3 2 1]");
    assert_prints(TENSOR(I4, "\x78\x0F", SHAPE(3)), "", NULL, "[-8  7 -1]");
    assert_prints(TENSOR(I2, "\x39", SHAPE(4)), "", NULL, "[ 1 -2 -1  0]");
    assert_prints(TENSOR(F4_E2M1, "\x10\xF3", SHAPE(4)), "1:", NULL, "[ 0.5  1.5 -6  ]");
}

static void floats_line_up_on_their_points(void **state) {
    (void)state;
    const double values[] = {0.5, -12, 1e-7, NAN, -INFINITY, 1.0 / 3};
    assert_prints(TENSOR(F64, values, SHAPE(3, 2)), "", NULL,
                  "[[   0.5       -12       ]\n"
                  " [   1e-07     nan       ]\n"
                  " [-inf           0.333333]]");
    assert_prints(TENSOR(F64, values, SHAPE(6)), "5", OPTIONS(.precision = 17), "0.33333333333333331");
    assert_prints(TENSOR(BF16, "\x80\x3F\x20\xC0", SHAPE(2)), "", NULL, "[ 1   -2.5]");
}

static void complex_numbers_print_as_a_plus_bj(void **state) {
    (void)state;
    const float single[] = {1, 2, -0.5F, -0.0F, NAN, -NAN};
    const double wide[] = {1e300, -INFINITY};
    assert_prints(TENSOR(C64, single, SHAPE(3)), "", NULL, "[    1+2j  -0.5-0j nan+nanj]");
    assert_prints(TENSOR(C128, wide, SHAPE(1)), "", NULL, "[1e+300-infj]");
    assert_prints(TENSOR(C32, "\0\x3C\0\xC0", SHAPE(1)), "0", NULL, "1-2j");
}

static void opaque_units_and_blocks_print_in_hex(void **state) {
    (void)state;
    assert_prints(TENSOR(BITS2X4, "\x05\xF0", SHAPE(2)), "", NULL, "[0x05 0xf0]");
    assert_prints(TENSOR(BITS16, "\x34\x02", SHAPE(1)), "", NULL, "[0x0234]");
    assert_prints(TENSOR(F6_E2M3, "\xC1\x2F\x82\x15", SHAPE(5)), "", NULL, "[0x01 0x3f 0x22 0x20 0x15]");

    const uint8_t blocks[3][18] = {{0xA0}, {0, 0x3C, 0x0F, 0x98}, {[17] = 0xC2}};
    const tsr_tensor tensor = TENSOR(Q4_0, blocks, SHAPE(96));
    assert_prints(tensor, "32:50:16", NULL, "[ 7 -8]");
    assert_prints(tensor, "33", OPTIONS(.raw = true), "003c0f980000000000000000000000000000");
    assert_prints(tensor, "64:62:-1", OPTIONS(.raw = true),
                  "[0000000000000000000000000000000000c2 003c0f980000000000000000000000000000]");
    assert_prints(tensor, "31::33", OPTIONS(.raw = true),
                  "[a00000000000000000000000000000000000 0000000000000000000000000000000000c2]");
}

static void quantized_tensors_print_as_values_or_as_stored(void **state) {
    (void)state;
    const int8_t stored[] = {1, 2, -3, 4}, zero_points[] = {0, 1};
    const float scales[] = {0.5F, 10};
    const tsr_quant *per_row = QUANT(AFFINE, .zero_dtype = TSR_DTYPE_I8, .block = (uint64_t[]){1, 0}, .count = 2,
                                     .scales = scales, .zero_points = zero_points);
    tsr_view *view = wrap(TENSOR(QINT8, stored, SHAPE(2, 2), .quant = per_row)), *row = NULL;
    assert_view_prints(view, ":,0", NULL, "[  0.5 -40  ]");
    assert_view_prints(view, "", OPTIONS(.raw = true), "[[ 1  2]\n [-3  4]]");
    assert_ok(tsr_view_slice(view, &(tsr_range){1, 0, 0}, 1, &row, NULL));
    assert_view_prints(row, "::-1", NULL, "[ 30 -40]");
    tsr_view_release(row);
    tsr_view_release(view);
}

static void every_dtype_prints_at_the_highest_rank(void **state) {
    (void)state;
    uint8_t *bytes = random_bytes(4096);
    uint64_t shape[TSR_MAX_RANK];
    for (size_t axis = 0; axis < TSR_MAX_RANK; axis++)
        shape[axis] = axis + 1 < TSR_MAX_RANK ? 1 : 256;
    for (size_t i = 0; i < TSR_COUNT_OF(every_dtype); i++) {
        tsr_view *view = wrap(
            sized(TSR_SIZED(tsr_tensor, .dtype = every_dtype[i], .rank = TSR_MAX_RANK, .shape = shape, .data = bytes)));
        collected all = {0};
        assert_ok(tsr_view_print(view, NULL, 0, OPTIONS(.line_width = UINT32_MAX), (tsr_sink){collect, &all}, NULL));
        assert_int_equal(strspn(all.data, "["), TSR_MAX_RANK);
        assert_int_equal(strspn(all.data + all.size - TSR_MAX_RANK, "]"), TSR_MAX_RANK);
        size_t words = 0;
        for (char *word = strtok(all.data, "[] "); word; word = strtok(NULL, "[] "))
            words++;
        const tsr_dtype_info *info = tsr_dtype_describe(every_dtype[i]);
        bool hex_blocks = info->kind == TSR_KIND_BLOCK && !tsr_dtype_converts(info->dtype);
        assert_int_equal(words, hex_blocks ? 256 / info->unit_values : 256);
        free(all.data);
        tsr_view_release(view);
    }
    free(bytes);
}

static void only_what_is_printed_is_read_and_damage_prints_nothing(void **state) {
    (void)state;
    static const uint8_t values[100][100] = {[0][0] = 1, [50][50] = 200, [99][99] = 9};
    const tsr_tensor tensor = TENSOR(U8, values, SHAPE(100, 100));
    watched_view watched;
    assert_view_prints(watch(&watched, tensor, 5050), "", OPTIONS(.edge_items = 1), "[[1 ... 0]\n ...\n [0 ... 9]]");
    assert_true(watched.verified <= 8);

    collected all = {0};
    assert_int_equal(tsr_view_print(watch(&watched, tensor, 9999), NULL, 0, OPTIONS(.threshold = UINT64_MAX),
                                    (tsr_sink){collect, &all}, NULL),
                     TSR_ERR_CORRUPT);
    assert_int_equal(all.pieces, 0);
}

static void a_failing_sink_or_a_bad_option_ends_the_print(void **state) {
    (void)state;
    tsr_view *view = wrap(TENSOR(U8, "a", SHAPE(1)));
    tsr_error err;
    assert_int_equal(tsr_view_print(view, NULL, 0, NULL, (tsr_sink){refuse, NULL}, &err), TSR_ERR_IO);
    assert_mentions(&err, "the sink is full");
    assert_int_equal(tsr_view_print(view, NULL, 0, OPTIONS(.precision = 18), (tsr_sink){refuse, NULL}, NULL),
                     TSR_ERR_ARGUMENT);
    tsr_view_release(view);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_print_exactly),
        cmocka_unit_test(packed_values_print_unpacked),
        cmocka_unit_test(floats_line_up_on_their_points),
        cmocka_unit_test(complex_numbers_print_as_a_plus_bj),
        cmocka_unit_test(opaque_units_and_blocks_print_in_hex),
        cmocka_unit_test(quantized_tensors_print_as_values_or_as_stored),
        cmocka_unit_test(every_dtype_prints_at_the_highest_rank),
        cmocka_unit_test(only_what_is_printed_is_read_and_damage_prints_nothing),
        cmocka_unit_test(a_failing_sink_or_a_bad_option_ends_the_print),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
