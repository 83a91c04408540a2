/* Quantization of buffers and views, and the accelerator hook. tests/oracle holds a model of every recipe. */
#include <float.h>

#include "quant/samples.h"

static tsr_scaling scaling;
static int8_t codes[8];

static tsr_status quantize_f32(const float *values, size_t count, tsr_scheme scheme) {
    return tsr_quantize(TSR_DTYPE_F32, values, count, scheme, codes, sizeof codes, &scaling, &err);
}

static void check_result(double scale, int zero_point, const int8_t *expected, size_t count) {
    assert_true(scaling.scale == scale);
    assert_int_equal(scaling.zero_point, zero_point);
    assert_memory_equal(codes, expected, count);
}

static void burns_published_vectors_match(void **state) {
    (void)state;
    const float values[] = {-1.8F, -1, 0, 0.5F};
    float back[4];
    assert_ok(quantize_f32(values, 4, TSR_SCHEME_SYMMETRIC));
    check_result(0.014173228F, 0, (int8_t[]){-127, -71, 0, 35}, 4);
    assert_ok(quantize_f32((float[]){1, 2, 3, 4, 5}, 5, TSR_SCHEME_AFFINE));
    check_result(0.019607844F, -128, (int8_t[]){-77, -26, 25, 76, 127}, 5);
    assert_ok(quantize_f32(values, 4, TSR_SCHEME_AFFINE));
    check_result(0.009019608F, 71, (int8_t[]){-128, -40, 71, 126}, 4);
    assert_ok(tsr_dequantize(codes, 4, &scaling, TSR_DTYPE_F32, back, sizeof back, &err));
    assert_memory_equal(back, ((float[]){0.009019608F * -199, 0.009019608F * -111, 0, 0.009019608F * 55}), sizeof back);
}

static void each_scheme_rounds_as_its_source_does(void **state) {
    (void)state;
    assert_ok(quantize_f32((float[]){127, 0.49999997F, -0.49999997F, 2.5F, -2.5F, -0.0F}, 6, TSR_SCHEME_SYMMETRIC));
    check_result(1, 0, (int8_t[]){127, 1, -1, 3, -3, 0}, 6);
    assert_ok(quantize_f32((float[]){127, -128, 0.49999997F, 2.5F, -2.5F}, 5, TSR_SCHEME_AFFINE));
    check_result(1, 0, (int8_t[]){127, -128, 0, 3, -3}, 5);
    assert_ok(quantize_f32((float[]){255, 0.5F, 200.5F}, 3, TSR_SCHEME_AFFINE)); /* The zero point is added first. */
    check_result(1, -128, (int8_t[]){127, -128, 73}, 3);
}

static void all_zeros_get_a_scale_of_one(void **state) {
    (void)state;
    assert_ok(quantize_f32((float[]){0, -0.0F}, 2, TSR_SCHEME_SYMMETRIC));
    check_result(1, 0, (int8_t[]){0, 0}, 2);
    assert_ok(quantize_f32((float[]){0, -0.0F}, 2, TSR_SCHEME_AFFINE));
    check_result(1, -128, (int8_t[]){-128, -128}, 2);
}

static void an_f64_scale_loses_nothing(void **state) {
    (void)state;
    double back[2];
    assert_ok(
        tsr_quantize(TSR_DTYPE_F64, (double[]){-1e300, 3e299}, 2, TSR_SCHEME_SYMMETRIC, codes, 2, &scaling, &err));
    check_result(1e300 / 127, 0, (int8_t[]){-127, 38}, 2);
    assert_ok(tsr_dequantize(codes, 2, &scaling, TSR_DTYPE_F64, back, sizeof back, &err));
    assert_true(back[0] == -127 * (1e300 / 127) && back[1] == 38 * (1e300 / 127));
}

static void each_fault_has_an_error_of_its_own(void **state) {
    (void)state;
    const float nine[9] = {1};
    float out[2];
    assert_refused(quantize_f32(NULL, 0, TSR_SCHEME_SYMMETRIC), TSR_ERR_EMPTY, "no values");
    assert_refused(quantize_f32(nine, 9, TSR_SCHEME_SYMMETRIC), TSR_ERR_BUFFER, "expected 9");
    assert_refused(quantize_f32(NULL, 2, TSR_SCHEME_SYMMETRIC), TSR_ERR_ARGUMENT, "input");
    assert_refused(quantize_f32(nine, 2, (tsr_scheme)3), TSR_ERR_ARGUMENT, "scheme 3");
    assert_refused(quantize_f32((float[]){FLT_TRUE_MIN}, 1, TSR_SCHEME_SYMMETRIC), TSR_ERR_SCALE, "small");
    assert_refused(quantize_f32((float[]){FLT_MAX, -FLT_MAX}, 2, TSR_SCHEME_AFFINE), TSR_ERR_SCALE, "inf");
    assert_refused(tsr_quantize(TSR_DTYPE_F64, &(double){1e300}, 1, TSR_SCHEME_AFFINE, codes, 1, &scaling, &err),
                   TSR_ERR_SCALE, "f32");
    assert_refused(tsr_quantize(TSR_DTYPE_I32, nine, 1, TSR_SCHEME_AFFINE, codes, 1, &scaling, &err), TSR_ERR_DTYPE,
                   "i32");

    const tsr_scaling good = {.scale = 1};
    assert_refused(tsr_dequantize(codes, 0, &good, TSR_DTYPE_F32, out, 8, &err), TSR_ERR_EMPTY, "no values");
    assert_refused(tsr_dequantize(codes, 2, &good, TSR_DTYPE_F32, out, 7, &err), TSR_ERR_BUFFER, "expected 2");
    const double bad[] = {0, -1, INFINITY, NAN};
    for (size_t i = 0; i < TSR_COUNT_OF(bad); i++)
        assert_refused(tsr_dequantize(codes, 2, &(tsr_scaling){.scale = bad[i]}, TSR_DTYPE_F32, out, 8, &err),
                       TSR_ERR_SCALE, "scale");
}

#define RECIPE(...) \
    { .struct_size = sizeof(tsr_recipe), __VA_ARGS__ }
static const tsr_recipe recipes[] = {
    RECIPE(.scheme = TSR_SCHEME_SYMMETRIC),
    RECIPE(.scheme = TSR_SCHEME_AFFINE, .bits = 4),
    RECIPE(.scheme = TSR_SCHEME_AFFINE, .has_axis = true, .axis = 0),
    RECIPE(.scheme = TSR_SCHEME_SYMMETRIC, .has_axis = true, .axis = -1),
    RECIPE(.scheme = TSR_SCHEME_SYMMETRIC, .bits = 4, .group = 32),
    RECIPE(.scheme = TSR_SCHEME_AFFINE, .has_axis = true, .axis = 0, .group = 7),
};

static tsr_view *quantized(tsr_view *view, const tsr_recipe *recipe) {
    tsr_view *result = NULL;
    assert_ok(tsr_view_quantize(view, recipe, &result, &err));
    return result;
}

static void check_same_and_release(tsr_view *a, tsr_view *b) {
    const tsr_tensor *left = tsr_view_tensor(a), *right = tsr_view_tensor(b);
    const size_t entries = left->quant->count, width = tsr_dtype_describe(left->quant->scale_dtype)->unit_bytes;
    assert_int_equal(left->size, right->size);
    assert_int_equal(entries, right->quant->count);
    assert_true(memcmp(left->data, right->data, left->size) == 0);
    assert_memory_equal(left->quant->scales, right->quant->scales, entries * width);
    if (left->quant->zero_points)
        assert_memory_equal(left->quant->zero_points, right->quant->zero_points, entries);
    tsr_view_release(a);
    tsr_view_release(b);
}

static void the_first_value_that_is_not_finite_is_named(void **state) {
    (void)state;
    static const tsr_dtype dtypes[] = {TSR_DTYPE_F64, TSR_DTYPE_F32, TSR_DTYPE_F16, TSR_DTYPE_BF16};
    static const float faults[] = {NAN, -NAN, INFINITY, -INFINITY};
    static const char *const messages[] = {"'w': the value at index 87, at [2, 7], is NaN",
                                           "index 87, at [2, 7], is NaN", "index 87, at [2, 7], is infinity",
                                           "index 87, at [2, 7], is -infinity"};
    float *values = random_floats(120);
    double stored[120];
    for (size_t i = 0; i < 16 * TSR_COUNT_OF(recipes); i++) {
        for (size_t j = 0; j < 120; j++)
            values[j] = j == 87 || j == 100 ? faults[i % 4] : fmodf(values[j], 100);
        assert_ok(tsr_convert(TSR_DTYPE_F32, values, 120, dtypes[i / 4 % 4], stored, sizeof stored, &err));
        tsr_view *view = wrap(describe(dtypes[i / 4 % 4], 2, (uint64_t[]){3, 40}, stored)), *result = view;
        assert_refused(tsr_view_quantize(view, &recipes[i / 16], &result, &err), TSR_ERR_NOT_FINITE, messages[i % 4]);
        assert_null(result);
        tsr_view_release(view);
    }
    free(values);
}

static void threads_do_not_change_the_result(void **state) {
    (void)state;
    const uint64_t shape[] = {1051, 1001}, count = shape[0] * shape[1];
    float *values = random_floats(count);
    double *wide = must_allocate(count * sizeof *wide);
    values[count - 1] = -1e6F;
    values[count / 2] = 9e5F;
    assert_ok(tsr_convert(TSR_DTYPE_F32, values, count, TSR_DTYPE_F64, wide, count * sizeof *wide, &err));
    tsr_view *views[] = {wrap(describe(TSR_DTYPE_F32, 2, shape, values)),
                         wrap(describe(TSR_DTYPE_F64, 2, shape, wide))};
    for (size_t i = 0; i < 2 * TSR_COUNT_OF(recipes); i++) {
        tsr_set_threads(1);
        tsr_view *alone = quantized(views[i % 2], &recipes[i / 2]);
        tsr_set_threads(3);
        check_same_and_release(alone, quantized(views[i % 2], &recipes[i / 2]));
    }
    tsr_set_threads(0);
    tsr_view_release(views[0]);
    tsr_view_release(views[1]);
    free(wide);
    free(values);
}

static void a_slice_is_quantized_as_its_copy_is(void **state) {
    (void)state;
    float *values = random_floats(30 * 201), copy[15 * 67];
    tsr_view *view = wrap(describe(TSR_DTYPE_F32, 2, (uint64_t[]){30, 201}, values)), *part = NULL;
    assert_ok(tsr_view_slice(view, (tsr_range[]){{TSR_OPEN, TSR_OPEN, -2}, {1, TSR_OPEN, 3}}, 2, &part, &err));
    assert_ok(tsr_view_copy(part, NULL, 0, copy, sizeof copy, &err));
    tsr_view *packed = wrap(describe(TSR_DTYPE_F32, 2, (uint64_t[]){15, 67}, copy));
    for (size_t i = 0; i < TSR_COUNT_OF(recipes); i++)
        check_same_and_release(quantized(part, &recipes[i]), quantized(packed, &recipes[i]));
    tsr_view_release(packed);
    tsr_view_release(part);
    tsr_view_release(view);
    free(values);
}

static void four_bit_groups_are_packed_across_rows_and_may_end_short(void **state) {
    (void)state;
    const float values[] = {7, -3, 14, 0, 0, -28, 1, 3.5F, 0.875F};
    tsr_view *view = wrap(describe(TSR_DTYPE_F32, 2, (uint64_t[]){3, 3}, values));
    tsr_view *result = quantized(view, &TSR_SIZED(tsr_recipe, .bits = 4, .group = 2));
    const tsr_tensor *tensor = tsr_view_tensor(result);
    assert_int_equal(tensor->dtype, TSR_DTYPE_I4);
    assert_int_equal(tensor->quant->count, 6);
    assert_memory_equal(tensor->quant->scales, ((float[]){1, 2, 1, 4, 0.5F, 0.125F}), 6 * sizeof(float));
    assert_memory_equal(tensor->data, ((uint8_t[]){0xD7, 0x07, 0x90, 0x72, 0x07}), 5);
    tsr_view_release(result);
    tsr_view_release(view);
}

static void a_vanishing_channel_does_not_fail_its_tensor(void **state) {
    (void)state;
    const float values[] = {127, -5, 3 * FLT_TRUE_MIN, -FLT_TRUE_MIN};
    float back[4];
    tsr_view *view = wrap(describe(TSR_DTYPE_F32, 2, (uint64_t[]){2, 2}, values));
    tsr_view *result = quantized(view, &TSR_SIZED(tsr_recipe, .has_axis = true));
    assert_ok(tsr_view_convert(result, NULL, 0, TSR_DTYPE_F32, back, sizeof back, &err));
    assert_memory_equal(back, values, sizeof back);
    tsr_view_release(result);
    tsr_view_release(view);
}

static void bad_recipes_and_views_are_refused(void **state) {
    (void)state;
    tsr_view *view = wrap(describe(TSR_DTYPE_F32, 1, (uint64_t[]){2}, (float[]){1, 2})), *out = NULL;
    tsr_view *empty = wrap(describe(TSR_DTYPE_F32, 2, (uint64_t[]){2, 0}, NULL)), *twice = quantized(view, NULL);
    assert_refused(tsr_view_quantize(view, &TSR_SIZED(tsr_recipe, .bits = 5), &out, &err), TSR_ERR_ARGUMENT, "5 bits");
    assert_refused(tsr_view_quantize(view, &TSR_SIZED(tsr_recipe, .axis = 1), &out, &err), TSR_ERR_ARGUMENT,
                   "has_axis");
    assert_refused(tsr_view_quantize(view, &TSR_SIZED(tsr_recipe, .has_axis = true, .axis = -2), &out, &err),
                   TSR_ERR_RANGE, "axis -2");
    assert_refused(tsr_view_quantize(empty, NULL, &out, &err), TSR_ERR_EMPTY, "'w'");
    assert_refused(tsr_view_quantize(twice, NULL, &out, &err), TSR_ERR_QUANT, "already");
    assert_int_equal(tsr_view_quantize(empty, NULL, &out, NULL), TSR_ERR_EMPTY);
    tsr_view_release(twice);
    tsr_view_release(empty);
    tsr_view_release(view);
}

/* Writes its marks whether or not it then accepts. */
typedef struct {
    bool accepts;
    float scale;
    int offers;
} device;

static bool device_quantize(void *context, const tsr_tensor *input, const tsr_tensor *result, void *data, void *scales,
                            int8_t *zero_points) {
    device *fake = context;
    fake->offers++;
    assert_int_equal(input->dtype, TSR_DTYPE_F32);
    memset(data, 42, result->size);
    for (uint64_t i = 0; i < result->quant->count; i++)
        ((float *)scales)[i] = fake->scale;
    if (zero_points)
        memset(zero_points, 9, result->quant->count);
    return fake->accepts;
}

static bool device_dequantize(void *context, const tsr_tensor *input, const tsr_axis *part, tsr_dtype to, void *out) {
    device *fake = context;
    fake->offers++;
    assert_non_null(input->quant);
    assert_int_equal(to, TSR_DTYPE_F32);
    for (uint64_t i = 0; i < part[0].count; i++)
        ((float *)out)[i] = (float)(1000 + part[0].first + i);
    return fake->accepts;
}

static int install_device(void **state) {
    static device fake;
    static const tsr_accelerator hooks = {sizeof hooks, device_quantize, device_dequantize, &fake};
    fake = (device){.scale = 0.5F};
    *state = &fake;
    return tsr_set_accelerator(&hooks, NULL);
}

static int remove_device(void **state) {
    (void)state;
    return tsr_set_accelerator(NULL, NULL);
}

static void an_accelerator_may_take_each_call(void **state) {
    device *fake = *state;
    float out[2];
    fake->accepts = true;
    assert_ok(quantize_f32((float[]){1, 2}, 2, TSR_SCHEME_AFFINE));
    check_result(0.5, 9, (int8_t[]){42, 42}, 2);
    assert_ok(tsr_dequantize(codes, 2, &scaling, TSR_DTYPE_F32, out, sizeof out, &err));
    assert_true(out[0] == 1000 && out[1] == 1001);

    tsr_view *view = wrap(describe(TSR_DTYPE_F32, 1, (uint64_t[]){3}, (float[]){1, 2, 3}));
    tsr_view *result = quantized(view, &TSR_SIZED(tsr_recipe, .group = 2));
    assert_memory_equal(tsr_view_tensor(result)->quant->scales, ((float[]){0.5F, 0.5F}), 2 * sizeof(float));
    assert_ok(tsr_view_convert(result, &(tsr_range){1, 3, 1}, 1, TSR_DTYPE_F32, out, sizeof out, &err));
    assert_true(out[0] == 1001 && out[1] == 1002);
    assert_int_equal(fake->offers, 4);
    tsr_view_release(result);
    tsr_view_release(view);
}

static void the_cpu_does_what_an_accelerator_declines(void **state) {
    const device *fake = *state;
    float out[2];
    assert_ok(quantize_f32((float[]){254, -4}, 2, TSR_SCHEME_SYMMETRIC));
    check_result(2, 0, (int8_t[]){127, -2}, 2);
    assert_ok(tsr_dequantize(codes, 2, &scaling, TSR_DTYPE_F32, out, sizeof out, &err));
    assert_true(out[0] == 254 && out[1] == -4);
    assert_int_equal(fake->offers, 2);
}

static void an_accelerator_gets_no_bad_input_and_returns_no_bad_scale(void **state) {
    device *fake = *state;
    const float bad[] = {0, -1, INFINITY, NAN};
    fake->accepts = true;
    assert_refused(quantize_f32((float[]){1, NAN}, 2, TSR_SCHEME_SYMMETRIC), TSR_ERR_NOT_FINITE, "index 1 is NaN");
    assert_int_equal(fake->offers, 0);
    for (size_t i = 0; i < TSR_COUNT_OF(bad); i++) {
        fake->scale = bad[i];
        assert_refused(quantize_f32((float[]){1, 2}, 2, TSR_SCHEME_SYMMETRIC), TSR_ERR_SCALE, "accelerator");
    }
    assert_refused(tsr_set_accelerator(&(tsr_accelerator){0}, &err), TSR_ERR_ARGUMENT, "struct_size");
}

#define with_device(test) cmocka_unit_test_setup_teardown(test, install_device, remove_device)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(burns_published_vectors_match),
        cmocka_unit_test(each_scheme_rounds_as_its_source_does),
        cmocka_unit_test(all_zeros_get_a_scale_of_one),
        cmocka_unit_test(an_f64_scale_loses_nothing),
        cmocka_unit_test(each_fault_has_an_error_of_its_own),
        cmocka_unit_test(the_first_value_that_is_not_finite_is_named),
        cmocka_unit_test(threads_do_not_change_the_result),
        cmocka_unit_test(a_slice_is_quantized_as_its_copy_is),
        cmocka_unit_test(four_bit_groups_are_packed_across_rows_and_may_end_short),
        cmocka_unit_test(a_vanishing_channel_does_not_fail_its_tensor),
        cmocka_unit_test(bad_recipes_and_views_are_refused),
        with_device(an_accelerator_may_take_each_call),
        with_device(the_cpu_does_what_an_accelerator_declines),
        with_device(an_accelerator_gets_no_bad_input_and_returns_no_bad_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
