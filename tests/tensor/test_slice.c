/* Slices, borrowed and copied, against a model that lists the index of every value. */
#include "tensor/gather.h"
#include "tensor/tensors.h"

#define MODEL_RANK 4
#define MODEL_VALUES 8192

typedef struct {
    uint32_t rank;
    uint64_t shape[MODEL_RANK], count;
    uint32_t index[MODEL_VALUES]; /* Into the whole tensor, row-major. */
} model;

static void model_whole(model *m, uint32_t rank, const uint64_t *shape) {
    m->rank = rank;
    m->count = 1;
    for (uint32_t axis = 0; axis < rank; axis++)
        m->count *= m->shape[axis] = shape[axis];
    for (uint32_t i = 0; i < m->count; i++)
        m->index[i] = i;
}

/* Lists the indices that a range takes, by the definition in Python's manual. */
static uint64_t model_range(tsr_range range, int64_t length, int64_t *picks) {
    __extension__ __int128 at = range.start < 0 ? range.start + length : range.start;
    int64_t stop = range.stop < 0 ? range.stop + length : range.stop;
    uint64_t count = 0;
    if (range.step == 0) {
        picks[count++] = (int64_t)at;
    } else if (range.step > 0) {
        for (at = at < 0 ? 0 : at; at < length && (range.stop == TSR_OPEN || at < stop); at += range.step)
            picks[count++] = (int64_t)at;
    } else {
        for (at = range.start == TSR_OPEN || at >= length ? length - 1 : at; at >= 0 && at > stop; at += range.step)
            picks[count++] = (int64_t)at;
    }
    return count;
}

static void model_slice(model *m, const tsr_range *ranges, size_t count) {
    static model before;
    for (size_t axis = count; axis-- > 0;) {
        before = *m;
        int64_t picks[MODEL_VALUES];
        uint64_t length = m->shape[axis], picked = model_range(ranges[axis], (int64_t)length, picks);
        uint64_t outer = 1, inner = 1;
        for (size_t i = 0; i < m->rank; i++)
            *(i < axis ? &outer : &inner) *= i == axis ? 1 : m->shape[i];
        m->count = 0;
        for (uint64_t o = 0; o < outer; o++)
            for (uint64_t p = 0; p < picked; p++)
                for (uint64_t i = 0; i < inner; i++)
                    m->index[m->count++] = before.index[(o * length + picks[p]) * inner + i];
        m->shape[axis] = picked;
        if (ranges[axis].step == 0)
            memmove(m->shape + axis, m->shape + axis + 1, (--m->rank - axis) * sizeof *m->shape);
    }
}

static bool model_is_contiguous(const model *m) {
    for (uint64_t i = 1; i < m->count; i++)
        if (m->index[i] != m->index[0] + i)
            return false;
    return true;
}

/* Whether a slice of packed memory is made of whole units, in rows or in a single run. */
static bool model_borrows(const model *m, const tsr_dtype_info *info, uint64_t whole_count) {
    uint64_t unit = info->unit_values, row = m->rank > 0 ? m->shape[m->rank - 1] : 1;
    if (info->kind == TSR_KIND_BLOCK && row % unit != 0)
        return false;
    if (m->count == 0)
        return true;
    if (model_is_contiguous(m))
        return m->index[0] % unit == 0 && (m->count % unit == 0 || m->index[m->count - 1] == whole_count - 1);
    for (uint64_t i = 0; i < m->count; i++)
        if (m->index[i] != m->index[i - i % unit] / unit * unit + i % unit)
            return false;
    return row % unit == 0;
}

/* Packs the model's values bit by bit, or block by block. */
static uint8_t *model_bytes(const model *m, const tsr_dtype_info *info, const uint8_t *whole, size_t *size) {
    uint64_t step = info->kind == TSR_KIND_BLOCK ? info->unit_values : 1;
    uint64_t width = 8 * info->unit_bytes * step / info->unit_values, to = 0;
    *size = (m->count / step * width + 7) / 8;
    uint8_t *out = zeroed(*size);
    for (uint64_t i = 0; i < m->count; i += step)
        for (uint64_t from = m->index[i] / step * width, end = from + width; from < end; from++, to++)
            out[to / 8] |= (uint8_t)((whole[from / 8] >> from % 8 & 1) << to % 8);
    return out;
}

/* Where unit `index` of a strided tensor lies, by the definition in tsrdb.h. */
static const uint8_t *unit_at(const tsr_tensor *tensor, uint64_t index) {
    const uint8_t *at = tensor->data;
    for (uint32_t axis = tensor->rank; axis-- > 0;) {
        uint64_t unit = axis == tensor->rank - 1 ? tsr_dtype_describe(tensor->dtype)->unit_values : 1;
        uint64_t length = tensor->shape[axis] / unit;
        at += (int64_t)(index % length) * tensor->strides[axis];
        index /= length;
    }
    return at;
}

static void assert_holds(const tsr_tensor *tensor, const uint8_t *expected, size_t size) {
    assert_int_equal(tensor->size, size);
    assert_non_null(tensor->data);
    if (!tensor->strides) {
        assert_memory_equal(tensor->data, expected, size);
        return;
    }
    size_t unit_bytes = tsr_dtype_describe(tensor->dtype)->unit_bytes;
    for (size_t i = 0; i < size / unit_bytes; i++)
        if (memcmp(unit_at(tensor, i), expected + i * unit_bytes, unit_bytes) != 0)
            fail_msg("unit %zu differs", i);
}

/* Moves a packed tensor's values into new memory whose axes are permuted, padded by odd bytes and perhaps reversed. */
static uint8_t *scatter(tsr_tensor *tensor, int64_t *strides) {
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    int64_t extent = info->unit_bytes, origin = 0;
    for (uint32_t i = 0, turn = (uint32_t)random_below(tensor->rank); i < tensor->rank; i++) {
        uint32_t axis = tensor->rank - 1 - (i + turn) % tensor->rank;
        int64_t steps = (int64_t)(tensor->shape[axis] / (axis == tensor->rank - 1 ? info->unit_values : 1)) - 1;
        strides[axis] = extent + (random_below(3) == 0 ? (int64_t)random_below(70) : 0);
        extent += strides[axis] * steps;
        if (random_below(4) == 0) {
            origin += strides[axis] * steps;
            strides[axis] = -strides[axis];
        }
    }
    uint8_t *memory = zeroed((size_t)extent);
    const uint8_t *packed = tensor->data;
    tensor->data = memory + origin;
    tensor->strides = strides;
    for (size_t i = 0; i < tensor->size / info->unit_bytes; i++)
        memcpy((uint8_t *)unit_at(tensor, i), packed + i * info->unit_bytes, info->unit_bytes);
    return memory;
}

static int64_t random_end(uint64_t length, uint64_t unit) {
    static const int64_t extremes[] = {INT64_MAX, INT64_MIN + 1};
    uint64_t kind = random_below(16);
    if (kind < 7)
        return TSR_OPEN;
    if (kind == 7)
        return extremes[random_below(2)];
    if (kind < 13)
        return (int64_t)(random_below(length / unit + 1) * unit);
    return (int64_t)random_below(2 * length + 5) - (int64_t)length - 2;
}

static size_t random_ranges(const model *m, uint64_t unit, tsr_range *ranges) {
    static const int64_t steps[] = {1, 1, 1, 1, 1, 1, 1, 0, 0, -1, -1, 2, 2, -2, 3, INT64_MAX, INT64_MIN};
    size_t count = random_below(2) ? m->rank : random_below(m->rank + 1);
    for (size_t axis = 0; axis < count; axis++) {
        uint64_t length = m->shape[axis], grain = axis + 1 == m->rank ? unit : 1;
        ranges[axis] = (tsr_range){random_end(length, grain), random_end(length, grain),
                                   length ? steps[random_below(TSR_COUNT_OF(steps))] : 1};
        if (ranges[axis].step == 0)
            ranges[axis].start = (int64_t)random_below(2 * length) - (int64_t)length;
    }
    return count;
}

static void assert_copies(tsr_view *view, const tsr_range *ranges, size_t count, const uint8_t *expected, size_t size) {
    uint8_t *copy = random_bytes(size);
    assert_ok(tsr_view_copy(view, ranges, count, copy, size, NULL));
    assert_true(memcmp(copy, expected, size) == 0);
    if (size > 0)
        assert_int_equal(tsr_view_copy(view, ranges, count, copy, size - 1, NULL), TSR_ERR_BUFFER);
    free(copy);

    collected all = {0};
    assert_ok(tsr_view_stream(view, ranges, count, (tsr_sink){collect, &all}, NULL));
    assert_int_equal(all.size, size);
    assert_true(size == 0 || memcmp(all.data, expected, size) == 0);
    assert_true(all.pieces == 1 || all.largest_piece <= 2 * TSR_MIB);
    free(all.data);
}

/* Slices a view at random and checks every way of reading that. Returns the slice if it could be borrowed. */
static tsr_view *check_random_slice(tsr_view *view, model *m, const tsr_tensor *packed, bool scattered) {
    const tsr_dtype_info *info = tsr_dtype_describe(packed->dtype);
    tsr_range ranges[MODEL_RANK];
    size_t count = random_ranges(m, info->unit_values, ranges), size = 0;
    model_slice(m, ranges, count);

    uint32_t rank = 0;
    uint64_t shape[MODEL_RANK];
    assert_ok(tsr_view_slice_shape(view, ranges, count, &rank, shape, NULL));
    assert_int_equal(rank, m->rank);
    assert_memory_equal(shape, m->shape, rank * sizeof *shape);

    tsr_view *slice = NULL;
    tsr_status status = tsr_view_slice(view, ranges, count, &slice, NULL);
    bool borrows = model_borrows(m, info, tsr_value_count(packed->rank, packed->shape));
    /* Scattered rows are no single run, so more of their sub-byte slices need a copy. */
    if (!scattered || info->unit_values == 1 || info->kind == TSR_KIND_BLOCK || !borrows)
        assert_int_equal(status, borrows ? TSR_OK : TSR_ERR_NEEDS_COPY);
    if (!slice && info->kind == TSR_KIND_BLOCK) {
        assert_int_equal(tsr_view_copy(view, ranges, count, shape, SIZE_MAX, NULL), TSR_ERR_UNSUPPORTED);
        return NULL;
    }

    uint8_t *expected = model_bytes(m, info, packed->data, &size);
    assert_copies(view, ranges, count, expected, size);
    if (slice) {
        const tsr_tensor *tensor = tsr_view_tensor(slice);
        assert_int_equal(tensor->rank, rank);
        assert_memory_equal(tensor->shape, shape, rank * sizeof *shape);
        assert_holds(tensor, expected, size);
        assert_true(scattered || !tensor->strides == model_is_contiguous(m));
        tsr_view *again = wrap(*tensor); /* What is borrowed can be put. */
        assert_copies(again, NULL, 0, expected, size);
        tsr_view_release(again);
    }
    free(expected);
    return slice;
}

/* The caller frees the data. */
static tsr_tensor random_tensor(tsr_dtype dtype, uint64_t *shape, model *m) {
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    bool blocks = info->kind == TSR_KIND_BLOCK;
    uint32_t rank = blocks ? 1 + (uint32_t)random_below(3) : (uint32_t)random_below(MODEL_RANK + 1);
    for (uint32_t axis = 0; axis < rank; axis++)
        shape[axis] = random_below(40) == 0 ? 0 : 1 + random_below(blocks ? 3 : 5);
    if (rank > 0 && (blocks || random_below(2)))
        shape[rank - 1] *= info->unit_values;
    model_whole(m, rank, shape);
    tsr_tensor tensor = sized(TSR_SIZED(tsr_tensor, .dtype = dtype, .rank = rank, .shape = shape));
    uint8_t *bytes = random_bytes(tensor.size);
    uint64_t used_bits = m->count * 8 * info->unit_bytes / info->unit_values % 8;
    if (used_bits)
        bytes[tensor.size - 1] &= (uint8_t)((1U << used_bits) - 1);
    tensor.data = bytes;
    return tensor;
}

static void slices_of_slices_match_the_model_for_every_dtype(void **state) {
    (void)state;
    static model m;
    for (size_t round = 0; round < 200 * TSR_COUNT_OF(every_dtype); round++) {
        uint64_t shape[MODEL_RANK];
        int64_t strides[MODEL_RANK];
        tsr_tensor packed = random_tensor(every_dtype[round % TSR_COUNT_OF(every_dtype)], shape, &m), given = packed;
        bool can_scatter = packed.size > 0 && packed.rank > 0 &&
                           shape[packed.rank - 1] % tsr_dtype_describe(packed.dtype)->unit_values == 0;
        uint8_t *memory = can_scatter && random_below(2) ? scatter(&given, strides) : NULL;
        tsr_view *view = wrap(given);
        for (int depth = 0; depth < 3 && view; depth++) {
            tsr_view *slice = check_random_slice(view, &m, &packed, memory != NULL);
            tsr_view_release(view);
            view = slice;
        }
        tsr_view_release(view);
        free(memory);
        free((void *)packed.data);
    }
}

static void large_strided_tensors_are_packed_in_bounded_pieces(void **state) {
    (void)state;
    uint8_t *memory = random_bytes(8 * TSR_MIB);
    const uint8_t *middle = memory + 4 * TSR_MIB + 1;
    const tsr_tensor tensors[] = {
        TENSOR(F32, memory, SHAPE(1031, 700), .strides = (int64_t[]){4, 4 * 1031}),
        TENSOR(U8, middle, SHAPE(67, 3, 130), .strides = (int64_t[]){-1, 67, -256}),
        TENSOR(F16, middle, SHAPE(2, 40, 9, 33), .strides = (int64_t[]){40000, 2, 2640, 80}),
        TENSOR(C128, middle, SHAPE(2, 300, 450), .strides = (int64_t[]){0, 16, 4800}),
        TENSOR(F6_E3M2, middle, SHAPE(70, 280), .strides = (int64_t[]){3, 210}),
        TENSOR(F64, middle, SHAPE(300000), .strides = (int64_t[]){0}),
        TENSOR(Q6_K, middle, SHAPE(2, 256 * 11000), .strides = (int64_t[]){-3000000, 210}),
    };
    for (size_t i = 0; i < TSR_COUNT_OF(tensors); i++) {
        size_t unit_bytes = tsr_dtype_describe(tensors[i].dtype)->unit_bytes;
        uint8_t *expected = zeroed(tensors[i].size);
        for (size_t unit = 0; unit < tensors[i].size / unit_bytes; unit++)
            memcpy(expected + unit * unit_bytes, unit_at(&tensors[i], unit), unit_bytes);
        tsr_view *view = wrap(tensors[i]);
        assert_copies(view, NULL, 0, expected, tensors[i].size);

        collected all = {0};
        assert_ok(tsr_tensor_stream(&tensors[i], (tsr_sink){collect, &all}, NULL));
        assert_true(all.largest_piece <= 2 * TSR_MIB && all.largest_piece % unit_bytes == 0);
        assert_int_equal(tsr_view_stream(view, NULL, 0, (tsr_sink){refuse, NULL}, NULL), TSR_ERR_IO);
        free(all.data);
        free(expected);
        tsr_view_release(view);
    }
    free(memory);
}

static void a_long_slice_that_splits_bytes_streams_without_seams(void **state) {
    (void)state;
    enum { SIZE = 60000 };
    uint8_t *bytes = random_bytes(SIZE), *expected = zeroed(SIZE);
    for (size_t i = 0; i < SIZE; i++)
        expected[i] = (uint8_t)(bytes[i] >> 6 | (i + 1 < SIZE ? bytes[i + 1] << 2 : 0));
    tsr_view *view = wrap(TENSOR(F6_E2M3, bytes, SHAPE(SIZE * 8 / 6)));
    assert_copies(view, &(tsr_range){1, TSR_OPEN, 1}, 1, expected, SIZE);
    tsr_view_release(view);
    free(bytes);
    free(expected);
}

typedef struct {
    uint8_t *covered;
    uint64_t end, visits;
} coverage;

static tsr_status cover(void *context, uint64_t begin, uint64_t end) {
    coverage *c = context;
    assert_true(begin < end && (c->visits++ == 0 || begin > c->end));
    if (c->covered)
        memset(c->covered + begin, 1, end - begin);
    c->end = end;
    return TSR_OK;
}

static void check_spans(const tsr_selection *selection, const model *m, uint64_t gap) {
    const tsr_dtype_info *info = tsr_dtype_describe(selection->whole.dtype);
    uint64_t size = selection->whole.size, unneeded = 0;
    uint8_t *needed = zeroed(size + info->unit_bytes);
    for (uint64_t i = 0; i < m->count; i++)
        memset(needed + m->index[i] / info->unit_values * info->unit_bytes, 1, info->unit_bytes);
    coverage c = {.covered = zeroed(size)};
    assert_ok(tsr_selection_spans(selection, gap, cover, &c));
    for (uint64_t i = 0; i < size; i++) {
        unneeded = c.covered[i] && !needed[i] ? unneeded + 1 : 0;
        assert_true(c.covered[i] >= needed[i] && unneeded < gap);
    }
    free(c.covered);
    free(needed);
}

static tsr_status keep_span(void *context, uint64_t begin, uint64_t end) {
    memcpy(context, (uint64_t[]){begin, end}, 2 * sizeof(uint64_t));
    return TSR_OK;
}

static void check_scales(tsr_selection *selection, const model *m) {
    const tsr_tensor *whole = &selection->whole;
    uint64_t block[MODEL_RANK], lowest = UINT64_MAX, highest = 0;
    for (uint32_t axis = 0; axis < whole->rank; axis++)
        block[axis] = random_below(4);
    for (uint64_t i = 0; i < m->count; i++) {
        uint64_t scale = 0, pitch = 1, index = m->index[i];
        for (uint32_t axis = whole->rank; axis-- > 0; index /= whole->shape[axis]) {
            uint64_t length = block[axis] ? block[axis] : whole->shape[axis];
            scale += index % whole->shape[axis] / length * pitch;
            pitch *= tsr_ceil_div(whole->shape[axis], length);
        }
        lowest = tsr_min(lowest, scale);
        highest = tsr_max(highest, scale);
    }
    tsr_selection quantized = *selection;
    quantized.whole.quant =
        QUANT(SYMMETRIC, .block = block, .count = tsr_quant_grid_size(whole->rank, whole->shape, block));
    uint64_t span[2] = {0};
    assert_ok(tsr_selection_scales(&quantized, keep_span, span));
    assert_int_equal(span[0], lowest);
    assert_int_equal(span[1], highest + 1);
}

static void spans_and_scales_cover_a_slice_and_little_else(void **state) {
    (void)state;
    static model m;
    const tsr_dtype dtypes[] = {TSR_DTYPE_U8, TSR_DTYPE_F32, TSR_DTYPE_U2, TSR_DTYPE_F6_E2M3, TSR_DTYPE_Q4_0};
    for (size_t round = 0; round < 4000; round++) {
        uint64_t shape[MODEL_RANK];
        tsr_tensor tensor = random_tensor(dtypes[round % TSR_COUNT_OF(dtypes)], shape, &m);
        tsr_view *view = wrap(tensor);
        tsr_range ranges[MODEL_RANK];
        size_t count = random_ranges(&m, 1, ranges);
        model_slice(&m, ranges, count);
        tsr_selection selection;
        assert_ok(tsr_view_resolve(view, ranges, count, &selection, NULL));
        check_spans(&selection, &m, 1 + random_below(2) * random_below(40));
        if (m.count > 0)
            check_scales(&selection, &m);
        tsr_view_release(view);
        free((void *)tensor.data);
    }
}

static void spans_do_not_walk_holes_narrower_than_the_gap(void **state) {
    (void)state;
    tsr_view *header = wrap(TENSOR(F32, NULL, SHAPE(1ULL << 50, 100)));
    parsed_slice column = parse(header, "::-3,7");
    tsr_selection selection;
    coverage c = {0};
    assert_ok(tsr_view_resolve(header, column.ranges, column.count, &selection, NULL));
    assert_ok(tsr_selection_spans(&selection, 4096, cover, &c));
    assert_int_equal(c.visits, 1);
    assert_int_equal(c.end, (400ULL << 50) - 92 * 4);
    assert_int_equal(tsr_view_select(header, NULL, 0, &selection, NULL), TSR_ERR_ARGUMENT);
    tsr_view_release(header);
}

static void a_slice_of_a_header_verifies_only_its_own_bytes(void **state) {
    (void)state;
    const int32_t values[3][2] = {{1, 2}, {3, 4}, {5, 6}};
    const tsr_tensor tensor = TENSOR(I32, values, SHAPE(3, 2));
    watched_view watched;
    tsr_view *view = watch(&watched, tensor, 0), *row = NULL;
    assert_ok(tsr_view_slice(view, &(tsr_range){-1, 0, 0}, 1, &row, NULL));
    assert_ptr_equal(tsr_view_tensor(row)->data, values[2]);
    assert_int_equal(watched.verified, sizeof values[2]);
    tsr_view_release(row);

    collected all = {0};
    assert_int_equal(tsr_view_slice(view, NULL, 0, &row, NULL), TSR_ERR_CORRUPT);
    assert_int_equal(tsr_view_stream(view, NULL, 0, (tsr_sink){collect, &all}, NULL), TSR_ERR_CORRUPT);
    assert_null(row);
    assert_int_equal(all.pieces, 0);
}

static void an_index_outside_the_tensor_is_named(void **state) {
    (void)state;
    tsr_view *view = wrap(TENSOR(U8, "abcdef", SHAPE(2, 3))), *slice = NULL;
    const int64_t outside[] = {3, -4, INT64_MAX, INT64_MIN};
    tsr_error err;
    for (size_t i = 0; i < TSR_COUNT_OF(outside); i++) {
        tsr_range ranges[] = {{0, 0, 0}, {outside[i], 0, 0}};
        assert_int_equal(tsr_view_slice(view, ranges, 2, &slice, &err), TSR_ERR_RANGE);
        assert_mentions(&err, "axis 1 of size 3");
    }
    assert_int_equal(tsr_view_slice(view, (tsr_range[3]){{0}}, 3, &slice, &err), TSR_ERR_RANGE);
    tsr_view_release(view);
}

static void slice_text_follows_numpy(void **state) {
    (void)state;
    tsr_range ranges[5];
    size_t count = 0;
    assert_ok(tsr_slice_parse(" [0:8, ..., ::-1, -99999999999999999999 : +4:, 3,] ", 5, ranges, &count, NULL));
    const tsr_range expected[] = {
        {0, 8, 1}, {TSR_OPEN, TSR_OPEN, 1}, {TSR_OPEN, TSR_OPEN, -1}, {-INT64_MAX, 4, 1}, {3, TSR_OPEN, 0}};
    assert_int_equal(count, 5);
    assert_memory_equal(ranges, expected, sizeof expected);

    const char *bad[] = {"::0", "1:2:3:4", ",", "1,,2", "a", "1.5", "-", "...,...", "[1", "1]", "1 2", "..", "[1]2"};
    for (size_t i = 0; i < TSR_COUNT_OF(bad); i++)
        assert_int_equal(tsr_slice_parse(bad[i], 5, ranges, &count, NULL), TSR_ERR_ARGUMENT);
    assert_int_equal(tsr_slice_parse("1,...,2", 1, ranges, &count, NULL), TSR_ERR_RANGE);
    assert_ok(tsr_slice_parse("...", 0, NULL, &count, NULL));
    assert_int_equal(count, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slices_of_slices_match_the_model_for_every_dtype),
        cmocka_unit_test(large_strided_tensors_are_packed_in_bounded_pieces),
        cmocka_unit_test(a_long_slice_that_splits_bytes_streams_without_seams),
        cmocka_unit_test(spans_and_scales_cover_a_slice_and_little_else),
        cmocka_unit_test(spans_do_not_walk_holes_narrower_than_the_gap),
        cmocka_unit_test(a_slice_of_a_header_verifies_only_its_own_bytes),
        cmocka_unit_test(an_index_outside_the_tensor_is_named),
        cmocka_unit_test(slice_text_follows_numpy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
