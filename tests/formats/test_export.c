/* Export: what comes back, and what a failure leaves behind. */
#include <math.h>
#include <signal.h>
#include <sys/resource.h>

#include "formats/failing_allocations.h"
#include "formats/workshop.h"

static const uint64_t two_by_four[] = {2, 4};

static void put(workshop *w, const char *name, tsr_dtype dtype, const void *data, const tsr_quant *quant,
                const tsr_shard *shard) {
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = dtype, .rank = 2, .shape = two_by_four, .data = data,
                                  .quant = quant, .shard = shard);
    ASSERT_OK(w, tsr_payload_size(dtype, 2, two_by_four, &tensor.size, &w->err));
    ASSERT_OK(w, tsr_txn_put(w->txn, NULL, name, &tensor, &w->err));
}

static void set_every_kind_of_value(workshop *w, const char *tensor) {
    static const struct {
        uint64_t ends[2];
        char bytes[4];
    } words = {{1, 4}, {'a', '"', '\n', 0}}, not_utf8 = {{0, 4}, {'a', 'b', 'c', '\xff'}};
    const struct {
        const char *key;
        tsr_value value;
    } entries[] = {
        {"bool", {TSR_VALUE_BOOL, true, 2, (bool[]){true, false}, 2}},
        {"i8", {TSR_VALUE_I8, true, 2, (int8_t[]){-128, 127}, 2}},
        {"u64", {TSR_VALUE_U64, false, 0, &(uint64_t){UINT64_MAX}, 8}},
        {"i64", {TSR_VALUE_I64, false, 0, &(int64_t){INT64_MIN}, 8}},
        {"f32", {TSR_VALUE_F32, true, 5, (float[]){1e-5F, -0.0F, 1e-45F, -INFINITY, NAN}, 20}},
        {"f64", {TSR_VALUE_F64, false, 0, &(double){0.1}, 8}},
        {"none", {TSR_VALUE_U16, true, 0, "", 0}},
        {"", {TSR_VALUE_STRING, false, 0, "a\0\"", 3}},
        {"latin-1", {TSR_VALUE_STRING, false, 0, "\xe9", 1}},
        {"words", {TSR_VALUE_STRING, true, 2, &words, 20}},
        {"tokens", {TSR_VALUE_STRING, true, 2, &not_utf8, 20}},
        {"bytes", {TSR_VALUE_BYTES, false, 0, "\0\xff", 2}},
        {"json", {TSR_VALUE_JSON, false, 0, "{\"a\": 1}", 8}},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(entries); i++)
        ASSERT_OK(w, tsr_txn_set_meta(w->txn, NULL, tensor, entries[i].key, &entries[i].value, &w->err));
}

static void store_all_that_safetensors_cannot_say(workshop *w) {
    static const float floats[] = {1, 2, 3, 4, 5, 6, 7, 8};
    static const int8_t integers[] = {1, -2, 3, -4, 5, -6, 7, -8};
    begin(w);
    put(w, "embedding", TSR_DTYPE_F32, floats, NULL, NULL);
    put(w, "equal but not tied", TSR_DTYPE_F32, floats, NULL, NULL);
    put(w, "no scheme", TSR_DTYPE_QUINT8, integers, NULL, NULL);
    put(w, "placed", TSR_DTYPE_I8, integers, NULL, &(tsr_shard){(uint64_t[]){6, 4}, (uint64_t[]){4, 0}});
    put(w, "per tensor", TSR_DTYPE_QINT8, integers,
        &TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F64, .count = 1,
                   .scales = &(double){0.5}),
        NULL);
    put(w, "groups", TSR_DTYPE_I4, integers,
        &TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_AFFINE, .scale_dtype = TSR_DTYPE_F32, .zero_dtype = TSR_DTYPE_I8,
                   .block = (uint64_t[]){1, 3}, .count = 4, .scales = floats, .zero_points = integers),
        NULL);
    ASSERT_OK(w, tsr_txn_tie(w->txn, NULL, "z head", "embedding", &w->err));
    set_every_kind_of_value(w, NULL);
    set_every_kind_of_value(w, "groups");
    commit(w, NULL);
}

static tsr_status export_to(workshop *w, const char *path, tsr_export_options options) {
    options.struct_size = sizeof options;
    options.remarks = (tsr_remarks){keep_remark, w};
    return tsr_export(w->snap, path, &options, NULL, &w->err);
}

static bool fail_on_difference(void *context, const char *name, unsigned differences) {
    (void)context;
    fail_msg("'%s' differs: %u", name, differences);
    return false;
}

static void assert_same_as_main(workshop *w) {
    tsr_snapshot *original = NULL;
    tsr_meta before, after;
    ASSERT_OK(w, tsr_snapshot_open(w->store, NULL, NULL, &original, &w->err));
    ASSERT_OK(w, tsr_snapshot_diff(original, w->snap, fail_on_difference, NULL, &w->err));
    ASSERT_OK(w, tsr_snapshot_meta(original, &before, &w->err));
    ASSERT_OK(w, tsr_snapshot_meta(w->snap, &after, &w->err));
    assert_int_equal(after.count, before.count);
    const char *key = NULL;
    tsr_value was, is;
    for (size_t i = 0; tsr_meta_at(&before, i, &key, &was); i++) {
        assert_true(tsr_meta_get(&after, key, &is));
        assert_true(is.type == was.type && is.is_array == was.is_array && is.size == was.size);
        assert_memory_equal(is.data, was.data, was.size);
    }
    tsr_snapshot_close(original);
    assert_int_not_equal(tie_group(w, "z head"), 0);
    assert_int_equal(tie_group(w, "z head"), tie_group(w, "embedding"));
    assert_int_equal(tie_group(w, "equal but not tied"), 0);
}

static void safetensors_brings_back_parameters_ties_places_and_typed_metadata(void **state) {
    workshop *w = *state;
    store_all_that_safetensors_cannot_say(w);
    ASSERT_OK(w, export_to(w, "out/model.safetensors", (tsr_export_options){0}));
    ASSERT_SAYS(w->remarks, "2 quantized tensors");
    ASSERT_OK(w, open_source(w, "out/model.safetensors", (tsr_source_options){0}));
    import_source(w, "copy");
    assert_same_as_main(w);
}

static void a_result_without_its_size_is_refused_before_any_work(void **state) {
    workshop *w = *state;
    store_all_that_safetensors_cannot_say(w);
    tsr_export_result result = {0};
    assert_int_equal(tsr_export(w->snap, "out/model.safetensors", NULL, &result, &w->err), TSR_ERR_ARGUMENT);
    assert_int_equal(count_files("out"), 0);
}

static void shards_bring_back_the_same(void **state) {
    workshop *w = *state;
    store_all_that_safetensors_cannot_say(w);
    ASSERT_OK(w, export_to(w, "out/model.safetensors", (tsr_export_options){.shard_size = 1}));
    assert_int_equal(count_files("out"), 7 + 1);
    ASSERT_OK(w, open_source(w, "out/model.safetensors.index.json", (tsr_source_options){0}));
    import_source(w, "copy");
    assert_same_as_main(w);
}

static void notes_that_another_tool_made_stale_change_no_tensor(void **state) {
    workshop *w = *state;
    write_safetensors("model",
                      "{'__metadata__':{'tsrdb.tensor.a':'{\\'tie\\':\\'1\\'}','tsrdb.tensor.b':'{\\'tie\\':\\'1\\'}',"
                      "'tsrdb.tensor.c':'{\\'dtype\\':\\'qint32\\'}','tsrdb.tensor.gone':'{}'},"
                      "'a':{'dtype':'U8','shape':[],'data_offsets':[0,1]},"
                      "'b':{'dtype':'U8','shape':[],'data_offsets':[1,2]},"
                      "'c':{'dtype':'F32','shape':[],'data_offsets':[2,6]}}",
                      "abcdef", 6);
    ASSERT_OK(w, open_source(w, "model", (tsr_source_options){0}));
    ASSERT_SAYS(w->remarks, "ignored the metadata key 'tsrdb.tensor.c'");
    import_source(w, NULL);
    assert_memory_equal(stored(w, "b")->data, "b", 1);
    assert_int_equal(tie_group(w, "b"), 0);
    assert_int_equal(stored(w, "c")->dtype, TSR_DTYPE_F32);
}

static void what_a_format_cannot_hold_is_refused_with_the_way_out(void **state) {
    workshop *w = *state;
    store_all_that_safetensors_cannot_say(w);
    assert_int_equal(export_to(w, "out/a.gguf", (tsr_export_options){0}), TSR_ERR_QUANT);
    ASSERT_SAYS(w->err.message, "'groups' as gguf");
    ASSERT_SAYS(w->err.message, "--dequantize");
    assert_int_equal(export_to(w, "out/a.gguf", (tsr_export_options){.dequantize = true}), TSR_ERR_DTYPE);
    ASSERT_SAYS(w->err.message, "'no scheme' as gguf: the format has no dtype quint8; --skip-unsupported");
    assert_int_equal(count_files("out"), 0);

    ASSERT_OK(w, export_to(w, "out/a.gguf", (tsr_export_options){.dequantize = true, .skip_unsupported = true}));
    ASSERT_SAYS(w->remarks, "left out 'no scheme'");
    ASSERT_SAYS(w->remarks, "gguf does not keep ties");
    ASSERT_OK(w, open_source(w, "out/a.gguf", (tsr_source_options){0}));
    import_source(w, "copy");
    assert_memory_equal(stored(w, "per tensor")->data, ((float[]){0.5F, -1, 1.5F, -2, 2.5F, -3, 3.5F, -4}), 32);
}

static bool stop_at_the_end(void *context, uint64_t done, uint64_t total) {
    (void)context;
    return done < total;
}

static void a_cancelled_export_leaves_the_old_file_and_no_shard(void **state) {
    workshop *w = *state;
    store_all_that_safetensors_cannot_say(w);
    write_safetensors("out/model.safetensors", "{}", "", 0);
    tsr_export_options options = {.force = true, .shard_size = 1, .progress = {stop_at_the_end, NULL}};
    assert_int_equal(export_to(w, "out/model.safetensors", options), TSR_ERR_CANCELLED);
    assert_int_equal(count_files("out"), 1);
    ASSERT_OK(w, open_source(w, "out/model.safetensors", (tsr_source_options){0}));
    assert_int_equal(tsr_source_describe(w->source)->tensors, 0);
}

static void a_write_that_fails_leaves_nothing(void **state) {
    workshop *w = *state;
    store_all_that_safetensors_cannot_say(w);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, usual.rlim_max}), 0);
    tsr_status status = export_to(w, "out/model.safetensors", (tsr_export_options){0});
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(status, TSR_ERR_IO);
    assert_int_equal(w->err.system_error, EFBIG);
    assert_int_equal(count_files("out"), 0);
}

static void shards_replace_a_whole_file_that_would_shadow_them_only_by_force(void **state) {
    workshop *w = *state;
    store_all_that_safetensors_cannot_say(w);
    ASSERT_OK(w, export_to(w, "out/model.safetensors", (tsr_export_options){0}));
    assert_int_equal(export_to(w, "out/model.safetensors", (tsr_export_options){.shard_size = 1}), TSR_ERR_EXISTS);
    ASSERT_OK(w, export_to(w, "out/model.safetensors", (tsr_export_options){.shard_size = 1, .force = true}));
    assert_int_equal(access("out/model.safetensors", F_OK), -1);
    assert_int_equal(count_files("out"), 8);
}

static void force_never_replaces_what_is_not_a_regular_file(void **state) {
    workshop *w = *state;
    store_all_that_safetensors_cannot_say(w);
    assert_int_equal(mkfifo("pipe.safetensors", 0666), 0);
    tsr_export_options options = {.format = "safetensors", .force = true};
    assert_int_equal(export_to(w, "pipe.safetensors", options), TSR_ERR_ARGUMENT);
    assert_int_equal(export_to(w, "out", options), TSR_ERR_ARGUMENT);
}

static tsr_status export_and_read(workshop *w, const char *path, const tsr_export_options *options) {
    tsr_view *view = NULL;
    TSR_TRY(export_to(w, path, *options));
    TSR_TRY(open_source(w, "out", (tsr_source_options){.format = options->format}));
    tsr_status status = tsr_source_get(w->source, "groups", &view, &w->err);
    tsr_view_release(view);
    return status;
}

static void any_failed_allocation_is_reported_and_survived(void **state) {
    workshop *w = *state;
    store_all_that_safetensors_cannot_say(w);
    const tsr_export_options runs[] = {
        {.format = "safetensors", .force = true, .shard_size = 100},
        {.format = "gguf", .force = true, .dequantize = true, .skip_unsupported = true},
        {.format = "onnx", .force = true, .skip_unsupported = true},
        {.format = "ztensor", .force = true, .dequantize = true, .skip_unsupported = true},
    };
    const char *const paths[] = {"out/model.safetensors", "out/model.gguf", "out/model.onnx", "out/model.zt"};
    for (size_t i = 0; i < TSR_COUNT_OF(runs); i++)
        for (long failing = 0, left = -1; left < 0; failing++) {
            allocations_left = failing;
            tsr_status status = export_and_read(w, paths[i], &runs[i]);
            left = allocations_left;
            allocations_left = -1;
            if (status != TSR_OK && (status != TSR_ERR_MEMORY || left >= 0))
                fail_msg("allocation %ld: %s", failing, w->err.message);
        }
    assert_int_equal(count_files("out"), 2 + 1 + 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKSHOP_TEST(safetensors_brings_back_parameters_ties_places_and_typed_metadata),
        WORKSHOP_TEST(a_result_without_its_size_is_refused_before_any_work),
        WORKSHOP_TEST(shards_bring_back_the_same),
        WORKSHOP_TEST(notes_that_another_tool_made_stale_change_no_tensor),
        WORKSHOP_TEST(what_a_format_cannot_hold_is_refused_with_the_way_out),
        WORKSHOP_TEST(a_cancelled_export_leaves_the_old_file_and_no_shard),
        WORKSHOP_TEST(a_write_that_fails_leaves_nothing),
        WORKSHOP_TEST(shards_replace_a_whole_file_that_would_shadow_them_only_by_force),
        WORKSHOP_TEST(force_never_replaces_what_is_not_a_regular_file),
        WORKSHOP_TEST(any_failed_allocation_is_reported_and_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
