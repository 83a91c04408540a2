/* For the tests of tensor and inspect: tensors in memory, a sink that collects, and a view that watches its reads. */
#ifndef TSR_TEST_TENSORS_H
#define TSR_TEST_TENSORS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/base.h"
#include "tensor/tensor.h"
#include "tensor/view.h"

#define SHAPE(...) .rank = TSR_COUNT_OF(((uint64_t[]){__VA_ARGS__})), .shape = ((const uint64_t[]){__VA_ARGS__})
#define TENSOR(symbol, values, ...) \
    sized(TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_##symbol, .data = values, __VA_ARGS__))
#define QUANT(kind, ...) (&TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_##kind, .scale_dtype = TSR_DTYPE_F32, __VA_ARGS__))

#define AS_DTYPE(symbol, tag, name, kind, values, bytes) TSR_DTYPE_##symbol,
static const tsr_dtype every_dtype[] = {TSR_DTYPES(AS_DTYPE)};

#define assert_ok(call) assert_int_equal(call, TSR_OK)

static inline void assert_mentions(const tsr_error *err, const char *words) {
    if (!strstr(err->message, words))
        fail_msg("'%s' does not mention '%s'", err->message, words);
}

/* Knuth's generator, from a fixed seed. */
static inline uint64_t random_below(uint64_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return limit ? (state >> 24) % limit : 0;
}

static inline void *zeroed(size_t size) {
    void *memory = calloc(tsr_max(size, 1), 1);
    if (!memory)
        abort();
    return memory;
}

static inline uint8_t *random_bytes(size_t size) {
    uint8_t *bytes = zeroed(size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)random_below(256);
    return bytes;
}

static inline tsr_tensor sized(tsr_tensor tensor) {
    assert_ok(tsr_payload_size(tensor.dtype, tensor.rank, tensor.shape, &tensor.size, NULL));
    return tensor;
}

static inline tsr_view *wrap(tsr_tensor tensor) {
    tsr_view *view = NULL;
    tsr_error err;
    if (tsr_view_wrap(&tensor, "w", NULL, NULL, &view, &err) != TSR_OK)
        fail_msg("%s", err.message);
    return view;
}

typedef struct {
    tsr_range ranges[TSR_MAX_RANK];
    size_t count;
} parsed_slice;

static inline parsed_slice parse(const tsr_view *view, const char *text) {
    parsed_slice slice;
    assert_ok(tsr_slice_parse(text, tsr_view_tensor(view)->rank, slice.ranges, &slice.count, NULL));
    return slice;
}

/* What a sink was given, followed by a NUL. The test frees `data`. */
typedef struct {
    char *data;
    size_t size, capacity, pieces, largest_piece;
} collected;

static inline tsr_status collect(void *context, const void *data, size_t size, tsr_error *err) {
    collected *all = context;
    TSR_TRY(tsr_reserve(&all->data, &all->capacity, all->size + size + 1, 1, err));
    memcpy(all->data + all->size, data, size);
    all->size += size;
    all->data[all->size] = '\0';
    all->pieces++;
    all->largest_piece = tsr_max(all->largest_piece, size);
    return TSR_OK;
}

static inline tsr_status refuse(void *context, const void *data, size_t size, tsr_error *err) {
    (void)context, (void)data, (void)size;
    return tsr_fail(err, TSR_ERR_IO, "the sink is full");
}

/* A header-only view like a store's. It counts the bytes that it is asked to verify, of which one may be damaged. */
typedef struct {
    tsr_view view;
    const void *data;
    uint64_t damaged;
    uint64_t verified;
} watched_view;

static inline tsr_status watch_span(void *context, uint64_t begin, uint64_t end) {
    watched_view *watched = context;
    watched->verified += end - begin;
    return begin <= watched->damaged && watched->damaged < end ? TSR_ERR_CORRUPT : TSR_OK;
}

static inline tsr_status load_watched(const tsr_view *root, tsr_selection *selection, bool all_scales, tsr_error *err) {
    (void)all_scales;
    (void)err;
    selection->whole.data = ((const watched_view *)root)->data;
    return tsr_selection_spans(selection, 1, watch_span, (void *)root);
}

static inline tsr_view *watch(watched_view *watched, tsr_tensor tensor, uint64_t damaged) {
    static const tsr_view_class class = {.load = load_watched};
    *watched = (watched_view){{.tensor = tensor, .name = "watched", .class = &class}, tensor.data, damaged, 0};
    watched->view.tensor.data = NULL;
    atomic_init(&watched->view.references, 1);
    return &watched->view;
}

#endif
