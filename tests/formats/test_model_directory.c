/* A model directory goes in and out whole or not at all, whatever fails on the way. */
#include "formats/failing_allocations.h"
#include "formats/workshop.h"

static void write_text(const char *path, const char *mode, const char *text) {
    FILE *file = fopen(path, mode);
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

/* A pipeline of a safetensors model and an ONNX one, which has 5 files once it is exported. */
static void write_pipeline(void) {
    assert_int_equal(mkdir("in", 0777) | mkdir("in/unet", 0777) | mkdir("in/text", 0777), 0);
    write_text("in/model_index.json", "w", "{\"unet\": [], \"text\": []}");
    write_text("in/unet/config.json", "w", "{\"_class_name\": \"UNet\", \"dtype\": \"float16\"}");
    write_text("in/train.log", "w", "step 1\n");
    write_safetensors("in/unet/model.safetensors", "{'w':{'dtype':'F32','shape':[1],'data_offsets':[0,4]}}", "abcd", 4);
    assert_int_equal(symlink(TEST_DIRECTORY "/seeds/onnx/graph.onnx", "in/text/model.onnx"), 0);
}

static void a_side_file_may_grow_during_an_import_but_not_change(void **state) {
    workshop *w = *state;
    write_pipeline();
    ASSERT_OK(w, open_source(w, "in", (tsr_source_options){0}));
    write_text("in/train.log", "a", "step 2\n");
    import_source(w, NULL);
    ASSERT_OK(w, tsr_snapshot_get_file(w->snap, "train.log", &w->view, &w->err));
    assert_int_equal(tsr_view_tensor(w->view)->size, strlen("step 1\n"));

    write_text("in/train.log", "w", "another run, for longer\n");
    begin(w);
    assert_int_equal(tsr_import(w->txn, NULL, w->source, NULL, &w->err), TSR_ERR_CONFLICT);
    ASSERT_SAYS(w->err.message, "train.log changed");
}

static bool count_down(void *reports_left, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    return (*(long *)reports_left)-- > 0;
}

static void a_cancelled_export_leaves_nothing(void **state) {
    workshop *w = *state;
    write_pipeline();
    ASSERT_OK(w, open_source(w, "in", (tsr_source_options){0}));
    import_source(w, NULL);
    tsr_export_result result = {.struct_size = sizeof result};
    long allowed = 0;
    for (tsr_status status = TSR_ERR_CANCELLED; status != TSR_OK; allowed++) {
        assert_int_equal(status, TSR_ERR_CANCELLED);
        assert_int_equal(count_files("out"), 0);
        tsr_export_options options = TSR_SIZED(tsr_export_options, .progress = {count_down, &(long){allowed}});
        status = tsr_export(w->snap, allowed % 2 ? "out/" : "out/new/model/", &options, &result, &w->err);
    }
    assert_true(allowed > 3);
    assert_string_equal(result.format, "directory");
    assert_int_equal(result.files, 5);
}

static void any_failed_allocation_is_reported_and_leaves_nothing(void **state) {
    workshop *w = *state;
    write_pipeline();
    for (long failing = 0, left = -1; left < 0; failing++) {
        allocations_left = failing;
        tsr_status status = open_source(w, "in", (tsr_source_options){0});
        left = allocations_left;
        allocations_left = -1;
        if (status != TSR_OK && (status != TSR_ERR_MEMORY || left >= 0))
            fail_msg("allocation %ld: %s", failing, w->err.message);
    }
    import_source(w, NULL);
    for (long failing = 0; count_files("out") == 0; failing++) {
        allocations_left = failing;
        tsr_status status = tsr_export(w->snap, "out/model/", NULL, NULL, &w->err);
        allocations_left = -1;
        if (status != TSR_OK && (status != TSR_ERR_MEMORY || count_files("out") > 0))
            fail_msg("allocation %ld: %s", failing, w->err.message);
    }
    assert_int_equal(access("out/model/unet/diffusion_pytorch_model.safetensors", R_OK), 0);
    assert_int_equal(access("out/model/text/model.onnx", R_OK), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKSHOP_TEST(a_side_file_may_grow_during_an_import_but_not_change),
        WORKSHOP_TEST(a_cancelled_export_leaves_nothing),
        WORKSHOP_TEST(any_failed_allocation_is_reported_and_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
