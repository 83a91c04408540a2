#include "formats/export/shards.h"

#include <stdio.h>

#include "tsrdb_quant.h"

typedef struct {
    const tsr_tensor *whole;
    uint8_t *values;
    uint64_t *boxes; /* The offset and then the shape of each shard so far. */
    size_t count, capacity;
    uint64_t filled; /* Bytes. */

    const tsr_tensor *shard; /* The one that is arriving, and how many of its bytes have. */
    uint64_t arrived;
} assembly;

size_t tsr_joined_name_size(const char *name, const tsr_tensor *shard) {
    const char *at = shard->shard ? strrchr(name, '@') : NULL;
    bool is_plain = shard->rank > 0 && !shard->quant && tsr_dtype_describe(shard->dtype)->unit_values == 1;
    return at && is_plain && at[1 + strspn(at + 1, "0123456789,")] == '\0' ? (size_t)(at - name) : 0;
}

static tsr_status place_bytes(void *context, const void *data, size_t size, tsr_error *err) {
    (void)err;
    assembly *self = context;
    const tsr_tensor *shard = self->shard;
    const uint32_t last = shard->rank - 1;
    const uint64_t width = tsr_dtype_describe(self->whole->dtype)->unit_bytes, row_size = shard->shape[last] * width;
    for (const uint8_t *next = data, *end = next + size; next < end;) {
        uint64_t row = self->arrived / row_size, within = self->arrived % row_size;
        uint64_t at = shard->shard->offset[last] * width + within, stride = self->whole->shape[last] * width;
        for (uint32_t axis = last; axis-- > 0; row /= shard->shape[axis], stride *= self->whole->shape[axis])
            at += (shard->shard->offset[axis] + row % shard->shape[axis]) * stride;
        size_t piece = tsr_min(row_size - within, (size_t)(end - next));
        memcpy(self->values + at, next, piece);
        next += piece;
        self->arrived += piece;
    }
    return TSR_OK;
}

static bool overlaps_another(const assembly *self, const tsr_tensor *shard) {
    const size_t rank = shard->rank;
    for (size_t i = 0; i < self->count; i++) {
        const uint64_t *offset = self->boxes + 2 * rank * i, *shape = offset + rank;
        bool overlaps = true;
        for (size_t axis = 0; axis < rank; axis++)
            overlaps &= tsr_max(offset[axis], shard->shard->offset[axis]) <
                        tsr_min(offset[axis] + shape[axis], shard->shard->offset[axis] + shard->shape[axis]);
        if (overlaps)
            return true;
    }
    return false;
}

static tsr_status add_shard(assembly *self, tsr_view *view, tsr_error *err) {
    const tsr_tensor *shard = tsr_view_tensor(view);
    const size_t array_size = shard->rank * sizeof(uint64_t);
    if (shard->rank != self->whole->rank || memcmp(shard->shard->global_shape, self->whole->shape, array_size) != 0 ||
        overlaps_another(self, shard))
        return TSR_FAIL(err, TSR_ERR_SHAPE, "shard '%s' does not fit with the others", tsr_view_name(view));
    TSR_TRY(tsr_reserve(&self->boxes, &self->capacity, self->count + 1, 2 * array_size, err));
    uint64_t *box = self->boxes + 2 * (size_t)shard->rank * self->count++;
    memcpy(box, shard->shard->offset, array_size);
    memcpy(box + shard->rank, shard->shape, array_size);
    self->shard = shard;
    self->arrived = 0;
    const tsr_sink sink = {place_bytes, self};
    TSR_TRY(shard->dtype == self->whole->dtype ? tsr_view_stream(view, NULL, 0, sink, err)
                                               : tsr_view_convert_stream(view, NULL, 0, self->whole->dtype, sink, err));
    self->filled += self->arrived;
    return TSR_OK;
}

tsr_status tsr_stream_joined(tsr_snapshot *snap, const char *name, const tsr_tensor *whole, tsr_sink sink,
                             tsr_error *err) {
    char prefix[TSR_MAX_NAME + 1];
    const size_t stem = (size_t)(strrchr(name, '@') - name);
    (void)snprintf(prefix, sizeof prefix, "%.*s@", (int)stem, name);
    assembly self = {.whole = whole, .values = malloc(whole->size)};
    tsr_iter *iter = NULL;
    tsr_status status = self.values ? tsr_iter_open(snap, prefix, &iter, err) : tsr_out_of_memory(err);
    for (tsr_view *view = NULL; status == TSR_OK && (status = tsr_iter_next(iter, &view, err)) == TSR_OK && view;) {
        if (tsr_joined_name_size(tsr_view_name(view), tsr_view_tensor(view)) == stem)
            status = add_shard(&self, view, err);
        tsr_view_release(view);
    }
    if (status == TSR_OK && self.filled != whole->size)
        status = TSR_FAIL(err, TSR_ERR_SHAPE, "the shards of tensor '%.*s' hold %" PRIu64 " of its %" PRIu64 " bytes",
                          (int)stem, name, self.filled, whole->size);
    if (status == TSR_OK)
        status = sink.write(sink.context, self.values, whole->size, err);
    tsr_iter_close(iter);
    free(self.values);
    free(self.boxes);
    return status;
}
