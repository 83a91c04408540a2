/* Conversion and dequantization. What each stored pattern means is checked in tests/oracle. */
#include <sys/mman.h>

#include "quant/samples.h"
#include "tensor/tensor.h"

static uint8_t *random_bytes(size_t size) {
    uint8_t *bytes = must_allocate(size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)random_below(256);
    return bytes;
}

typedef struct {
    uint8_t *bytes;
    size_t size, capacity, largest_piece;
} collector;

static tsr_status collect(void *context, const void *data, size_t size, tsr_error *error) {
    collector *all = context;
    if (size > all->capacity - all->size)
        return tsr_fail(error, TSR_ERR_CANCELLED, "enough");
    memcpy(all->bytes + all->size, data, size);
    all->size += size;
    all->largest_piece = tsr_max(all->largest_piece, size);
    return TSR_OK;
}

/* A slice with explicit, in-range starts, so that a model can follow it. */
typedef struct {
    tsr_range ranges[4];
    uint64_t counts[4], total;
} slice;

static slice random_slice(uint32_t rank, const uint64_t *shape) {
    static const int64_t steps[] = {1, 1, 1, 0, 2, 3, 37, -1, -2, -5};
    slice s = {.total = 1};
    for (uint32_t axis = 0; axis < rank; axis++) {
        const bool whole = random_below(3) == 0;
        const int64_t size = (int64_t)shape[axis], start = whole ? 0 : random_below((uint32_t)size);
        const int64_t step = whole ? 1 : steps[random_below(TSR_COUNT_OF(steps))];
        const int64_t most = step == 0 ? 1 : step > 0 ? (size - 1 - start) / step + 1 : start / -step + 1;
        const int64_t count = whole ? size : 1 + random_below((uint32_t)most), stop = start + count * step;
        s.ranges[axis] = (tsr_range){start, stop < 0 ? TSR_OPEN : stop, step};
        s.counts[axis] = (uint64_t)count;
        s.total *= (uint64_t)count;
    }
    return s;
}

static uint64_t index_in_whole(const slice *s, uint32_t rank, const uint64_t *shape, uint64_t position) {
    uint64_t index = 0, inside = 1;
    for (uint32_t axis = rank; axis-- > 0; position /= s->counts[axis], inside *= shape[axis])
        index +=
            (uint64_t)(s->ranges[axis].start + (int64_t)(position % s->counts[axis]) * s->ranges[axis].step) * inside;
    return index;
}

/* Both forms of conversion must pick the slice's values from `whole`, which is in the target dtype. */
static void check_slice(tsr_view *view, const slice *s, tsr_dtype to, const void *whole) {
    const tsr_tensor *tensor = tsr_view_tensor(view);
    const size_t width = tsr_dtype_describe(to)->unit_bytes, size = s->total * width;
    uint8_t *expected = must_allocate(size), *misaligned = must_allocate(size + 1);
    for (uint64_t i = 0; i < s->total; i++)
        memcpy(expected + i * width, (const char *)whole + index_in_whole(s, tensor->rank, tensor->shape, i) * width,
               width);

    assert_ok(tsr_view_convert(view, s->ranges, tensor->rank, to, misaligned + 1, size, &err));
    assert_true(memcmp(misaligned + 1, expected, size) == 0);
    collector all = {.bytes = memset(misaligned, 0, size), .capacity = size};
    assert_ok(tsr_view_convert_stream(view, s->ranges, tensor->rank, to, (tsr_sink){collect, &all}, &err));
    assert_int_equal(all.size, size);
    assert_true(memcmp(all.bytes, expected, size) == 0);
    assert_true(all.largest_piece <= 2 * TSR_MIB);
    free(expected);
    free(misaligned);
}

static void check_random_slices(tsr_view *view, int trials, tsr_dtype to, const void *whole) {
    for (int trial = 0; trial < trials; trial++) {
        slice s = random_slice(tsr_view_tensor(view)->rank, tsr_view_tensor(view)->shape);
        check_slice(view, &s, to, whole);
    }
}

#define AS_DTYPE(symbol, tag, name, kind, values, bytes) TSR_DTYPE_##symbol,
static const tsr_dtype all_dtypes[] = {TSR_DTYPES(AS_DTYPE)};
static const tsr_dtype targets[] = {TSR_DTYPE_F64, TSR_DTYPE_F32, TSR_DTYPE_F16, TSR_DTYPE_BF16};

/* Gives q* dtypes a scale of 1, since their views do not convert without one. */
static tsr_view *wrap_convertible(tsr_tensor tensor) {
    static const float one = 1;
    const tsr_quant unit =
        TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F32, .count = 1, .scales = &one);
    tsr_kind kind = tsr_dtype_describe(tensor.dtype)->kind;
    tensor.quant = kind == TSR_KIND_QSIGNED || kind == TSR_KIND_QUNSIGNED ? &unit : NULL;
    return wrap(tensor);
}

static void slices_may_split_bytes_and_blocks(void **state) {
    (void)state;
    for (size_t i = 0; i < TSR_COUNT_OF(all_dtypes) * TSR_COUNT_OF(targets); i++) {
        const tsr_dtype from = all_dtypes[i / TSR_COUNT_OF(targets)], to = targets[i % TSR_COUNT_OF(targets)];
        if (!tsr_dtype_converts(from))
            continue;
        const uint64_t shape[] = {3, 5, tsr_dtype_describe(from)->kind == TSR_KIND_BLOCK ? 512 : 171};
        const size_t count = tsr_value_count(3, shape);
        tsr_tensor tensor = describe(from, 3, shape, NULL);
        uint8_t *misaligned = random_bytes(tensor.size + 1);
        tensor.data = misaligned + 1;
        double *whole = must_allocate(count * sizeof *whole);
        assert_ok(tsr_convert(from, tensor.data, count, to, whole, count * sizeof *whole, &err));

        tsr_view *view = wrap_convertible(tensor);
        check_random_slices(view, 12, to, whole);
        tsr_view_release(view);
        free(whole);
        free(misaligned);
    }
}

static void strided_views_convert_as_their_packed_copies_do(void **state) {
    (void)state;
    for (size_t i = 0; i < TSR_COUNT_OF(all_dtypes); i++) {
        const tsr_dtype_info *type = tsr_dtype_describe(all_dtypes[i]);
        if (!tsr_dtype_converts(type->dtype))
            continue;
        /* Broadcast, then reversed and transposed. */
        const uint64_t shape[] = {2, 4, 6 * type->unit_values}, count = tsr_value_count(3, shape);
        const int64_t unit = type->unit_bytes, strides[] = {0, -unit, 4 * unit};
        uint8_t *stored = random_bytes(24 * type->unit_bytes), *packed = must_allocate(48 * type->unit_bytes);
        for (int64_t at = 0; at < 48; at++)
            memcpy(packed + at * unit, stored + (3 - at / 6 % 4 + at % 6 * 4) * unit, type->unit_bytes);
        float *whole = must_allocate(count * sizeof *whole);
        assert_ok(tsr_convert(type->dtype, packed, count, TSR_DTYPE_F32, whole, count * sizeof *whole, &err));

        tsr_tensor tensor = describe(type->dtype, 3, shape, stored + 3 * unit);
        tensor.strides = strides;
        tsr_view *view = wrap_convertible(tensor);
        check_random_slices(view, 20, TSR_DTYPE_F32, whole);
        tsr_view_release(view);
        free(whole);
        free(packed);
        free(stored);
    }
}

/* Random parameters, and what a random tensor then stands for, in f64 and in f32. */
typedef struct {
    tsr_view *view;
    void *stored, *scales, *zero_points;
    double *wide;
    float *narrow;
} model;

static model make_model(tsr_dtype dtype, uint32_t rank, const uint64_t *shape, const uint64_t *block,
                        tsr_dtype scale_dtype, const tsr_dtype *zero_dtype) {
    const size_t count = tsr_value_count(rank, shape), entries = scale_index(rank, shape, block, count - 1) + 1;
    tsr_tensor tensor = describe(dtype, rank, shape, NULL);
    model m = {.stored = random_bytes(tensor.size),
               .scales = must_allocate(entries * 8),
               .zero_points = random_bytes(entries * 8),
               .wide = must_allocate(count * sizeof(double)),
               .narrow = must_allocate(count * sizeof(float))};
    double *scales = must_allocate(entries * sizeof *scales),
           *zero_points = must_allocate(entries * sizeof *zero_points);
    for (size_t i = 0; i < entries; i++)
        scales[i] = (1 + random_below(9999)) / 777.0;
    assert_ok(tsr_convert(TSR_DTYPE_F64, scales, entries, scale_dtype, m.scales, entries * 8, &err));
    assert_ok(tsr_convert(scale_dtype, m.scales, entries, TSR_DTYPE_F64, scales, entries * 8, &err));
    if (zero_dtype)
        assert_ok(tsr_convert(*zero_dtype, m.zero_points, entries, TSR_DTYPE_F64, zero_points, entries * 8, &err));
    assert_ok(tsr_convert(dtype, m.stored, count, TSR_DTYPE_F64, m.wide, count * sizeof(double), &err));
    for (size_t i = 0; i < count; i++) {
        uint64_t entry = scale_index(rank, shape, block, i);
        m.wide[i] = (m.wide[i] - zero_points[entry]) * scales[entry];
        m.narrow[i] = (float)m.wide[i];
    }
    free(scales);
    free(zero_points);

    tsr_quant quant = TSR_SIZED(tsr_quant, .scheme = zero_dtype ? TSR_SCHEME_AFFINE : TSR_SCHEME_SYMMETRIC,
                                .block = block, .scale_dtype = scale_dtype, .zero_dtype = zero_dtype ? *zero_dtype : 0,
                                .count = entries, .scales = m.scales, .zero_points = zero_dtype ? m.zero_points : NULL);
    tensor.data = m.stored;
    tensor.quant = &quant;
    m.view = wrap(tensor);
    return m;
}

static void free_model(model *m) {
    tsr_view_release(m->view);
    free(m->stored);
    free(m->scales);
    free(m->zero_points);
    free(m->wide);
    free(m->narrow);
}

static void a_slice_uses_its_own_scales_in_any_block_layout(void **state) {
    (void)state;
    static const tsr_dtype stored[] = {TSR_DTYPE_QINT8,  TSR_DTYPE_QINT8, TSR_DTYPE_I8,       TSR_DTYPE_QUINT8,
                                       TSR_DTYPE_QINT32, TSR_DTYPE_I4,    TSR_DTYPE_QUINT2X4, TSR_DTYPE_F8_E4M3FN};
    static const tsr_dtype zeros[] = {TSR_DTYPE_I8, TSR_DTYPE_I8, TSR_DTYPE_U8, TSR_DTYPE_I32};
    static const uint64_t sizes[] = {1, 2, 4, 6, 7}, blocks[] = {0, 0, 1, 1, 2, 3, 32, 5000};
    for (int trial = 0; trial < 600; trial++) {
        const uint32_t rank = random_below(5);
        uint64_t shape[4], block[4];
        for (uint32_t axis = 0; axis < rank; axis++) {
            bool is_long = axis == rank - 1 && random_below(2);
            shape[axis] = is_long ? (rank <= 2 ? 4160 : 64) : sizes[random_below(TSR_COUNT_OF(sizes))];
            block[axis] = blocks[random_below(TSR_COUNT_OF(blocks))];
        }
        model m = make_model(stored[random_below(TSR_COUNT_OF(stored))], rank, shape, block, targets[random_below(4)],
                             random_below(2) ? &zeros[random_below(TSR_COUNT_OF(zeros))] : NULL);
        check_random_slices(m.view, 4, TSR_DTYPE_F32, m.narrow);
        check_random_slices(m.view, 2, TSR_DTYPE_F64, m.wide);
        free_model(&m);
    }
}

static void large_tensors_convert_whole_and_in_bounded_pieces(void **state) {
    (void)state;
    static const uint64_t shapes[][3] = {{3, 2, 1400003}, {2, 700, 501}}, blocks[][3] = {{1, 0, 32}, {0, 128, 128}};
    for (size_t i = 0; i < TSR_COUNT_OF(shapes); i++) {
        const uint64_t *shape = shapes[i], count = tsr_value_count(3, shape);
        model m = make_model(TSR_DTYPE_QINT8, 3, shape, blocks[i], TSR_DTYPE_F32, &(tsr_dtype){TSR_DTYPE_I8});
        float *out = must_allocate(count * sizeof *out);
        assert_ok(tsr_view_convert(m.view, NULL, 0, TSR_DTYPE_F32, out, count * sizeof *out, &err));
        assert_true(memcmp((void *)out, (void *)m.narrow, count * sizeof *out) == 0);
        const slice s = {{{1, TSR_OPEN, -1}, {0, TSR_OPEN, 1}, {1, TSR_OPEN, 2}},
                         {2, shape[1], shape[2] / 2},
                         2 * shape[1] * (shape[2] / 2)};
        check_slice(m.view, &s, TSR_DTYPE_F32, m.narrow);
        free(out);
        free_model(&m);
    }
}

static void a_slice_reads_only_its_own_bytes(void **state) {
    (void)state;
    enum { ROW = 1 << 16 };
    int8_t *rows = mmap(NULL, 3 * (size_t)ROW, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(rows + ROW, ROW, PROT_READ | PROT_WRITE), 0);
    memset(rows + ROW, 3, ROW);
    tsr_tensor tensor = describe(TSR_DTYPE_QINT8, 2, (uint64_t[]){3, ROW}, rows);
    tensor.quant = &TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F32, .count = 3,
                              .block = (uint64_t[]){1, 0}, .scales = (float[]){1, 2, 4});
    tsr_view *view = wrap(tensor), *row = NULL;
    static float out[ROW];

    assert_ok(tsr_view_slice(view, &(tsr_range){1, 0, 0}, 1, &row, &err));
    assert_ok(tsr_view_convert(row, NULL, 0, TSR_DTYPE_F32, out, sizeof out, &err));

    assert_true(out[0] == 6 && out[ROW - 1] == 6);
    tsr_view_release(row);
    tsr_view_release(view);
    munmap(rows, 3 * (size_t)ROW);
}

static uint16_t half_of(tsr_dtype from, const void *value, tsr_dtype to) {
    uint16_t half = 0;
    assert_ok(tsr_convert(from, value, 1, to, &half, sizeof half, &err));
    return half;
}

/* Each value lies just off a tie, and onto it when rounded to an intermediate type. */
static void wide_values_are_rounded_only_once(void **state) {
    (void)state;
    assert_int_equal(half_of(TSR_DTYPE_F64, &(double){1 + 0x1p-11 + 0x1p-40}, TSR_DTYPE_F16), 0x3C01);
    assert_int_equal(half_of(TSR_DTYPE_F64, &(double){1 + 0x3p-11 - 0x1p-40}, TSR_DTYPE_F16), 0x3C01);
    assert_int_equal(half_of(TSR_DTYPE_F64, &(double){-1 - 0x1p-8 - 0x1p-40}, TSR_DTYPE_BF16), 0xBF81);
    assert_int_equal(half_of(TSR_DTYPE_F64, &(double){0x1p-134 + 0x1p-180}, TSR_DTYPE_BF16), 0x0001);
    assert_int_equal(half_of(TSR_DTYPE_F64, &(double){1e300}, TSR_DTYPE_BF16), 0x7F80);
    assert_int_equal(half_of(TSR_DTYPE_I32, &(int32_t){0x40400001}, TSR_DTYPE_BF16), 0x4E81);
    assert_int_equal(half_of(TSR_DTYPE_I64, &(int64_t){-0x4040000000000001}, TSR_DTYPE_BF16), 0xDE81);
    float single = 0;
    assert_ok(tsr_convert(TSR_DTYPE_U64, &(uint64_t){0x8000008000000001}, 1, TSR_DTYPE_F32, &single, 4, &err));
    assert_true(single == 0x1.000002p63F);
}

static void dtypes_that_do_not_convert_are_named(void **state) {
    (void)state;
    static const tsr_dtype refused[] = {TSR_DTYPE_C64, TSR_DTYPE_BITS8, TSR_DTYPE_F6_E2M3, TSR_DTYPE_Q8_K};
    static const uint8_t zeros[256 * 8];
    float out[256];
    for (size_t i = 0; i < TSR_COUNT_OF(refused); i++) {
        const char *name = tsr_dtype_name(refused[i]);
        tsr_view *view = wrap(describe(refused[i], 1, (uint64_t[]){256}, zeros));
        assert_false(tsr_dtype_converts(refused[i]));
        assert_refused(tsr_convert(refused[i], zeros, 256, TSR_DTYPE_F32, out, sizeof out, &err), TSR_ERR_UNSUPPORTED,
                       name);
        assert_refused(tsr_view_convert(view, NULL, 0, TSR_DTYPE_F32, out, sizeof out, &err), TSR_ERR_UNSUPPORTED,
                       name);
        assert_non_null(strstr(err.message, "unsupported"));
        tsr_view_release(view);
    }
    assert_false(tsr_dtype_converts((tsr_dtype)999));
}

static void a_q_tensor_without_parameters_gives_only_its_integers(void **state) {
    (void)state;
    const int8_t stored[] = {-3, 7};
    float out[2];
    tsr_view *view = wrap(describe(TSR_DTYPE_QINT8, 1, (uint64_t[]){2}, stored));
    assert_refused(tsr_view_convert(view, NULL, 0, TSR_DTYPE_F32, out, sizeof out, &err), TSR_ERR_QUANT, "no scale");
    assert_ok(tsr_convert(TSR_DTYPE_QINT8, stored, 2, TSR_DTYPE_F32, out, sizeof out, &err));
    assert_true(out[0] == -3 && out[1] == 7);
    tsr_view_release(view);
}

static void bad_conversions_are_refused(void **state) {
    (void)state;
    const uint8_t stored[18] = {0};
    float out[32];
    assert_refused(tsr_convert(TSR_DTYPE_U8, stored, 4, TSR_DTYPE_F32, out, 15, &err), TSR_ERR_BUFFER, "expected 4");
    assert_refused(tsr_convert(TSR_DTYPE_U8, stored, 4, TSR_DTYPE_I32, out, 16, &err), TSR_ERR_DTYPE, "i32");
    assert_refused(tsr_convert((tsr_dtype)999, stored, 4, TSR_DTYPE_F32, out, 16, &err), TSR_ERR_DTYPE, "999");
    assert_refused(tsr_convert(TSR_DTYPE_Q4_0, stored, 31, TSR_DTYPE_F32, out, 128, &err), TSR_ERR_SHAPE, "q4_0");
    assert_refused(tsr_convert(TSR_DTYPE_U8, NULL, 4, TSR_DTYPE_F32, out, 16, &err), TSR_ERR_ARGUMENT, "input");
    assert_refused(tsr_convert(TSR_DTYPE_U8, stored, 4, TSR_DTYPE_F32, NULL, 16, &err), TSR_ERR_ARGUMENT, "output");

    tsr_view *view = wrap(describe(TSR_DTYPE_U8, 1, (uint64_t[]){18}, stored));
    const tsr_sink full = {collect, &(collector){0}};
    assert_refused(tsr_view_convert(view, NULL, 0, TSR_DTYPE_F64, out, 128, &err), TSR_ERR_BUFFER, "expected 18");
    assert_refused(tsr_view_convert(view, &(tsr_range){18, 0, 0}, 1, TSR_DTYPE_F32, out, 4, &err), TSR_ERR_RANGE, "18");
    assert_refused(tsr_view_convert(NULL, NULL, 0, TSR_DTYPE_F32, out, 4, &err), TSR_ERR_ARGUMENT, "view");
    assert_refused(tsr_view_convert_stream(view, NULL, 0, TSR_DTYPE_F32, full, &err), TSR_ERR_CANCELLED, "enough");
    assert_int_equal(tsr_view_convert(view, NULL, 0, TSR_DTYPE_U8, out, 128, NULL), TSR_ERR_DTYPE);
    tsr_view_release(view);
}

static void nothing_converts_to_nothing(void **state) {
    (void)state;
    tsr_view *view = wrap(describe(TSR_DTYPE_F16, 3, (uint64_t[]){2, 0, 3}, NULL));
    assert_ok(tsr_convert(TSR_DTYPE_F16, NULL, 0, TSR_DTYPE_F32, NULL, 0, &err));
    assert_ok(tsr_view_convert(view, NULL, 0, TSR_DTYPE_F32, NULL, 0, &err));
    assert_ok(tsr_view_convert_stream(view, NULL, 0, TSR_DTYPE_F32, (tsr_sink){collect, NULL}, &err));
    tsr_view_release(view);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slices_may_split_bytes_and_blocks),
        cmocka_unit_test(strided_views_convert_as_their_packed_copies_do),
        cmocka_unit_test(a_slice_uses_its_own_scales_in_any_block_layout),
        cmocka_unit_test(large_tensors_convert_whole_and_in_bounded_pieces),
        cmocka_unit_test(a_slice_reads_only_its_own_bytes),
        cmocka_unit_test(wide_values_are_rounded_only_once),
        cmocka_unit_test(dtypes_that_do_not_convert_are_named),
        cmocka_unit_test(a_q_tensor_without_parameters_gives_only_its_integers),
        cmocka_unit_test(bad_conversions_are_refused),
        cmocka_unit_test(nothing_converts_to_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
