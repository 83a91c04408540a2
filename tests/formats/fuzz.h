/* The body of every format's fuzzer: FUZZ_FORMAT("gguf") is a whole one. */
#ifndef TSR_TEST_FUZZ_H
#define TSR_TEST_FUZZ_H

#include "formats/import/open.h"
#include "formats/table.h"

static inline tsr_status fuzz_touch(void *context, const void *data, size_t size, tsr_error *err) {
    (void)err;
    volatile uint8_t *sum = context;
    for (size_t i = 0; i < size; i++)
        *sum ^= ((const uint8_t *)data)[i];
    return TSR_OK;
}

/* Reads the values of a source's tensors up to a budget, and closes it. */
static inline void fuzz_source(tsr_source *source) {
    tsr_error err;
    uint64_t budget = TSR_MIB;
    uint8_t sum = 0;
    tsr_view *header = NULL, *values = NULL;
    for (size_t i = 0; tsr_source_at(source, i, &header, &err) == TSR_OK; i++) {
        if (tsr_view_tensor(header)->size <= budget) {
            budget -= tsr_view_tensor(header)->size;
            if (tsr_source_get(source, tsr_view_name(header), &values, &err) == TSR_OK)
                (void)tsr_view_stream(values, NULL, 0, (tsr_sink){fuzz_touch, &sum}, &err);
            tsr_view_release(values);
        }
        tsr_view_release(header);
    }
    tsr_source_close(source);
}

static inline void fuzz_format(const char *format, const uint8_t *data, size_t size) {
    const tsr_file file = {.path = "input", .data = data, .size = size};
    if (tsr_format_find(format)->probe)
        (void)tsr_format_find(format)->probe(&file);

    tsr_error err;
    tsr_source *source = NULL;
    if (tsr_source_open_memory(format, data, size, &source, &err) == TSR_OK)
        fuzz_source(source);
}

#define FUZZ_FORMAT(format)                                        \
    int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);  \
    int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { \
        fuzz_format(format, data, size);                           \
        return 0;                                                  \
    }

#endif
