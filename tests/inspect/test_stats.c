/* Statistics, histograms and the search for NaN. */
#include <float.h>
#include <math.h>

#include "tensor/tensors.h"
#include "tsrdb_inspect.h"

#define OPTIONS(...) (&TSR_SIZED(tsr_stats_options, __VA_ARGS__))

static tsr_stats stats_of(tsr_tensor tensor, const char *text, const tsr_stats_options *options) {
    tsr_view *view = wrap(tensor);
    parsed_slice slice = parse(view, text);
    tsr_stats stats = TSR_SIZED(tsr_stats);
    assert_ok(tsr_view_stats(view, slice.ranges, slice.count, options, &stats, NULL));
    tsr_view_release(view);
    return stats;
}

static tsr_non_finite non_finite_of(tsr_tensor tensor) {
    tsr_view *view = wrap(tensor);
    tsr_non_finite found;
    assert_ok(tsr_view_count_non_finite(view, NULL, &found, NULL));
    tsr_view_release(view);
    return found;
}

static void assert_close(double found, long double expected) {
    if (!(fabsl(found - expected) <= fabsl(expected) * 1e-11L))
        fail_msg("expected %.17Lg, found %.17g", expected, found);
}

static void moments_match_two_plain_passes_at_any_magnitude(void **state) {
    (void)state;
    enum { COUNT = 5003 };
    static double values[COUNT];
    const struct {
        double center, spread;
    } cases[] = {{1, 1}, {1e6, 1}, {-DBL_MAX / 4, DBL_MAX / 2}, {1e-300, 1e-300}, {0.1, 0}};
    for (size_t c = 0; c < TSR_COUNT_OF(cases); c++) {
        long double offset = 0, squares = 0;
        double min = INFINITY, max = -INFINITY;
        for (size_t i = 0; i < COUNT; i++) {
            values[i] = cases[c].center + cases[c].spread * ((double)random_below(2001) / 1000 - 1);
            offset += ((long double)values[i] - cases[c].center) / COUNT;
            min = fmin(min, values[i]);
            max = fmax(max, values[i]);
        }
        for (size_t i = 0; i < COUNT; i++)
            squares += powl((long double)values[i] - cases[c].center - offset, 2);

        tsr_stats stats = stats_of(TENSOR(F64, values, SHAPE(COUNT)), "", NULL);
        assert_true(stats.count == COUNT && stats.min == min && stats.max == max);
        assert_close(stats.mean, cases[c].center + offset);
        assert_close(stats.deviation, sqrtl(squares / COUNT));
    }
}

static void nan_and_infinities_are_counted_but_not_measured(void **state) {
    (void)state;
    const float values[] = {NAN, -INFINITY, INFINITY, 0, -0.0F, 6, -2};
    const tsr_tensor tensor = TENSOR(F32, values, SHAPE(7));
    uint64_t bins[2] = {9, 9};
    tsr_stats stats = stats_of(tensor, "", OPTIONS(.histogram = bins, .bins = 2));
    assert_true(stats.count == 7 && stats.nans == 1 && stats.infinities == 2 && stats.zeros == 2);
    assert_true(stats.min == -2 && stats.max == 6 && stats.mean == 1 && stats.deviation == 3);
    assert_true(bins[0] == 3 && bins[1] == 1);
    for (size_t i = 0; i < 2; i++) {
        stats = stats_of(tensor, i ? ":3" : ":0", OPTIONS(.histogram = bins, .bins = 2));
        assert_true(isnan(stats.min) && isnan(stats.max) && isnan(stats.mean) && isnan(stats.deviation));
        assert_true(bins[0] == 0 && bins[1] == 0);
    }
}

static void histogram_edges_are_exact_for_integers_and_survive_extremes(void **state) {
    (void)state;
    uint8_t ramp[101];
    uint64_t bins[100];
    for (size_t i = 0; i < sizeof ramp; i++)
        ramp[i] = (uint8_t)i;
    stats_of(TENSOR(U8, ramp, SHAPE(101)), "::-1", OPTIONS(.histogram = bins, .bins = 100));
    for (size_t i = 0; i < 100; i++)
        assert_int_equal(bins[i], i == 99 ? 2 : 1);

    const double extremes[][3] = {{-DBL_MAX, 0, DBL_MAX}, {-DBL_TRUE_MIN, 0, DBL_TRUE_MIN}, {7, 7, 7}};
    for (size_t i = 0; i < TSR_COUNT_OF(extremes); i++) {
        stats_of(TENSOR(F64, extremes[i], SHAPE(3)), "", OPTIONS(.histogram = bins, .bins = 3));
        assert_true(i < 2 ? bins[0] == 1 && bins[1] == 1 && bins[2] == 1 : bins[0] == 3);
    }
}

static void packed_quantized_and_complex_values_are_measured(void **state) {
    (void)state;
    const tsr_tensor bare = TENSOR(QUINT4X2, "\x21\x43\x65\x87\x09", SHAPE(3, 3));
    tsr_stats stats = stats_of(bare, "", NULL);
    assert_true(stats.count == 9 && stats.zeros == 0 && stats.min == 1 && stats.max == 9);
    assert_close(stats_of(bare, ":,1", NULL).deviation, sqrtl(6));

    tsr_tensor scaled = bare;
    scaled.quant = QUANT(SYMMETRIC, .block = (uint64_t[]){1, 0}, .count = 3, .scales = (float[]){1, 2, 4});
    assert_close(stats_of(scaled, "1:,-1", NULL).mean, 24);
    assert_close(stats_of(scaled, "1:,-1", OPTIONS(.raw = true)).mean, 7.5);

    const uint8_t block[34] = {0, 0x40, 5, 0xFF}; /* The scale is 2. */
    stats = stats_of(TENSOR(Q8_0, block, SHAPE(32)), ":3", NULL);
    assert_true(stats.min == -2 && stats.max == 10 && stats.zeros == 1);

    const float pairs[] = {3, -4, 0, 0, INFINITY, NAN, 1, -INFINITY};
    stats = stats_of(TENSOR(C64, pairs, SHAPE(4)), "", NULL);
    assert_true(stats.max == 5 && stats.zeros == 1 && stats.nans == 1 && stats.infinities == 1);
}

static void the_search_finds_each_non_finite_pattern_in_any_lane(void **state) {
    (void)state;
    /* The counts follow from each format's definition. */
    static const struct {
        tsr_dtype dtype;
        uint64_t nans, infinities;
    } types[] = {{TSR_DTYPE_F16, 2046, 2},    {TSR_DTYPE_BF16, 254, 2},      {TSR_DTYPE_F8_E5M2, 6, 2},
                 {TSR_DTYPE_F8_E4M3FN, 2, 0}, {TSR_DTYPE_F8_E5M2FNUZ, 1, 0}, {TSR_DTYPE_F8_E4M3FNUZ, 1, 0},
                 {TSR_DTYPE_F8_E8M0, 1, 0}};
    for (size_t i = 0; i < TSR_COUNT_OF(types); i++) {
        size_t width = tsr_dtype_describe(types[i].dtype)->unit_bytes;
        uint64_t nans = 0, infinities = 0;
        for (unsigned bits = 0; bits < 1U << 8 * width; bits++) {
            uint8_t bytes[32] = {0};
            size_t lane = random_below(16);
            memcpy(bytes + lane * width, &bits, width);
            tsr_non_finite found =
                non_finite_of(sized(TSR_SIZED(tsr_tensor, .dtype = types[i].dtype, SHAPE(16), .data = bytes)));
            assert_int_equal(found.first, found.nans + found.infinities ? lane : UINT64_MAX);
            nans += found.nans;
            infinities += found.infinities;
        }
        assert_int_equal(nans, types[i].nans);
        assert_int_equal(infinities, types[i].infinities);
    }
}

static void the_search_covers_wide_complex_and_block_types(void **state) {
    (void)state;
    static const float single[5001] = {[7] = FLT_MAX, [2049] = -INFINITY, [5000] = NAN};
    static const double wide[5000] = {[7] = DBL_MAX, [2049] = INFINITY, [4999] = NAN};
    static const uint16_t half[5000] = {[7] = 0x7BFF, [2049] = 0xFC00, [4999] = 0x7E00};
    const struct {
        tsr_tensor tensor;
        tsr_non_finite expected;
    } cases[] = {
        {TENSOR(F32, single, SHAPE(5001)), {1, 1, 2049}},
        {TENSOR(F32, single, SHAPE(2501), .strides = (int64_t[]){8}), {1, 0, 2500}},
        {TENSOR(C64, single, SHAPE(2500)), {0, 1, 1024}},
        {TENSOR(F64, wide, SHAPE(5000)), {1, 1, 2049}},
        {TENSOR(C128, wide, SHAPE(2500)), {1, 1, 1024}},
        {TENSOR(C32, half, SHAPE(2500)), {1, 1, 1024}},
        {TENSOR(Q8_0, half + 2049 - 17, SHAPE(64)), {32, 0, 32}}, /* An infinite scale, times zero. */
        {TENSOR(I32, NULL, SHAPE(5001)), {0, 0, UINT64_MAX}},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        tsr_non_finite found = non_finite_of(cases[i].tensor);
        assert_memory_equal(&found, &cases[i].expected, sizeof found);
    }
}

static void dtypes_without_numbers_are_unsupported_by_name(void **state) {
    (void)state;
    static const uint8_t bytes[292];
    tsr_view *bits = wrap(TENSOR(BITS8, bytes, SHAPE(4))), *blocks = wrap(TENSOR(Q8_K, bytes, SHAPE(256)));
    tsr_stats stats = TSR_SIZED(tsr_stats);
    tsr_non_finite found;
    tsr_error err;
    assert_int_equal(tsr_view_stats(bits, NULL, 0, NULL, &stats, &err), TSR_ERR_UNSUPPORTED);
    assert_mentions(&err, "bits8");
    assert_int_equal(tsr_view_count_non_finite(blocks, NULL, &found, &err), TSR_ERR_UNSUPPORTED);
    assert_mentions(&err, "q8_k");
    tsr_view_release(bits);
    tsr_view_release(blocks);
}

typedef struct {
    uint64_t done, total, limit;
} progress_log;

static bool log_progress(void *context, uint64_t done, uint64_t total) {
    progress_log *log = context;
    assert_true(done > log->done);
    log->done = done;
    log->total = total;
    return done < log->limit;
}

static void a_scan_reports_progress_and_stops_for_a_cancel_or_damage(void **state) {
    (void)state;
    enum { COUNT = 2500000 };
    const tsr_tensor tensor = TENSOR(F16, zeroed(2 * COUNT), SHAPE(COUNT));
    uint64_t bin = 0;
    progress_log log = {.limit = UINT64_MAX};
    tsr_progress progress = {log_progress, &log};
    stats_of(tensor, "", OPTIONS(.progress = progress, .histogram = &bin, .bins = 1));
    assert_true(bin == COUNT && log.done == 2 * tensor.size && log.total == log.done);

    watched_view watched;
    tsr_non_finite found;
    log = (progress_log){0};
    assert_int_equal(tsr_view_count_non_finite(watch(&watched, tensor, UINT64_MAX), &progress, &found, NULL),
                     TSR_ERR_CANCELLED);
    assert_true(log.done < log.total);
    assert_int_equal(tsr_view_count_non_finite(watch(&watched, tensor, 77), NULL, &found, NULL), TSR_ERR_CORRUPT);
    free((void *)tensor.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(moments_match_two_plain_passes_at_any_magnitude),
        cmocka_unit_test(nan_and_infinities_are_counted_but_not_measured),
        cmocka_unit_test(histogram_edges_are_exact_for_integers_and_survive_extremes),
        cmocka_unit_test(packed_quantized_and_complex_values_are_measured),
        cmocka_unit_test(the_search_finds_each_non_finite_pattern_in_any_lane),
        cmocka_unit_test(the_search_covers_wide_complex_and_block_types),
        cmocka_unit_test(dtypes_without_numbers_are_unsupported_by_name),
        cmocka_unit_test(a_scan_reports_progress_and_stops_for_a_cancel_or_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
