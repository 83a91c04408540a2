/* Dtypes, sizes, the checks on a description, and wrapped views. */
#include <float.h>
#include <math.h>

#include "tensor/tensors.h"

static const _Alignas(16) uint8_t zeros[512];
static const float ones[] = {1, 1, 1, 1, 1, 1};

static void assert_refused(tsr_tensor tensor, tsr_status expected, const char *words) {
    tsr_checked_tensor checked;
    tsr_error err;
    tsr_view *view = (tsr_view *)&checked;
    assert_int_equal(tsr_tensor_check(&tensor, "w", false, &checked, NULL), expected);
    assert_int_equal(tsr_view_wrap(&tensor, "w", NULL, NULL, &view, &err), expected);
    assert_null(view);
    assert_mentions(&err, "tensor 'w'");
    assert_mentions(&err, words);
}

static void every_dtype_is_found_by_name_and_tag(void **state) {
    (void)state;
    for (size_t i = 0; i < TSR_COUNT_OF(every_dtype); i++) {
        tsr_dtype parsed = TSR_DTYPE_LIMIT;
        assert_ok(tsr_dtype_parse(tsr_dtype_name(every_dtype[i]), &parsed, NULL));
        assert_int_equal(parsed, every_dtype[i]);
        assert_int_equal(tsr_dtype_describe(parsed)->dtype, parsed);
    }
    tsr_dtype parsed;
    assert_int_equal(tsr_dtype_parse("unknown", &parsed, NULL), TSR_ERR_DTYPE);
    assert_null(tsr_dtype_describe((tsr_dtype)38));
    assert_null(tsr_dtype_describe((tsr_dtype)-1));
    assert_string_equal(tsr_dtype_name(TSR_DTYPE_LIMIT), "unknown");
}

static void payload_sizes_round_up_to_bytes_and_never_wrap(void **state) {
    (void)state;
    static const struct {
        tsr_dtype dtype;
        uint32_t rank;
        uint64_t shape[3], size; /* A size of UINT64_MAX stands for TSR_ERR_SHAPE. */
    } cases[] = {
        {TSR_DTYPE_C128, 0, {0}, 16},
        {TSR_DTYPE_QUINT4X2, 2, {3, 3}, 5},
        {TSR_DTYPE_QUINT2X4, 1, {5}, 2},
        {TSR_DTYPE_F6_E2M3, 1, {5}, 4},
        {TSR_DTYPE_BITS4X2, 1, {5}, 5},
        {TSR_DTYPE_Q4_K, 2, {3, 512}, 864},
        {TSR_DTYPE_U8, 1, {INT64_MAX}, INT64_MAX},
        {TSR_DTYPE_F64, 3, {INT64_MAX, INT64_MAX, 0}, 0},
        {TSR_DTYPE_U8, 2, {0, (uint64_t)INT64_MAX + 1}, UINT64_MAX},
        {TSR_DTYPE_U8, 2, {1ULL << 32, 1ULL << 32}, UINT64_MAX},
        {TSR_DTYPE_F16, 1, {1ULL << 62}, UINT64_MAX},
        {TSR_DTYPE_C128, 1, {1ULL << 60}, UINT64_MAX},
        {TSR_DTYPE_Q8_0, 1, {INT64_MAX - 31}, UINT64_MAX},
        {TSR_DTYPE_Q8_0, 2, {32, 16}, UINT64_MAX},
        {TSR_DTYPE_Q8_0, 0, {0}, UINT64_MAX},
        {TSR_DTYPE_U8, TSR_MAX_RANK + 1, {0}, UINT64_MAX},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        uint64_t size = UINT64_MAX;
        tsr_status status = tsr_payload_size(cases[i].dtype, cases[i].rank, cases[i].shape, &size, NULL);
        assert_int_equal(status, cases[i].size == UINT64_MAX ? TSR_ERR_SHAPE : TSR_OK);
        assert_int_equal(size, cases[i].size);
    }
}

static void a_tensor_that_contradicts_itself_is_refused_with_the_numbers(void **state) {
    (void)state;
    assert_refused(TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_F32, SHAPE(2, 3), .data = zeros, .size = 20), TSR_ERR_SHAPE,
                   "has 20 bytes, but f32 [2, 3] needs 24");
    assert_refused(TSR_SIZED(tsr_tensor, .dtype = (tsr_dtype)999, .data = zeros), TSR_ERR_DTYPE, "999");
    assert_refused(TSR_SIZED(tsr_tensor, .rank = 1, .data = zeros), TSR_ERR_ARGUMENT, "shape is NULL");
    assert_refused(TENSOR(U4, zeros, SHAPE(2, 3), .strides = (int64_t[]){2, 1}), TSR_ERR_SHAPE, "divisible by 2");
    assert_refused(TENSOR(U8, zeros, SHAPE(2, 2), .strides = (int64_t[]){INT64_MIN, 1}), TSR_ERR_SHAPE, "axis 0");
    assert_refused(TENSOR(U8, zeros, SHAPE(2), .shard = &(tsr_shard){(uint64_t[]){4}, (uint64_t[]){3}}), TSR_ERR_SHAPE,
                   "[2] at [3] does not fit the global shape [4]");
    assert_refused(TENSOR(U8, zeros, SHAPE(2), .shard = &(tsr_shard){(uint64_t[]){4}, (uint64_t[]){UINT64_MAX}}),
                   TSR_ERR_SHAPE, "does not fit");

    tsr_checked_tensor checked;
    tsr_tensor no_data = TENSOR(U8, NULL, SHAPE(2)), empty = TENSOR(U8, NULL, SHAPE(0));
    assert_int_equal(tsr_tensor_check(&no_data, "w", false, &checked, NULL), TSR_ERR_ARGUMENT);
    assert_int_equal(tsr_tensor_check(NULL, "w", false, &checked, NULL), TSR_ERR_ARGUMENT);
    assert_ok(tsr_tensor_check(&empty, "w", false, &checked, NULL));
}

static void packed_strides_are_dropped(void **state) {
    (void)state;
    const tsr_tensor packed[] = {
        TENSOR(F32, zeros, SHAPE(2, 1, 3), .strides = (int64_t[]){12, -77, 4}),
        TENSOR(U4, zeros, SHAPE(1, 5), .strides = (int64_t[]){0, 1}),
        TENSOR(Q8_0, zeros, SHAPE(2, 64), .strides = (int64_t[]){68, 34}),
        TENSOR(F32, zeros, SHAPE(0, 3), .strides = (int64_t[]){1, 1}),
    };
    for (size_t i = 0; i < TSR_COUNT_OF(packed); i++) {
        tsr_checked_tensor checked;
        assert_ok(tsr_tensor_check(&packed[i], "w", false, &checked, NULL));
        assert_null(checked.tensor.strides);
    }
}

static void missing_or_misshapen_parameters_are_refused(void **state) {
    (void)state;
    const uint64_t groups[] = {1, 2};
    tsr_quant good =
        *QUANT(AFFINE, .zero_dtype = TSR_DTYPE_I8, .block = groups, .count = 6, .scales = ones, .zero_points = zeros);
    tsr_quant quant = good;
    tsr_tensor tensor = TENSOR(QINT8, zeros, SHAPE(2, 5), .quant = &quant);
    tsr_view_release(wrap(tensor));

    quant.count = 4;
    assert_refused(tensor, TSR_ERR_QUANT, "found 4 scales, expected 6 for shape [2, 5] in blocks of [1, 2]");
    quant = good, quant.scheme = (tsr_scheme)3;
    assert_refused(tensor, TSR_ERR_QUANT, "scheme is 3");
    quant = good, quant.scheme = TSR_SCHEME_SYMMETRIC;
    assert_refused(tensor, TSR_ERR_QUANT, "zero points are given");
    quant = good, quant.scales = NULL;
    assert_refused(tensor, TSR_ERR_QUANT, "scales are missing");
    quant = good, quant.zero_points = NULL;
    assert_refused(tensor, TSR_ERR_QUANT, "zero points are missing");
    quant = good, quant.scale_dtype = TSR_DTYPE_I32;
    assert_refused(tensor, TSR_ERR_QUANT, "scales are i32");
    quant = good, quant.zero_dtype = TSR_DTYPE_I4;
    assert_refused(tensor, TSR_ERR_QUANT, "zero points are i4");
    const float offsets[] = {-FLT_MAX, 0, 0, 0, 0, -INFINITY};
    quant = good, quant.zero_dtype = TSR_DTYPE_F32, quant.zero_points = offsets;
    assert_refused(tensor, TSR_ERR_QUANT, "zero point 5");
    assert_refused(TENSOR(BOOL, zeros, SHAPE(2, 5), .quant = &good), TSR_ERR_QUANT, "bool takes no");
}

static void exactly_the_finite_positive_scales_pass(void **state) {
    (void)state;
    /* How many bit patterns of each type are finite and above zero. */
    static const struct {
        tsr_dtype dtype;
        unsigned first, count;
    } types[] = {
        {TSR_DTYPE_F16, 1, 31 * 1024 - 1},
        {TSR_DTYPE_BF16, 1, 255 * 128 - 1},
        {TSR_DTYPE_F8_E5M2, 1, 31 * 4 - 1},
        {TSR_DTYPE_F8_E4M3FN, 1, 16 * 8 - 2},
        {TSR_DTYPE_F8_E5M2FNUZ, 1, 32 * 4 - 1},
        {TSR_DTYPE_F8_E4M3FNUZ, 1, 16 * 8 - 1},
        {TSR_DTYPE_F8_E8M0, 0, 255},
    };
    tsr_quant quant = *QUANT(SYMMETRIC, .count = 1);
    for (size_t i = 0; i < TSR_COUNT_OF(types); i++) {
        for (unsigned bits = 0; bits < 1U << 8 * tsr_dtype_describe(types[i].dtype)->unit_bytes; bits++) {
            quant.scale_dtype = types[i].dtype, quant.scales = &bits;
            bool good = bits >= types[i].first && bits < types[i].first + types[i].count;
            assert_int_equal(tsr_quant_check_values(&quant, "w", NULL), good ? TSR_OK : TSR_ERR_SCALE);
        }
    }
    const double wide[] = {0, -0.0, -1, NAN, INFINITY, DBL_TRUE_MIN, FLT_TRUE_MIN, FLT_MAX, DBL_MAX};
    for (size_t i = 0; i < TSR_COUNT_OF(wide); i++) {
        float narrow = (float)wide[i];
        quant.scale_dtype = TSR_DTYPE_F64, quant.scales = &wide[i];
        assert_int_equal(tsr_quant_check_values(&quant, "w", NULL) == TSR_OK, isfinite(wide[i]) && wide[i] > 0);
        quant.scale_dtype = TSR_DTYPE_F32, quant.scales = &narrow;
        assert_int_equal(tsr_quant_check_values(&quant, "w", NULL) == TSR_OK, isfinite(narrow) && narrow > 0);
    }
}

static void a_slice_may_be_put_only_with_a_single_scale(void **state) {
    (void)state;
    const tsr_range second_row = {1, 0, 0};
    for (uint64_t per_row = 0; per_row < 2; per_row++) {
        const tsr_quant *quant =
            QUANT(SYMMETRIC, .block = (uint64_t[]){per_row, 0}, .count = 1 + per_row, .scales = ones);
        tsr_view *view = wrap(TENSOR(QINT8, zeros, SHAPE(2, 3), .quant = quant)), *row = NULL;
        assert_ok(tsr_view_slice(view, &second_row, 1, &row, NULL));
        tsr_checked_tensor checked;
        assert_int_equal(tsr_tensor_check(tsr_view_tensor(row), "w", false, &checked, NULL),
                         per_row ? TSR_ERR_QUANT : TSR_OK);
        assert_true(per_row || (!checked.quant.block && !checked.tensor.whole && !checked.tensor.axes));
        tsr_view_release(row);
        tsr_view_release(view);
    }
}

static void count_release(void *context) {
    ++*(int *)context;
}

static void wrapped_memory_is_released_with_its_last_slice(void **state) {
    (void)state;
    int releases = 0;
    char name[] = "bias";
    uint64_t shape[] = {6}, global[] = {9}, offset[] = {3};
    tsr_tensor tensor = TENSOR(F32, ones, .rank = 1, .shape = shape, .shard = &(tsr_shard){global, offset});
    tsr_view *view = NULL, *all = NULL, *part = NULL;
    assert_ok(tsr_view_wrap(&tensor, name, count_release, &releases, &view, NULL));
    name[0] = '?', shape[0] = global[0] = offset[0] = 0;

    assert_ok(tsr_view_slice(view, NULL, 0, &all, NULL));
    assert_null(tsr_view_tensor(all)->whole);
    assert_int_equal(tsr_view_tensor(all)->shard->global_shape[0], 9);
    assert_ok(tsr_view_slice(all, &(tsr_range){1, 3, 1}, 1, &part, NULL));
    tsr_view_release(view);
    tsr_view_release(all);
    assert_null(tsr_view_tensor(part)->shard);
    assert_int_equal(tsr_view_tensor(part)->whole->shape[0], 6);
    assert_string_equal(tsr_view_name(part), "bias");
    tsr_view_release(tsr_view_retain(part));
    assert_int_equal(releases, 0);
    tsr_view_release(part);
    assert_int_equal(releases, 1);
}

static void accessors_give_only_packed_aligned_values_of_their_dtype(void **state) {
    (void)state;
    const struct {
        tsr_tensor tensor;
        tsr_status status;
    } cases[] = {
        {TENSOR(F32, zeros, SHAPE(2)), TSR_OK},
        {TENSOR(F32, NULL, SHAPE(0)), TSR_OK},
        {TENSOR(I32, zeros, SHAPE(2)), TSR_ERR_DTYPE},
        {TENSOR(F32, NULL, SHAPE(2)), TSR_ERR_ARGUMENT},
        {TENSOR(F32, zeros + 2, SHAPE(2)), TSR_ERR_NEEDS_COPY},
        {TENSOR(F32, zeros, SHAPE(2), .strides = (int64_t[]){8}), TSR_ERR_NEEDS_COPY},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        tsr_view *view = wrap(cases[i].tensor);
        const float *values = ones;
        assert_int_equal(tsr_view_f32(view, &values, NULL), cases[i].status);
        assert_ptr_equal(values, cases[i].status == TSR_OK ? tsr_view_tensor(view)->data : NULL);
        assert_true(values || cases[i].status != TSR_OK);
        tsr_view_release(view);
    }
}

static void only_well_formed_utf8_passes(void **state) {
    (void)state;
    const char *good[] = {"", "a\x7F", "\xC2\x80", "\xE0\xA0\x80", "\xED\x9F\xBF", "\xEE\x80\x80", "\xF4\x8F\xBF\xBF"};
    const char *bad[] = {"\x80",         "\xC1\xBF",         "\xC2",         "\xC2\x41",         "\xE0\x9F\xBF",
                         "\xED\xA0\x80", "\xF0\x8F\xBF\xBF", "\xED\xBF\xBF", "\xF4\x90\x80\x80", "\xF8\x90\x80\x80"};
    for (size_t i = 0; i < TSR_COUNT_OF(good); i++)
        assert_true(tsr_is_utf8(good[i], strlen(good[i])));
    for (size_t i = 0; i < TSR_COUNT_OF(bad); i++)
        assert_false(tsr_is_utf8(bad[i], strlen(bad[i])));
    assert_false(tsr_is_utf8("\xC2\x80", 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_dtype_is_found_by_name_and_tag),
        cmocka_unit_test(payload_sizes_round_up_to_bytes_and_never_wrap),
        cmocka_unit_test(a_tensor_that_contradicts_itself_is_refused_with_the_numbers),
        cmocka_unit_test(packed_strides_are_dropped),
        cmocka_unit_test(missing_or_misshapen_parameters_are_refused),
        cmocka_unit_test(exactly_the_finite_positive_scales_pass),
        cmocka_unit_test(a_slice_may_be_put_only_with_a_single_scale),
        cmocka_unit_test(wrapped_memory_is_released_with_its_last_slice),
        cmocka_unit_test(accessors_give_only_packed_aligned_values_of_their_dtype),
        cmocka_unit_test(only_well_formed_utf8_passes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
