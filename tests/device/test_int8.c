/* Quantizing and dequantizing on a GPU. The reference is the CPU's code, which tests/oracle holds to the formulas. */
#include <float.h>
#include <math.h>

#include "device/gpu_fixture.h"

static const tsr_dtype targets[] = {TSR_DTYPE_F64, TSR_DTYPE_F32, TSR_DTYPE_F16, TSR_DTYPE_BF16};

static size_t width(tsr_dtype dtype) {
    return tsr_dtype_describe(dtype)->unit_bytes;
}

static void *as_dtype(tsr_dtype dtype, const double *values, size_t count) {
    void *out = kept(malloc(count * width(dtype) + 1));
    OK(tsr_convert(TSR_DTYPE_F64, values, count, dtype, out, count * width(dtype), &err));
    return out;
}

static void assert_quantizes_as_on_the_cpu(tsr_dtype from, const double *wide, size_t count, tsr_status outcome) {
    const void *values = as_dtype(from, wide, count);
    int8_t *expected = kept(malloc(count + 1));
    tsr_scaling expected_scaling = {0};
    tsr_error expected_error = {0};
    assert_int_equal(
        tsr_quantize(from, values, count, TSR_SCHEME_SYMMETRIC, expected, count, &expected_scaling, &expected_error),
        outcome);
    ON_EACH(device) {
        const void *input = device == gpu ? gpu_copy_of(values, count * width(from)) : values;
        int8_t *codes = alloc_on(device, count);
        tsr_scaling scaling = {0};
        FAILS(tsr_device_quantize(device, from, input, count, codes, count, &scaling, NULL, &err), outcome,
              outcome == TSR_OK ? NULL : expected_error.message);
        if (outcome != TSR_OK)
            continue;
        assert_true(scaling.scale == expected_scaling.scale && scaling.zero_point == 0);
        assert_true(memcmp(read_from(device, codes, count), expected, count) == 0);
    }
}

static void quantizing_equals_the_cpu_bit_for_bit(void **state) {
    (void)state;
    enum { COUNT = 5001, TIES = 3 * 254 };
    static const size_t counts[] = {1, 127, 129, 2049, COUNT};
    const float *random = random_floats(1, COUNT);
    double *values = kept(malloc(COUNT * sizeof *values));
    for (tsr_dtype from = TSR_DTYPE_F64; from <= TSR_DTYPE_F32; from++) {
        const bool wide = from == TSR_DTYPE_F64;
        const double magnitudes[] = {1, wide ? 1e307 : 1e38, wide ? 1e-310 : 1e-40, wide ? 1e-321 : 2e-43, 0};
        for (size_t m = 0; m < TSR_COUNT_OF(magnitudes); m++) {
            for (size_t i = 0; i < COUNT; i++)
                values[i] = (i == 0 ? 1.7 : random[i] / 1.1) * magnitudes[m];
            for (size_t i = 0; i < TSR_COUNT_OF(counts); i++)
                assert_quantizes_as_on_the_cpu(from, values, counts[i], TSR_OK);
        }
        /* With a scale of 1: each value halfway between two codes, and its two neighbours. */
        for (int i = 0; i < TIES; i++) {
            int code = i / 3 - 127;
            double tie = code + 0.5, toward = tie + (i % 3 - 1);
            values[i] = wide ? nextafter(tie, toward) : nextafterf((float)tie, (float)toward);
        }
        values[TIES] = -127;
        assert_quantizes_as_on_the_cpu(from, values, TIES + 1, TSR_OK);
    }
}

static void quantizing_refuses_what_the_cpu_does_in_its_words(void **state) {
    (void)state;
    enum { COUNT = 600000 }; /* More than a slot holds. */
    double *values = kept(calloc(COUNT, sizeof *values));
    for (tsr_dtype from = TSR_DTYPE_F64; from <= TSR_DTYPE_F32; from++) {
        assert_quantizes_as_on_the_cpu(from, values, 0, TSR_ERR_EMPTY);
        assert_quantizes_as_on_the_cpu(from, (double[]){from == TSR_DTYPE_F64 ? DBL_TRUE_MIN : FLT_TRUE_MIN}, 1,
                                       TSR_ERR_SCALE);
        assert_quantizes_as_on_the_cpu(from, (double[]){1, -INFINITY, NAN}, 3, TSR_ERR_NOT_FINITE);
        assert_quantizes_as_on_the_cpu(from, (double[]){INFINITY}, 1, TSR_ERR_NOT_FINITE);
        values[COUNT - 2] = -NAN;
        assert_quantizes_as_on_the_cpu(from, values, COUNT, TSR_ERR_NOT_FINITE);
    }
    uint8_t *memory = gpu_alloc(64);
    int8_t *codes = gpu_alloc(4);
    tsr_scaling scaling = {.scale = 1};
    FAILS(tsr_device_quantize(gpu, TSR_DTYPE_F16, memory, 4, codes, 4, &scaling, NULL, &err), TSR_ERR_DTYPE, "f16");
    FAILS(tsr_device_quantize(gpu, TSR_DTYPE_F32, memory, 4, codes, 3, &scaling, NULL, &err), TSR_ERR_BUFFER, NULL);
    FAILS(tsr_device_quantize(gpu, TSR_DTYPE_F32, memory + 2, 4, codes, 4, &scaling, NULL, &err), TSR_ERR_ARGUMENT,
          "multiple of 4");
    FAILS(tsr_device_quantize(gpu, TSR_DTYPE_F32, values, 4, codes, 4, &scaling, NULL, &err), TSR_ERR_ARGUMENT,
          "not in the memory");
    FAILS(tsr_device_dequantize(gpu, codes, 4, &scaling, TSR_DTYPE_F64, memory + 4, 32, NULL, &err), TSR_ERR_ARGUMENT,
          "multiple of 8");
    FAILS(tsr_device_dequantize(gpu, codes, 4, &scaling, TSR_DTYPE_F64, memory, 31, NULL, &err), TSR_ERR_BUFFER, NULL);
    FAILS(tsr_device_dequantize(gpu, codes, 4, &scaling, TSR_DTYPE_I32, memory, 64, NULL, &err), TSR_ERR_DTYPE, NULL);
    FAILS(tsr_device_dequantize(gpu, codes, 0, &scaling, TSR_DTYPE_F32, memory, 64, NULL, &err), TSR_ERR_EMPTY, NULL);
    FAILS(tsr_device_dequantize(gpu, codes, 4, &(tsr_scaling){0}, TSR_DTYPE_F32, memory, 64, NULL, &err), TSR_ERR_SCALE,
          NULL);
    FAILS(tsr_device_dequantize(gpu, codes, 4, &(tsr_scaling){1, 3}, TSR_DTYPE_F32, memory, 64, NULL, &err),
          TSR_ERR_UNSUPPORTED, "zero point 3");
}

/* The scales take every code through the subnormals, the ties and the overflow of every target. */
static void dequantizing_equals_the_cpu_bit_for_bit(void **state) {
    (void)state;
    enum { CODES = 256 };
    static const int exponents[] = {-1074, -1030, -157, -150, -140, -134, -127, -32, -25,
                                    -20,   -14,   0,    9,    15,   121,  127,  1023};
    static const double mantissas[] = {1,          1 + 0x1p-4, 1 + 0x1p-8, 1 + 0x1p-11, 1 + 0x1p-11 + 0x1p-50,
                                       1.2345678F, 1.9999999};
    int8_t codes[CODES];
    double expected[CODES];
    for (int i = 0; i < CODES; i++)
        codes[i] = (int8_t)(i - 128);
    ON_EACH(device) {
        const int8_t *input = device == gpu ? gpu_copy_of(codes, CODES) : codes;
        void *out = alloc_on(device, sizeof expected);
        for (size_t i = 0; i < TSR_COUNT_OF(exponents) * TSR_COUNT_OF(mantissas); i++) {
            tsr_scaling scaling = {
                .scale = ldexp(mantissas[i % TSR_COUNT_OF(mantissas)], exponents[i / TSR_COUNT_OF(mantissas)])};
            for (const tsr_dtype *to = targets; to < targets + TSR_COUNT_OF(targets); to++) {
                OK(tsr_dequantize(codes, CODES, &scaling, *to, expected, sizeof expected, &err));
                OK(tsr_device_dequantize(device, input, CODES, &scaling, *to, out, sizeof expected, NULL, &err));
                assert_memory_equal(read_from(device, out, CODES * width(*to)), expected, CODES * width(*to));
            }
        }
    }
}

static void kernels_follow_the_work_queued_on_their_stream(void **state) {
    (void)state;
    tsr_device_options options = TSR_SIZED(tsr_device_options, .stream = gpu_stream());
    float *values = gpu_alloc(4 * sizeof *values);
    int8_t *codes = gpu_alloc(4);
    tsr_scaling scaling;
    gpu_fill_later(options.stream, values, 0x3F, 4 * sizeof *values);
    OK(tsr_device_quantize(gpu, TSR_DTYPE_F32, values, 4, codes, 4, &scaling, &options, &err));
    assert_memory_equal(gpu_read(codes, 4), "\x7F\x7F\x7F\x7F", 4);
    gpu_fill_later(options.stream, codes, 3, 4);
    OK(tsr_device_dequantize(gpu, codes, 4, &(tsr_scaling){.scale = 2}, TSR_DTYPE_F32, values, 16, &options, &err));
    assert_memory_equal(gpu_read(values, 16), ((float[]){6, 6, 6, 6}), 16);
}

/* ---- Dequantizing loads ---- */

static tsr_view *put_quantized(fixture *f, tsr_dtype from, uint32_t rank, const uint64_t *shape, tsr_recipe recipe) {
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = from, .rank = rank, .shape = shape);
    OK(tsr_payload_size(from, rank, shape, &tensor.size, &err));
    size_t count = tensor.size / width(from);
    void *values = kept(malloc(tensor.size));
    OK(tsr_convert(TSR_DTYPE_F32, random_floats(count, count), count, from, values, tensor.size, &err));
    tensor.data = values;
    tsr_view *plain, *quantized;
    recipe.struct_size = sizeof recipe;
    OK(tsr_view_wrap(&tensor, "w", NULL, NULL, &plain, &err));
    OK(tsr_view_quantize(kept_view(plain), &recipe, &quantized, &err));
    put_tensor(f->store, "w", *tsr_view_tensor(kept_view(quantized)));
    return find(f->store, "w");
}

static tsr_device_tensor converted(tsr_device *device, tsr_view *view, const tsr_range *ranges, size_t count,
                                   tsr_dtype to) {
    uint32_t rank;
    uint64_t shape[TSR_MAX_RANK], size;
    OK(tsr_view_slice_shape(view, ranges, count, &rank, shape, &err));
    OK(tsr_payload_size(to, rank, shape, &size, &err));
    return TSR_SIZED(tsr_device_tensor, .view = view, .ranges = ranges, .range_count = count,
                     .data = alloc_on(device, size), .capacity = size, .convert = true, .to = to);
}

/* Returns the bytes that crossed the bus, in hundredths of the result's. */
static uint64_t assert_loads_as_on_the_cpu(tsr_device *device, tsr_device_tensor place) {
    uint64_t before = sim_cuda_count("bytes_up");
    OK(tsr_device_load(device, &place, 1, NULL, &err));
    uint64_t sent = sim_cuda_count("bytes_up") - before;
    void *expected = kept(malloc(place.capacity + 1));
    OK(tsr_view_convert(place.view, place.ranges, place.range_count, place.to, expected, place.capacity, &err));
    assert_true(memcmp(read_from(device, place.data, place.capacity), expected, place.capacity) == 0);
    bool differs = true;
    OK(tsr_device_compare(device, &place, 1, NULL, &differs, &err));
    assert_false(differs);
    return place.capacity ? 100 * sent / place.capacity : 0;
}

static void a_load_sends_int8_and_expands_it_per_tensor_or_per_channel(void **state) {
    fixture *f = *state;
    static const tsr_range slices[][3] = {
        {{0, 7, 1}, {0, 30, 1}, {0, 41, 1}},
        {{2, 6, 1}, {0, 30, 1}, {0, 41, 1}},
        {{6, 0, -2}, {29, 3, -1}, {5, 40, 2}},
        {{0, 7, 1}, {4, 0, 0}, {0, 41, 1}},
    };
    for (int32_t axis = -1; axis < 3; axis++) {
        tsr_view *view = put_quantized(f, axis % 2 ? TSR_DTYPE_F64 : TSR_DTYPE_F32, 3, (uint64_t[]){7, 30, 41},
                                       (tsr_recipe){.has_axis = axis >= 0, .axis = axis < 0 ? 0 : axis});
        for (size_t i = 0; i < TSR_COUNT_OF(slices); i++)
            for (size_t t = 0; t < TSR_COUNT_OF(targets); t++) {
                uint64_t sent = assert_loads_as_on_the_cpu(gpu, converted(gpu, view, slices[i], 3, targets[t]));
                assert_true(i > 0 || sent * width(targets[t]) < 115);
            }
        assert_loads_as_on_the_cpu(gpu, converted(gpu, view, &(tsr_range){3, 3, 1}, 1, TSR_DTYPE_F32));
        assert_loads_as_on_the_cpu(host, converted(host, view, NULL, 0, TSR_DTYPE_F32));
    }
    assert_loads_as_on_the_cpu(
        gpu, converted(gpu, put_quantized(f, TSR_DTYPE_F32, 0, NULL, (tsr_recipe){0}), NULL, 0, TSR_DTYPE_F32));
}

static void channels_keep_their_scales_across_slots(void **state) {
    fixture *f = *state;
    for (int32_t axis = 0; axis < 2; axis++) {
        tsr_view *view =
            put_quantized(f, TSR_DTYPE_F32, 2, (uint64_t[]){513, 4099}, (tsr_recipe){.has_axis = true, .axis = axis});
        assert_in_range(assert_loads_as_on_the_cpu(gpu, converted(gpu, view, NULL, 0, TSR_DTYPE_F32)), 25, 26);
    }
}

static void other_conversions_are_done_on_the_host(void **state) {
    fixture *f = *state;
    const tsr_recipe recipes[] = {
        {.scheme = TSR_SCHEME_AFFINE}, {.bits = 4}, {.group = 16}, {.blocks = TSR_DTYPE_Q8_0}};
    for (size_t i = 0; i < TSR_COUNT_OF(recipes); i++) {
        tsr_view *view = put_quantized(f, TSR_DTYPE_F32, 2, (uint64_t[]){50, 64}, recipes[i]);
        assert_loads_as_on_the_cpu(gpu, converted(gpu, view, NULL, 0, TSR_DTYPE_BF16));
    }
    tsr_view *view =
        put_quantized(f, TSR_DTYPE_F32, 2, (uint64_t[]){2, 70000}, (tsr_recipe){.has_axis = true, .axis = 1});
    assert_loads_as_on_the_cpu(gpu, converted(gpu, view, NULL, 0, TSR_DTYPE_F32)); /* Too many scales for a slot. */

    tsr_device_tensor misaligned = converted(gpu, view, &(tsr_range){0, 0, 0}, 1, TSR_DTYPE_F16);
    misaligned.view = put_quantized(f, TSR_DTYPE_F32, 2, (uint64_t[]){2, 100}, (tsr_recipe){0});
    misaligned.data = (uint8_t *)misaligned.data + 1;
    misaligned.capacity = 200;
    assert_loads_as_on_the_cpu(gpu, misaligned);

    put_tensor(
        f->store, "plain",
        (tsr_tensor){.dtype = TSR_DTYPE_F32, .rank = 1, .shape = (uint64_t[]){99}, .data = random_floats(1, 99)});
    for (size_t t = 0; t < TSR_COUNT_OF(targets); t++)
        assert_loads_as_on_the_cpu(gpu, converted(gpu, find(f->store, "plain"), NULL, 0, targets[t]));
}

static void scales_in_tensors_of_their_own_are_applied(void **state) {
    fixture *f = *state;
    put_tensor(
        f->store, "l.weight",
        (tsr_tensor){.dtype = TSR_DTYPE_I8, .rank = 2, .shape = (uint64_t[]){2, 2}, .data = (int8_t[]){1, -2, 3, 4}});
    put_tensor(
        f->store, "l.weight_scale",
        (tsr_tensor){.dtype = TSR_DTYPE_F32, .rank = 2, .shape = (uint64_t[]){2, 1}, .data = (float[]){0.5F, 2}});
    tsr_view *views[] = {find(f->store, "l.weight"), NULL};
    OK(tsr_view_with_scales(views[0], NULL, &views[1], &err));
    kept_view(views[1]);
    for (size_t i = 0; i < 2; i++) {
        tsr_device_tensor place = converted(gpu, views[i], NULL, 0, TSR_DTYPE_F32);
        OK(tsr_device_load(gpu, &place, 1, NULL, &err));
        assert_memory_equal(gpu_read(place.data, 16), ((float[]){0.5F, -1, 6, 8}), 16);
    }
}

static void damaged_codes_and_scales_are_named(void **state) {
    fixture *f = *state;
    enum { ROWS = 100, COLUMNS = 50, SCALES_END = 448, FIRST_SENT_SCALE = 5008 };
    put_quantized(f, TSR_DTYPE_F32, 2, (uint64_t[]){ROWS, COLUMNS}, (tsr_recipe){.has_axis = true});
    for (int in_codes = 0; in_codes < 2; in_codes++) {
        tsr_device_tensor place = converted(gpu, find(f->store, "w"), NULL, 0, TSR_DTYPE_F32);
        const uint64_t on_disk = in_codes ? SCALES_END + 1000 : SCALES_END / 2;
        damage(f, on_disk);
        FAILS(tsr_device_load(gpu, &place, 1, NULL, &err), TSR_ERR_CORRUPT, "tensor 'w' of collection");
        damage(f, on_disk);
        sim_cuda_flip_bit(in_codes ? 1000 : FIRST_SENT_SCALE + 20);
        FAILS(tsr_device_load(gpu, &place, 1, NULL, &err), TSR_ERR_CORRUPT, "tensor 'w' is damaged in memory");
    }
}

/* ---- As an accelerator ---- */

typedef struct {
    int8_t codes[1000];
    double values[1000];
    tsr_scaling scaling;
} round_trip;

/* Returns how many of the two calls launched a kernel. */
static int quantize_and_restore(tsr_dtype dtype, const void *input, tsr_scheme scheme, round_trip *out) {
    uint64_t at_first = sim_cuda_count("launches");
    OK(tsr_quantize(dtype, input, 1000, scheme, out->codes, sizeof out->codes, &out->scaling, &err));
    uint64_t between = sim_cuda_count("launches");
    OK(tsr_dequantize(out->codes, 1000, &out->scaling, dtype, out->values, sizeof out->values, &err));
    return (between > at_first) + (sim_cuda_count("launches") > between);
}

static void the_accelerator_gives_the_cpus_results_and_leaves_it_the_rest(void **state) {
    fixture *f = *state;
    static const struct {
        tsr_dtype dtype;
        tsr_scheme scheme;
        int calls_on_gpu;
    } cases[] = {{TSR_DTYPE_F32, TSR_SCHEME_SYMMETRIC, 2},
                 {TSR_DTYPE_F64, TSR_SCHEME_SYMMETRIC, 2},
                 {TSR_DTYPE_BF16, TSR_SCHEME_SYMMETRIC, 1},
                 {TSR_DTYPE_F32, TSR_SCHEME_AFFINE, 0}};
    double wide[1000];
    for (size_t i = 0; i < TSR_COUNT_OF(wide); i++)
        wide[i] = sin((double)i) + 0.5;
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        const void *input = as_dtype(cases[i].dtype, wide, TSR_COUNT_OF(wide));
        round_trip *expected = kept(calloc(1, sizeof *expected)), *found = kept(calloc(1, sizeof *found));
        OK(tsr_set_accelerator(tsr_device_accelerator(host), &err));
        assert_int_equal(quantize_and_restore(cases[i].dtype, input, cases[i].scheme, expected), 0);
        OK(tsr_set_accelerator(tsr_device_accelerator(gpu), &err));
        assert_int_equal(quantize_and_restore(cases[i].dtype, input, cases[i].scheme, found), cases[i].calls_on_gpu);
        assert_memory_equal(found, expected, sizeof *found);
    }

    tsr_view *view = put_quantized(f, TSR_DTYPE_F32, 2, (uint64_t[]){10, 100}, (tsr_recipe){0});
    float all[1000], rows[300];
    uint64_t launches = sim_cuda_count("launches");
    OK(tsr_view_convert(view, &(tsr_range){4, 7, 1}, 1, TSR_DTYPE_F32, rows, sizeof rows, &err));
    assert_true(sim_cuda_count("launches") > launches);
    OK(tsr_set_accelerator(NULL, &err));
    OK(tsr_view_convert(view, NULL, 0, TSR_DTYPE_F32, all, sizeof all, &err));
    assert_memory_equal(rows, all + 400, sizeof rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(quantizing_equals_the_cpu_bit_for_bit),
        GPU_TEST(quantizing_refuses_what_the_cpu_does_in_its_words),
        GPU_TEST(dequantizing_equals_the_cpu_bit_for_bit),
        GPU_TEST(kernels_follow_the_work_queued_on_their_stream),
        GPU_TEST(a_load_sends_int8_and_expands_it_per_tensor_or_per_channel),
        GPU_TEST(channels_keep_their_scales_across_slots),
        GPU_TEST(other_conversions_are_done_on_the_host),
        GPU_TEST(scales_in_tensors_of_their_own_are_applied),
        GPU_TEST(damaged_codes_and_scales_are_named),
        GPU_TEST(the_accelerator_gives_the_cpus_results_and_leaves_it_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
