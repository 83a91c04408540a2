/* The fuzzers' seeds for PyTorch and NumPy: sound as they are, and harmless however they are cut or changed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>

#include "formats/failing_allocations.h"
#include "formats/fuzz.h"
#include "formats/hdf5/lzf.h"

static const struct {
    const char *format, *name;
    size_t tensors;
} seeds[] = {
    {"npy", "fortran.npy", 1},        {"npz", "stored.npz", 1},       {"npz", "deflated.npz", 2},
    {"pytorch", "arrays-2.pt", 2},    {"pytorch", "arrays-5.pt", 2},  {"pytorch", "objects-2.pt", 2},
    {"pytorch", "quantized-2.pt", 2}, {"pytorch", "sparse-2.pt", 5},  {"pytorch", "values-2.pt", 0},
    {"pytorch", "values-5.pt", 0},    {"pytorch", "views-2.pt", 4},   {"pytorch", "stored.pt", 4},
    {"pytorch", "deflated.pt", 4},    {"pytorch", "dtensor-2.pt", 1}, {"pytorch", "sharded-2.pt", 1},
};

typedef struct {
    uint8_t bytes[4096];
    size_t size;
} seed;

static seed read_seed(size_t index) {
    char path[1024];
    (void)snprintf(path, sizeof path, TEST_DIRECTORY "/seeds/%s/%s", seeds[index].format, seeds[index].name);
    seed whole = {.size = 0};
    FILE *file = fopen(path, "rb");
    if (file) {
        whole.size = fread(whole.bytes, 1, sizeof whole.bytes, file);
        (void)fclose(file);
    }
    assert_in_range(whole.size, 1, sizeof whole.bytes - 1);
    return whole;
}

static void a_whole_file_is_read_and_every_shorter_one_refused(void **state) {
    (void)state;
    for (size_t i = 0; i < TSR_COUNT_OF(seeds); i++) {
        seed whole = read_seed(i);
        tsr_source *source = NULL;
        assert_int_equal(tsr_source_open_memory(seeds[i].format, whole.bytes, whole.size, &source, NULL), TSR_OK);
        assert_int_equal(tsr_source_describe(source)->tensors, seeds[i].tensors);
        tsr_source_close(source);
        for (size_t size = 1; size < whole.size; size++) {
            tsr_status status = tsr_source_open_memory(seeds[i].format, whole.bytes, size, &source, NULL);
            assert_in_range(status, TSR_ERR_TRUNCATED, TSR_ERR_FORMAT);
        }
    }
}

/* The sanitizers are the judge. */
static void no_changed_byte_leads_outside_the_file(void **state) {
    (void)state;
    for (size_t i = 0; i < TSR_COUNT_OF(seeds); i++) {
        seed whole = read_seed(i);
        for (size_t at = 0; at < whole.size; at++) {
            uint8_t *changed = malloc(whole.size);
            if (!changed)
                abort();
            memcpy(changed, whole.bytes, whole.size);
            changed[at] ^= at % 2 ? 0x01 : 0x80;
            fuzz_format(seeds[i].format, changed, whole.size);
            free(changed);
        }
    }
}

static void any_failed_allocation_is_reported(void **state) {
    (void)state;
    for (size_t i = 0; i < TSR_COUNT_OF(seeds); i++) {
        seed whole = read_seed(i);
        for (long failing = 0, left = -1; left < 0; failing++) {
            tsr_source *source = NULL;
            allocations_left = failing;
            tsr_status status = tsr_source_open_memory(seeds[i].format, whole.bytes, whole.size, &source, NULL);
            left = allocations_left;
            allocations_left = -1;
            assert_int_equal(status, left < 0 ? TSR_ERR_MEMORY : TSR_OK);
            tsr_source_close(source);
        }
    }
}

static void lzf_repeats_what_it_has_decoded_and_nothing_before_it(void **state) {
    (void)state;
    uint8_t packed[] = {1, 'a', 'b', 3 << 5, 1}, out[512]; /* Two literals, then five bytes from two back. */
    size_t size = 0;
    assert_int_equal(tsr_lzf_decode(tsr_reader_over(packed, sizeof packed, NULL), out, &size), TSR_OK);
    assert_int_equal(size, 7);
    assert_memory_equal(out, "abababa", 7);
    packed[4] = 2;
    assert_int_equal(tsr_lzf_decode(tsr_reader_over(packed, sizeof packed, NULL), NULL, &size), TSR_ERR_FORMAT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_whole_file_is_read_and_every_shorter_one_refused),
        cmocka_unit_test(no_changed_byte_leads_outside_the_file),
        cmocka_unit_test(any_failed_allocation_is_reported),
        cmocka_unit_test(lzf_repeats_what_it_has_decoded_and_nothing_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
