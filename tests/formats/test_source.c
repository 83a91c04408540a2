/* Sources and import, through the public API and through the interface that readers use. */
#include "formats/import/builder.h"
#include "formats/import/contents.h"
#include "formats/import/source.h"
#include "formats/import/source_state.h"
#include "formats/table.h"
#include "formats/workshop.h"

static const float values[] = {1, -2, 3, 0.5F, 5, 6};

static void write_model(const char *path) {
    write_safetensors(path,
                      "{'__metadata__':{'z':'last','format':'pt'},"
                      "'weight':{'dtype':'F32','shape':[2,2],'data_offsets':[0,16]},"
                      "'bias':{'dtype':'F32','shape':[2],'data_offsets':[16,24]}}",
                      values, sizeof values);
}

static void a_source_lists_headers_and_metadata_in_byte_order(void **state) {
    workshop *w = *state;
    write_model("model");
    ASSERT_OK(w, open_source(w, "model", (tsr_source_options){0}));
    const tsr_source_info *info = tsr_source_describe(w->source);
    assert_string_equal(info->format, "safetensors");
    assert_string_equal(info->files[0], "model");
    assert_int_equal(info->tensors, 2);
    assert_int_equal(info->logical_bytes, 24);

    assert_int_equal(tsr_source_at(w->source, 2, &w->view, NULL), TSR_ERR_RANGE);
    ASSERT_OK(w, tsr_source_at(w->source, 0, &w->view, &w->err));
    assert_string_equal(tsr_view_name(w->view), "bias");
    assert_null(tsr_view_tensor(w->view)->data);

    const char *key = NULL;
    tsr_value value;
    assert_true(tsr_source_meta_at(w->source, NULL, 1, &key, &value));
    assert_string_equal(key, "z");
    assert_string_equal(value.data, "last");
    assert_false(tsr_source_meta_at(w->source, NULL, 2, &key, &value));
    assert_false(tsr_source_meta_at(w->source, "bias", 0, &key, &value));
    assert_false(tsr_source_meta_at(w->source, "absent", 0, &key, &value));
}

static void a_view_outlives_its_source(void **state) {
    workshop *w = *state;
    write_model("model");
    ASSERT_OK(w, open_source(w, "model", (tsr_source_options){0}));
    assert_int_equal(tsr_source_get(w->source, "absent", &w->view, NULL), TSR_ERR_NOT_FOUND);
    ASSERT_OK(w, tsr_source_get(w->source, "bias", &w->view, &w->err));
    tsr_source_close(w->source);
    w->source = NULL;
    assert_memory_equal(tsr_view_tensor(w->view)->data, values + 4, 8);
}

static void the_glob_sees_names_before_the_prefix(void **state) {
    workshop *w = *state;
    write_model("model");
    assert_int_equal(open_source(w, "model", (tsr_source_options){.glob = "m.*", .prefix = "m."}), TSR_ERR_NOT_FOUND);
    ASSERT_OK(w, open_source(w, "model", (tsr_source_options){.glob = "w*", .prefix = "m."}));
    import_source(w, NULL);
    assert_int_equal(tsr_snapshot_info(w->snap)->tensors, 1);
    assert_memory_equal(stored(w, "m.weight")->data, values, 16);
}

static void a_cast_rounds_floats_on_the_way_in(void **state) {
    workshop *w = *state;
    write_model("model");
    ASSERT_OK(w, open_source(w, "model", (tsr_source_options){0}));
    begin(w);
    tsr_import_options options = TSR_SIZED(tsr_import_options, .cast = true, .cast_to = TSR_DTYPE_I8);
    assert_int_equal(tsr_import(w->txn, NULL, w->source, &options, NULL), TSR_ERR_DTYPE);
    options.cast_to = TSR_DTYPE_F16;
    ASSERT_OK(w, tsr_import(w->txn, NULL, w->source, &options, &w->err));
    commit(w, NULL);
    assert_int_equal(stored(w, "weight")->dtype, TSR_DTYPE_F16);
    assert_memory_equal(stored(w, "weight")->data, ((uint16_t[]){0x3C00, 0xC000, 0x4200, 0x3800}), 8);
}

static bool stop_when_done(void *context, uint64_t done, uint64_t total) {
    *(uint64_t *)context = total;
    return done < total;
}

static void progress_has_a_total_and_can_cancel(void **state) {
    workshop *w = *state;
    write_model("model");
    ASSERT_OK(w, open_source(w, "model", (tsr_source_options){0}));
    begin(w);
    uint64_t total = 0;
    tsr_import_options options = TSR_SIZED(tsr_import_options, .progress = {stop_when_done, &total});
    assert_int_equal(tsr_import(w->txn, NULL, w->source, &options, NULL), TSR_ERR_CANCELLED);
    assert_int_equal(total, 24);
}

static void a_bool_reads_as_0_or_1_without_a_store_too(void **state) {
    workshop *w = *state;
    write_safetensors("model", "{'b':{'dtype':'BOOL','shape':[3],'data_offsets':[0,3]}}", "\0\1\x80", 3);
    ASSERT_OK(w, open_source(w, "model", (tsr_source_options){0}));
    ASSERT_OK(w, tsr_source_get(w->source, "b", &w->view, &w->err));
    assert_memory_equal(tsr_view_tensor(w->view)->data, "\0\1\1", 3);
}

static void each_broken_rule_of_safetensors_has_its_own_message(void **state) {
    workshop *w = *state;
    static const struct {
        const char *header;
        tsr_status status;
        const char *words;
    } cases[] = {
        {"{'a':{'dtype':'F32','shape':[3],'data_offsets':[0,8]}}", TSR_ERR_SHAPE,
         "tensor 'a': its description at byte 13 gives it 8 bytes in data_offsets, but f32 [3] needs 12"},
        {"{'a':{'dtype':'F32','shape':[4294967296,4294967296],'data_offsets':[0,8]}}", TSR_ERR_SHAPE, "tensor 'a'"},
        {"{'a':{'dtype':'U8','shape':[18446744073709551616],'data_offsets':[0,8]}}", TSR_ERR_FORMAT, "overflows"},
        {"{'a':{'dtype':'U8','shape':[8.0],'data_offsets':[0,8]}}", TSR_ERR_FORMAT, "shape at byte 37 has '.'"},
        {"{'a':{'dtype':'U8','shape':[-8],'data_offsets':[0,8]}}", TSR_ERR_FORMAT, "not negative"},
        {"{'a':{'dtype':'F4','shape':[15],'data_offsets':[0,8]}}", TSR_ERR_SHAPE, "ends inside a byte"},
        {"{'a':{'dtype':'U8','data_offsets':[0,8]}}", TSR_ERR_FORMAT, "has no shape"},
        {"{'a':{'dtype':'U8','shape':[8],'data_offsets':[8,0]}}", TSR_ERR_FORMAT, "needs data_offsets"},
        {"{'a':{'dtype':'U8','shape':[9],'data_offsets':[0,9]}}", TSR_ERR_TRUNCATED, "truncated, inside tensor 'a'"},
        {"{'a':{'dtype':'U8','shape':[7],'data_offsets':[0,7]}}", TSR_ERR_FORMAT, "the last tensor ends at byte"},
        {"{'a':{'dtype':'U8','shape':[7],'data_offsets':[1,8]}}", TSR_ERR_FORMAT, "leaves a gap"},
        {"{'a':{'dtype':'U8','shape':[8],'data_offsets':[0,8]},'b':{'dtype':'U8','shape':[8],'data_offsets':[0,8]}}",
         TSR_ERR_FORMAT, "overlaps"},
        {"{'a':{'dtype':'U8','shape':[4],'data_offsets':[0,4]},'a':{'dtype':'U8','shape':[4],'data_offsets':[4,8]}}",
         TSR_ERR_FORMAT, "two tensors are named 'a'"},
        {"{'a':{'dtype':'X9','shape':[8],'data_offsets':[0,8]}}", TSR_ERR_UNSUPPORTED, "'a': its dtype 'X9'"},
        {"{'a\\u0000':{'dtype':'U8','shape':[8],'data_offsets':[0,8]}}", TSR_ERR_UNSUPPORTED, "holds a NUL"},
        {"{'\xff':{'dtype':'U8','shape':[8],'data_offsets':[0,8]}}", TSR_ERR_FORMAT, "not valid JSON"},
        {"{'__metadata__':{'epoch':3}}", TSR_ERR_FORMAT, "metadata key 'epoch'"},
        {"{'a':{'dtype':'U8','shape':[8],'data_offsets':[0,8]},}", TSR_ERR_FORMAT, "expected a string"},
        {"{'a':{'dtype':'U8','shape':[8],'data_offsets':[0,8]}}}", TSR_ERR_FORMAT, "expected nothing more"},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        write_safetensors("model", cases[i].header, values, 8);
        assert_int_equal(open_source(w, "model", (tsr_source_options){0}), cases[i].status);
        assert_null(w->source);
        ASSERT_SAYS(w->err.message, "model: safetensors: ");
        ASSERT_SAYS(w->err.message, cases[i].words);
    }
}

static void a_file_cut_anywhere_is_called_truncated(void **state) {
    workshop *w = *state;
    write_model("model.safetensors");
    struct stat facts;
    assert_int_equal(stat("model.safetensors", &facts), 0);
    for (off_t size = facts.st_size - 1; size >= 0; size--) {
        assert_int_equal(truncate("model.safetensors", size), 0);
        assert_int_equal(open_source(w, "model.safetensors", (tsr_source_options){0}), TSR_ERR_TRUNCATED);
    }
}

/* ---- What readers rely on ---- */

/* Opens a source on which the test plays the reader. */
static void start_reading(workshop *w) {
    static const tsr_file file = {.path = "dir/input.bin", .data = (const uint8_t *)"", .size = 0};
    tsr_source_close(w->source);
    ASSERT_OK(w, tsr_source_new(NULL, &w->source, &w->err));
    ASSERT_OK(w, tsr_reserve(&w->source->inputs, &w->source->input_capacity, 1, sizeof(tsr_input), &w->err));
    w->source->inputs[w->source->info.file_count++] = (tsr_input){.file = &file, .format = tsr_format_find("gguf")};
}

static const uint8_t big_endian[] = {0, 9, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6};

static tsr_status produce_bytewise(void *context, tsr_sink sink, tsr_error *err) {
    (void)context;
    for (size_t i = 0; i < sizeof big_endian; i++)
        TSR_TRY(sink.write(sink.context, &big_endian[i], 1, err));
    return TSR_OK;
}

static void strides_and_byte_order_apply_to_maps_and_streams_alike(void **state) {
    workshop *w = *state;
    start_reading(w);
    tsr_entry entry = {.dtype = TSR_DTYPE_I16,
                       .rank = 2,
                       .shape = (uint64_t[]){2, 3},
                       .data = big_endian,
                       .size = sizeof big_endian,
                       .strides = (int64_t[]){2, 4},
                       .offset = 2,
                       .adjust = TSR_ADJUST_SWAP};
    ASSERT_OK(w, tsr_source_add(w->source, &entry, &w->err));
    entry.name = "streamed";
    entry.data = NULL;
    entry.produce = produce_bytewise;
    entry.adjust |= TSR_ADJUST_NEGATE;
    ASSERT_OK(w, tsr_source_add(w->source, &entry, &w->err));
    entry.offset = 4;
    assert_int_equal(tsr_source_add(w->source, &entry, &w->err), TSR_ERR_FORMAT);
    ASSERT_SAYS(w->err.message, "reach byte 16 of a storage of 14");
    ASSERT_OK(w, tsr_source_finish(w->source, &w->err));

    import_source(w, NULL);
    assert_memory_equal(stored(w, "input")->data, ((int16_t[]){1, 3, 5, 2, 4, 6}), 12);
    assert_memory_equal(stored(w, "streamed")->data, ((int16_t[]){-1, -3, -5, -2, -4, -6}), 12);
}

static void a_producer_is_held_to_its_size(void **state) {
    workshop *w = *state;
    for (uint64_t size = sizeof big_endian - 1; size <= sizeof big_endian + 1; size += 2) {
        start_reading(w);
        tsr_entry entry = {.dtype = TSR_DTYPE_U8, .rank = 1, .shape = &size, .produce = produce_bytewise, .size = size};
        ASSERT_OK(w, tsr_source_add(w->source, &entry, &w->err));
        ASSERT_OK(w, tsr_source_finish(w->source, &w->err));
        assert_int_equal(tsr_source_get(w->source, "input", &w->view, &w->err),
                         size < sizeof big_endian ? TSR_ERR_FORMAT : TSR_ERR_TRUNCATED);
        ASSERT_SAYS(w->err.message, "dir/input.bin: gguf: tensor 'input': the data decodes to");
    }
}

static void a_zero_stride_cannot_expand_without_limit(void **state) {
    workshop *w = *state;
    start_reading(w);
    uint64_t count = TSR_LIMIT_FREE_BYTES / 2 + 1;
    tsr_entry entry = {"a", .dtype = TSR_DTYPE_U8, .rank = 1, .shape = &count, .data = "x", .size = 1};
    entry.strides = (int64_t[]){0};
    ASSERT_OK(w, tsr_source_add(w->source, &entry, &w->err));
    entry.name = "b";
    assert_int_equal(tsr_source_add(w->source, &entry, &w->err), TSR_ERR_LIMIT);
}

static void utf8_is_judged_as_the_unicode_standard_does(void **state) {
    (void)state;
    const char *good[] = {"\x7f", "\xc2\x80", "\xe0\xa0\x80", "\xed\x9f\xbf", "\xf0\x90\x80\x80", "\xf4\x8f\xbf\xbf"};
    const char *bad[] = {"\x80", "\xc1\xbf", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80"};
    for (size_t i = 0; i < TSR_COUNT_OF(good); i++) {
        assert_true(tsr_is_utf8(good[i], strlen(good[i])));
        assert_int_equal(tsr_is_utf8(good[i], strlen(good[i]) - 1), i == 0);
        assert_false(tsr_is_utf8(bad[i], strlen(bad[i])));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKSHOP_TEST(a_source_lists_headers_and_metadata_in_byte_order),
        WORKSHOP_TEST(a_view_outlives_its_source),
        WORKSHOP_TEST(the_glob_sees_names_before_the_prefix),
        WORKSHOP_TEST(a_cast_rounds_floats_on_the_way_in),
        WORKSHOP_TEST(progress_has_a_total_and_can_cancel),
        WORKSHOP_TEST(a_bool_reads_as_0_or_1_without_a_store_too),
        WORKSHOP_TEST(each_broken_rule_of_safetensors_has_its_own_message),
        WORKSHOP_TEST(a_file_cut_anywhere_is_called_truncated),
        WORKSHOP_TEST(strides_and_byte_order_apply_to_maps_and_streams_alike),
        WORKSHOP_TEST(a_producer_is_held_to_its_size),
        WORKSHOP_TEST(a_zero_stride_cannot_expand_without_limit),
        cmocka_unit_test(utf8_is_judged_as_the_unicode_standard_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
