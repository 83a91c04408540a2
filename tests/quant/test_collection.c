/* Quantization of whole collections, and conversion of stored tensors. */
#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>

#include "quant/samples.h"

/* The library is linked so that its allocations come through here, and the one numbered `failing` fails. */
static atomic_long allocations, failing;

#define FALLIBLE(name, parameters, arguments)                           \
    void *real_##name parameters __asm__("__real_" #name);              \
    void *tsr_fallible_##name parameters __asm__("__wrap_" #name);      \
    void *tsr_fallible_##name parameters {                              \
        return ++allocations == failing ? NULL : real_##name arguments; \
    }
FALLIBLE(malloc, (size_t size), (size))
FALLIBLE(calloc, (size_t count, size_t size), (count, size))
FALLIBLE(aligned_alloc, (size_t alignment, size_t size), (alignment, size))

enum { MAX_REPORTS = 16 };

typedef struct {
    char path[4096];
    tsr_store *store;
    tsr_txn *txn;
    tsr_quantize_report reports[MAX_REPORTS];
    size_t report_count;
    uint64_t done, total;
} fixture;

static int open_store(void **state) {
    fixture *f = *state = must_allocate(sizeof *f);
    const char *parent = getenv("TMPDIR");
    (void)snprintf(f->path, sizeof f->path, "%s/tsrdb-quant-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(f->path));
    assert_ok(tsr_store_open(f->path, &TSR_SIZED(tsr_store_options, .create = true), &f->store, &err));
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *position) {
    (void)info, (void)kind, (void)position;
    return remove(path);
}

static int remove_store(void **state) {
    fixture *f = *state;
    failing = 0;
    tsr_set_accelerator(NULL, NULL);
    tsr_txn_close(f->txn);
    tsr_store_close(f->store);
    int result = nftw(f->path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(f);
    return result;
}

/* Puts into "main", in a transaction that commit() ends. */
static void put(fixture *f, const char *name, tsr_tensor tensor) {
    if (!f->txn)
        assert_ok(tsr_txn_begin(f->store, NULL, &f->txn, &err));
    assert_ok(tsr_txn_put(f->txn, NULL, name, &tensor, &err));
}

static void commit(fixture *f) {
    assert_ok(tsr_txn_commit(f->txn, NULL, &err));
    tsr_txn_close(f->txn);
    f->txn = NULL;
}

static tsr_tensor small_matrix(void) {
    static const uint64_t shape[] = {2, 3};
    static const float values[] = {127, 0.25F, -3, 254, 9.5F, 0};
    return describe(TSR_DTYPE_F32, 2, shape, values);
}

/* NULL if the collection or the tensor is missing. */
static tsr_view *get(const fixture *f, const char *collection, const char *name) {
    tsr_snapshot *snap = NULL;
    tsr_view *view = NULL;
    tsr_status status = tsr_snapshot_open(f->store, collection, NULL, &snap, &err);
    if (status == TSR_OK)
        status = tsr_snapshot_get(snap, name, &view, &err);
    tsr_snapshot_close(snap);
    assert_true(status == TSR_OK || status == TSR_ERR_NOT_FOUND);
    return view;
}

typedef struct {
    tsr_dtype dtype;
    uint64_t scales, tie_group;
} outline;

static outline outline_of(const fixture *f, const char *collection, const char *name) {
    tsr_view *view = get(f, collection, name);
    assert_non_null(view);
    const tsr_tensor *tensor = tsr_view_tensor(view);
    outline result = {tensor->dtype, tensor->quant ? tensor->quant->count : 0, tsr_view_tie_group(view)};
    tsr_view_release(view);
    return result;
}

static unsigned differences(tsr_view *a, tsr_view *b) {
    unsigned found = 0;
    assert_ok(tsr_view_compare(a, b, &found, &err));
    tsr_view_release(a);
    tsr_view_release(b);
    return found;
}

static void keep_report(void *context, const tsr_quantize_report *report) {
    fixture *f = context;
    f->reports[f->report_count++ % MAX_REPORTS] = *report;
}

static bool follow_progress(void *context, uint64_t done, uint64_t total) {
    fixture *f = context;
    assert_in_range(done, f->done, total);
    f->done = done;
    f->total = total;
    return true;
}

static tsr_status quantize(fixture *f, const char *to, const char *pattern, const tsr_recipe *recipe) {
    f->report_count = f->done = 0;
    return tsr_store_quantize(f->store, NULL, to,
                              &TSR_SIZED(tsr_quantize_options, .recipe = recipe, .pattern = pattern,
                                         .report = keep_report, .context = f, .progress = {follow_progress, f}),
                              &err);
}

static void only_matching_floats_change_and_the_destination_is_replaced(void **state) {
    fixture *f = *state;
    tsr_tensor scaled = small_matrix(), matrix = small_matrix();
    scaled.quant = &TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F32, .count = 1,
                              .scales = &(float){2});
    put(f, "a.empty", describe(TSR_DTYPE_F32, 1, &(uint64_t){0}, NULL));
    put(f, "a.ids", describe(TSR_DTYPE_I32, 1, &(uint64_t){2}, (int32_t[]){5, 6}));
    put(f, "a.scaled", scaled);
    put(f, "a.weight", matrix);
    put(f, "b.weight", matrix);
    assert_ok(tsr_txn_put(f->txn, "small", "stale", &matrix, &err));
    commit(f);

    assert_ok(quantize(f, "small", "a.*", &TSR_SIZED(tsr_recipe, .has_axis = true)));

    const char *const unchanged[] = {"a.empty", "a.ids", "a.scaled", "b.weight"};
    for (size_t i = 0; i < TSR_COUNT_OF(unchanged); i++)
        assert_int_equal(differences(get(f, NULL, unchanged[i]), get(f, "small", unchanged[i])), 0);
    assert_null(get(f, "small", "stale"));
    assert_int_equal(outline_of(f, NULL, "a.weight").dtype, TSR_DTYPE_F32);
    tsr_view *weight = get(f, "small", "a.weight");
    assert_memory_equal(tsr_view_tensor(weight)->data, ((int8_t[]){127, 0, -3, 127, 5, 0}), 6);
    assert_memory_equal(tsr_view_tensor(weight)->quant->scales, ((float[]){1, 2}), 8);
    tsr_view_release(weight);

    assert_int_equal(f->report_count, 5);
    const tsr_quantize_report *ids = &f->reports[1], *report = &f->reports[3];
    assert_true(!ids->quantized && ids->bytes_before == 8 && ids->bytes_after == 8 && ids->max_error == 0);
    assert_true(report->quantized && report->dtype_before == TSR_DTYPE_F32 && report->dtype_after == TSR_DTYPE_QINT8);
    assert_true(report->bytes_before == 24 && report->bytes_after == 6 + 8 && report->max_error == 0.5);
    assert_true(f->done == 80 && f->total == 80);
}

static void check_note(const tsr_meta *meta, const char *expected) {
    tsr_value value;
    assert_int_equal(meta->count, expected != NULL);
    if (expected) {
        assert_true(tsr_meta_get(meta, "note", &value));
        assert_string_equal(value.data, expected);
    }
}

static void check_tensor_note(const fixture *f, const char *name, const char *expected) {
    tsr_view *view = get(f, NULL, name);
    tsr_meta meta;
    assert_ok(tsr_view_meta(view, &meta, &err));
    check_note(&meta, expected);
    tsr_view_release(view);
}

static void set_note(fixture *f, const char *tensor, const char *text) {
    tsr_value value = {.type = TSR_VALUE_STRING, .data = text, .size = strlen(text)};
    assert_ok(tsr_txn_set_meta(f->txn, NULL, tensor, "note", &value, &err));
}

static void metadata_ties_and_shards_survive_quantizing_in_place(void **state) {
    fixture *f = *state;
    const char *const tied[] = {"b", "x", "y"};
    tsr_tensor shard = small_matrix();
    shard.shard = &(tsr_shard){(uint64_t[]){4, 3}, (uint64_t[]){2, 0}};
    put(f, "a", small_matrix());
    put(f, "c", shard);
    for (size_t i = 0; i < TSR_COUNT_OF(tied); i++)
        assert_ok(tsr_txn_tie(f->txn, NULL, tied[i], "a", &err));
    set_note(f, NULL, "model");
    set_note(f, "a", "embedding");
    set_note(f, "x", "head");
    commit(f);

    assert_ok(quantize(f, NULL, "[abc]", NULL));

    const outline a = outline_of(f, NULL, "a"), b = outline_of(f, NULL, "b"), x = outline_of(f, NULL, "x");
    assert_true(a.dtype == TSR_DTYPE_QINT8 && b.dtype == TSR_DTYPE_QINT8 && x.dtype == TSR_DTYPE_F32);
    assert_true(a.tie_group != 0 && a.tie_group == b.tie_group && outline_of(f, NULL, "c").tie_group == 0);
    assert_true(x.tie_group != 0 && x.tie_group != a.tie_group && x.tie_group == outline_of(f, NULL, "y").tie_group);
    assert_true(!f->reports[0].tied && f->reports[1].tied && !f->reports[3].tied && f->reports[4].tied);
    assert_true(f->reports[1].max_error == 1);
    check_tensor_note(f, "a", "embedding");
    check_tensor_note(f, "b", NULL);
    check_tensor_note(f, "x", "head");

    tsr_view *c = get(f, NULL, "c");
    assert_int_equal(tsr_view_tensor(c)->shard->offset[0], 2);
    tsr_view_release(c);
    tsr_snapshot *snap = NULL;
    tsr_meta meta;
    assert_ok(tsr_snapshot_open(f->store, NULL, NULL, &snap, &err));
    assert_ok(tsr_snapshot_meta(snap, &meta, &err));
    check_note(&meta, "model");
    tsr_snapshot_close(snap);
}

static void one_recipe_suits_every_rank(void **state) {
    fixture *f = *state;
    static const struct {
        int32_t axis;
        uint64_t group, scales[4];
    } cases[] = {{0, 0, {1, 1, 5, 5}}, {2, 0, {1, 1, 1, 2}}, {-2, 0, {1, 1, 5, 3}}, {1, 2, {1, 3, 10, 20}}};
    static const char *const names[] = {"scalar", "vector", "matrix", "cube"};
    float *values = random_floats(30);
    for (uint32_t rank = 0; rank < 4; rank++)
        put(f, names[rank], describe(TSR_DTYPE_F32, rank, (uint64_t[]){5, 3, 2}, values));
    commit(f);
    free(values);
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        tsr_recipe recipe = TSR_SIZED(tsr_recipe, .has_axis = true, .axis = cases[i].axis, .group = cases[i].group);
        assert_ok(quantize(f, "small", NULL, &recipe));
        for (uint32_t rank = 0; rank < 4; rank++)
            assert_int_equal(outline_of(f, "small", names[rank]).scales, cases[i].scales[rank]);
    }
}

static double largest_distance(tsr_view *a, tsr_view *b, tsr_dtype dtype, size_t count) {
    double *values = must_allocate(3 * count * sizeof *values), *restored = values + count, largest = 0;
    assert_ok(tsr_view_convert(a, NULL, 0, TSR_DTYPE_F64, values, count * 8, &err));
    assert_ok(tsr_view_convert(b, NULL, 0, dtype, restored + count, count * 8, &err));
    assert_ok(tsr_convert(dtype, restored + count, count, TSR_DTYPE_F64, restored, count * 8, &err));
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(values[i] - restored[i]));
    free(values);
    return largest;
}

/* "w" must be stored as tsr_view_quantize makes it, and reported with its true error. */
static void check_against_view(fixture *f, const tsr_recipe *recipe) {
    assert_ok(quantize(f, "small", NULL, recipe));
    tsr_view *source = get(f, NULL, "w"), *stored = get(f, "small", "w"), *expected = NULL;
    const tsr_tensor *tensor = tsr_view_tensor(source);
    const tsr_dtype dtype = tensor->dtype == TSR_DTYPE_F64 ? TSR_DTYPE_F64 : TSR_DTYPE_F32;
    assert_true(f->reports[0].max_error ==
                largest_distance(source, stored, dtype, tensor->shape[0] * tensor->shape[1]));
    assert_ok(tsr_view_quantize(source, recipe, &expected, &err));
    assert_int_equal(differences(stored, expected), 0);
    tsr_view_release(source);
}

static void put_random(fixture *f, tsr_dtype dtype, uint64_t rows, uint64_t columns) {
    const size_t count = rows * columns;
    float *values = random_floats(count);
    void *stored = must_allocate(count * 8);
    assert_ok(tsr_convert(TSR_DTYPE_F32, values, count, dtype, stored, count * 8, &err));
    put(f, "w", describe(dtype, 2, (uint64_t[]){rows, columns}, stored));
    commit(f);
    free(stored);
    free(values);
}

static void streaming_in_pieces_changes_nothing(void **state) {
    put_random(*state, TSR_DTYPE_BF16, 2101, 2001);
    check_against_view(*state, &TSR_SIZED(tsr_recipe, .scheme = TSR_SCHEME_AFFINE, .bits = 4, .group = 100));
}

static void the_largest_error_is_exact(void **state) {
    for (int wide = 0; wide < 2; wide++) {
        put_random(*state, wide ? TSR_DTYPE_F64 : TSR_DTYPE_F32, 9, 77);
        check_against_view(*state, NULL);
        check_against_view(*state, &TSR_SIZED(tsr_recipe, .bits = 4, .has_axis = true, .axis = 1));
        check_against_view(*state, &TSR_SIZED(tsr_recipe, .scheme = TSR_SCHEME_AFFINE, .group = 16));
    }
}

static bool all_ones(void *context, const tsr_tensor *input, const tsr_tensor *result, void *data, void *scales,
                     int8_t *zero_points) {
    (void)input, (void)zero_points;
    memset(data, 1, result->size);
    *(float *)scales = *(float *)context;
    return true;
}

static void an_accelerator_is_offered_each_tensor(void **state) {
    fixture *f = *state;
    static float scale = 4;
    static const tsr_accelerator hooks = {.struct_size = sizeof hooks, .quantize = all_ones, .context = &scale};
    put(f, "w", small_matrix());
    commit(f);
    assert_ok(tsr_set_accelerator(&hooks, &err));
    check_against_view(f, NULL);
    assert_true(f->reports[0].max_error == 250);
    scale = -4;
    assert_refused(quantize(f, "small", NULL, NULL), TSR_ERR_SCALE, "accelerator");
}

static bool cancel(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)done, (void)total;
    return false;
}

static void change_source(void *context, const tsr_quantize_report *report) {
    (void)report;
    put(context, "late", small_matrix());
    commit(context);
}

static void a_failure_commits_nothing(void **state) {
    fixture *f = *state;
    assert_refused(quantize(f, "small", NULL, NULL), TSR_ERR_NOT_FOUND, "main");
    put(f, "a", small_matrix());
    put(f, "b", describe(TSR_DTYPE_F32, 1, &(uint64_t){2}, (float[]){1, -INFINITY}));
    commit(f);
    assert_refused(quantize(f, "small", NULL, NULL), TSR_ERR_NOT_FINITE, "'b': the value at index 1");
    assert_refused(quantize(f, "small", "c*", NULL), TSR_ERR_NOT_FOUND, "'c*'");
    assert_refused(quantize(f, "small", "a", &TSR_SIZED(tsr_recipe, .has_axis = true, .axis = 2)), TSR_ERR_RANGE,
                   "axis 2");
    tsr_quantize_options options = TSR_SIZED(tsr_quantize_options, .pattern = "a", .progress = {cancel, NULL});
    assert_refused(tsr_store_quantize(f->store, NULL, "small", &options, &err), TSR_ERR_CANCELLED, "cancelled");
    options = TSR_SIZED(tsr_quantize_options, .pattern = "a", .report = change_source, .context = f);
    assert_refused(tsr_store_quantize(f->store, NULL, "small", &options, &err), TSR_ERR_CONFLICT, "main");
    assert_null(get(f, "small", "a"));
}

static tsr_status discard(void *context, const void *data, size_t size, tsr_error *error) {
    (void)context, (void)data, (void)size, (void)error;
    return TSR_OK;
}

static void any_allocation_may_fail(void **state) {
    fixture *f = *state;
    put(f, "w", small_matrix());
    assert_ok(tsr_txn_tie(f->txn, NULL, "x", "w", &err));
    commit(f);
    tsr_view *source = get(f, NULL, "w");
    tsr_status status = TSR_ERR_MEMORY;
    long attempt = 0;
    while (status == TSR_ERR_MEMORY) {
        tsr_view *result = NULL;
        failing = allocations + ++attempt;
        status = tsr_view_quantize(source, NULL, &result, &err);
        if (status == TSR_OK)
            status = tsr_view_convert_stream(result, NULL, 0, TSR_DTYPE_F32, (tsr_sink){discard, NULL}, &err);
        if (status == TSR_OK)
            status = quantize(f, "small", NULL, NULL);
        failing = 0;
        tsr_view_release(result);
        if (status != TSR_OK)
            assert_null(get(f, "small", "w"));
    }
    assert_ok(status);
    assert_true(attempt > 10);
    assert_int_equal(outline_of(f, "small", "x").dtype, TSR_DTYPE_QINT8);
    tsr_view_release(source);
}

static void a_stored_weight_converts_with_the_scales_beside_it(void **state) {
    fixture *f = *state;
    put(f, "weight", describe(TSR_DTYPE_I8, 2, (uint64_t[]){2, 2}, (int8_t[]){1, 2, 3, 4}));
    put(f, "weight_scale", describe(TSR_DTYPE_F32, 1, (uint64_t[]){2}, (float[]){0.5F, -10}));
    commit(f);
    tsr_view *weight = get(f, NULL, "weight"), *scale = get(f, NULL, "weight_scale"), *row = NULL, *codes = NULL;
    float values[2];
    assert_ok(tsr_view_slice(weight, &(tsr_range){.start = 1}, 1, &row, &err));
    assert_ok(
        tsr_view_convert(row, &(tsr_range){TSR_OPEN, TSR_OPEN, -1}, 1, TSR_DTYPE_F32, values, sizeof values, &err));
    assert_memory_equal(values, ((float[]){-40, -30}), sizeof values);

    tsr_holding holds = TSR_HOLDS_VALUES;
    assert_ok(tsr_view_holds(scale, NULL, &holds, &codes, &err));
    assert_int_equal(holds, TSR_HOLDS_SCALES);
    assert_string_equal(tsr_view_name(codes), "weight");
    tsr_view_release(codes);
    tsr_view_release(row);
    tsr_view_release(scale);
    tsr_view_release(weight);
}

static void any_allocation_may_fail_in_joining_scales(void **state) {
    fixture *f = *state;
    static const uint8_t pairs[32] = {0x72, [16] = 0x0B}; /* Two rows: 1, 6, 0... and -1.5, 0... */
    put(f, "w_blocks", describe(TSR_DTYPE_U8, 4, (uint64_t[]){1, 2, 1, 16}, pairs));
    put(f, "w_scales", describe(TSR_DTYPE_U8, 3, (uint64_t[]){1, 2, 1}, (uint8_t[]){128, 126}));
    commit(f);
    tsr_view *codes = get(f, NULL, "w_blocks");
    float values[64];
    assert_refused(tsr_view_convert(codes, NULL, 0, TSR_DTYPE_F32, values, sizeof values, &err), TSR_ERR_QUANT,
                   "'w', of shape [1, 32, 2]");
    tsr_status status = TSR_ERR_MEMORY;
    long attempt = 0;
    while (status == TSR_ERR_MEMORY) {
        tsr_view *weight = NULL;
        failing = allocations + ++attempt;
        status = tsr_view_with_scales(codes, NULL, &weight, &err);
        if (status == TSR_OK)
            status = tsr_view_convert(weight, NULL, 0, TSR_DTYPE_F32, values, sizeof values, &err);
        failing = 0;
        tsr_view_release(weight);
    }
    assert_ok(status);
    assert_true(attempt > 4);
    assert_memory_equal(values, ((float[64]){2, -0.75F, 12}), sizeof values);
    tsr_view_release(codes);
}

static void a_strided_view_quantizes_to_blocks(void **state) {
    (void)state;
    float values[64] = {-16, 99, 14, 99, 1, 99}; /* Every other one counts, so the scale is 2. */
    tsr_tensor tensor = describe(TSR_DTYPE_F32, 1, (uint64_t[]){32}, values);
    tensor.strides = (int64_t[]){2 * sizeof(float)};
    tsr_view *view = wrap(tensor), *odd = wrap(small_matrix()), *blocks = NULL;
    tsr_recipe recipe = TSR_SIZED(tsr_recipe, .blocks = TSR_DTYPE_Q4_0);
    assert_refused(tsr_view_quantize(odd, &recipe, &blocks, &err), TSR_ERR_SHAPE, "not whole q4_0 blocks");
    assert_ok(tsr_view_quantize(view, &recipe, &blocks, &err));
    assert_int_equal(tsr_view_tensor(blocks)->size, 18);
    assert_memory_equal(tsr_view_tensor(blocks)->data, "\x00\x40\x80\x8F\x89\x88", 6);
    tsr_view_release(blocks);
    recipe.blocks = TSR_DTYPE_Q4_K;
    assert_refused(tsr_view_quantize(view, &recipe, &blocks, &err), TSR_ERR_ARGUMENT, "only to q8_0 or q4_0");
    tsr_view_release(odd);
    tsr_view_release(view);
}

#define in_store(test) cmocka_unit_test_setup_teardown(test, open_store, remove_store)

int main(void) {
    const struct CMUnitTest tests[] = {
        in_store(only_matching_floats_change_and_the_destination_is_replaced),
        in_store(metadata_ties_and_shards_survive_quantizing_in_place),
        in_store(one_recipe_suits_every_rank),
        in_store(streaming_in_pieces_changes_nothing),
        in_store(the_largest_error_is_exact),
        in_store(an_accelerator_is_offered_each_tensor),
        in_store(a_failure_commits_nothing),
        in_store(any_allocation_may_fail),
        in_store(a_stored_weight_converts_with_the_scales_beside_it),
        in_store(any_allocation_may_fail_in_joining_scales),
        cmocka_unit_test(a_strided_view_quantizes_to_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
