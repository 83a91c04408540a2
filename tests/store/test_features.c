/* The features that a store needs outlast every rewriting of its HEAD. This program is a release that has some. */
#include <unistd.h>

#include "store/io/index_writer.h"
#include "store/io/store.h"

/* Last, since the parameters of those headers would shadow its `err`. */
#include "fixture.h"

const tsr_features tsr_known_features = {.read = 1, .write = 2};

static void use_features(const fixture *f) {
    tsr_head head;
    OK(tsr_head_read(f->path, &head, &err));
    head.features = tsr_known_features;
    OK(tsr_head_publish(f->path, &head, &err));
    tsr_head_free(&head);
}

static void assert_needs_features(const fixture *f) {
    tsr_path path;
    uint64_t words[6];
    FILE *head = fopen(tsr_join(&path, f->path, "HEAD"), "rb");
    assert_int_equal(fread(words, sizeof words, 1, head), 1);
    (void)fclose(head);
    assert_int_equal(words[4], 1);
    assert_int_equal(words[5], 2);
}

static void lose_head(const fixture *f) {
    tsr_path path;
    assert_int_equal(unlink(tsr_join(&path, f->path, "HEAD")), 0);
}

static void a_commit_and_a_rebuild_keep_them(void **state) {
    fixture *f = *state;
    put_noise(f->store, "older", "w", 1, 8);
    use_features(f);
    put_noise(f->store, NULL, "w", 2, 8);
    assert_needs_features(f);
    lose_head(f);
    OK(tsr_store_repair(f->store, NULL, &err));
    assert_needs_features(f);
}

static void an_outdated_head_gets_those_of_the_commits_that_it_takes_up(void **state) {
    fixture *f = *state;
    tsr_head outdated;
    OK(tsr_head_read(f->path, &outdated, &err));
    use_features(f);
    put_noise(f->store, NULL, "w", 2, 8);
    OK(tsr_head_publish(f->path, &outdated, &err));
    tsr_head_free(&outdated);
    OK(tsr_store_repair(f->store, NULL, &err));
    assert_stored(f->store, NULL, "w", 2, 8);
    assert_needs_features(f);
}

static void add_index(const fixture *f, tsr_features features) {
    tsr_encoder manifest = {0};
    tsr_manifest_encode(&manifest, &(tsr_manifest){.name = "later", .generation = 9});
    tsr_index_origin origin = {.generation = 9, .features = features, .manifest = tsr_encoded(&manifest)};
    tsr_index_writer writer;
    OK(tsr_index_start(&writer, f->path, 0, &err));
    OK(tsr_index_finish(&writer, &origin, &(tsr_layer){0}, &err));
    tsr_index_writer_close(&writer);
    free(manifest.data);
}

static void a_later_release_s_store_is_not_repaired_into_an_earlier_one(void **state) {
    fixture *f = *state;
    add_index(f, (tsr_features){.write = 4});
    FAILS(tsr_store_repair(f->store, NULL, &err), TSR_ERR_UNSUPPORTED, "with features 0x4");
    lose_head(f);
    FAILS(tsr_store_repair(f->store, NULL, &err), TSR_ERR_UNSUPPORTED, "with features 0x4");
    add_index(f, (tsr_features){.read = 9});
    FAILS(tsr_store_repair(f->store, NULL, &err), TSR_ERR_UNSUPPORTED, "uses features 0x8");
    assert_int_equal(files_in(f->path, "HEAD").count, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_commit_and_a_rebuild_keep_them),
        STORE_TEST(an_outdated_head_gets_those_of_the_commits_that_it_takes_up),
        STORE_TEST(a_later_release_s_store_is_not_repaired_into_an_earlier_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
