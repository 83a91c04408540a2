#include "quant/scaled_view.h"

#include "quant/values.h"
#include "tensor/tensor.h"

/* Keeps the first of the arrays that several threads may have made at once. */
static const void *publish(_Atomic(void *) *slot, void *made) {
    void *first = NULL;
    if (atomic_compare_exchange_strong(slot, &first, made))
        return made;
    free(made);
    return first;
}

/* All of a tensor's bytes, verified and packed. A strided one is copied into `slot`. */
static tsr_status packed_bytes(tsr_view *view, _Atomic(void *) *slot, const void **out, tsr_error *err) {
    tsr_selection all;
    if ((*out = atomic_load(slot)))
        return TSR_OK;
    TSR_TRY(tsr_view_select(view, NULL, 0, &all, err));
    *out = all.whole.data;
    if (!all.whole.strides)
        return TSR_OK;
    void *copy = malloc(all.whole.size);
    tsr_status status = copy ? tsr_view_copy(view, NULL, 0, copy, all.whole.size, err) : tsr_out_of_memory(err);
    if (status == TSR_OK)
        *out = publish(slot, copy);
    else
        free(copy);
    return status;
}

static tsr_span span_of(tsr_dtype dtype, const void *array, uint64_t first, size_t count) {
    const tsr_dtype_info *type = tsr_dtype_describe(dtype);
    return (tsr_span){
        .type = type, .base = array, .unit_stride = type->unit_bytes, .first = first, .step = 1, .count = count};
}

/* Combines each scale with its factor in f32, as the libraries do. There is one factor, or one for each expert. */
static void apply_factors(const tsr_scaled_view *self, const void *scales, const void *factors, tsr_f32 *out) {
    const tsr_tensor *factor = &self->factor->tensor;
    const uint64_t share = self->quant.count / tsr_value_count(factor->rank, factor->shape);
    tsr_f64 buffer[TSR_CHUNK];
    for (uint64_t at = 0; at < self->quant.count;) {
        tsr_span span = span_of(factor->dtype, factors, at / share, 1);
        const float by = (float)*tsr_span_f64(&span, false, buffer);
        span = span_of(self->stored_scale_dtype, scales, at, tsr_min(share - at % share, TSR_CHUNK));
        const tsr_f64 *values = tsr_span_f64(&span, false, buffer);
        for (size_t i = 0; i < span.count; i++)
            out[at++] = self->divides ? (float)values[i] / by : (float)values[i] * by;
    }
}

/* Swaps the last two axes of some matrices, whose items are `bits` wide: 4 or 8. `out` starts zeroed. */
static void transpose(const uint8_t *in, uint64_t matrices, uint64_t rows, uint64_t columns, unsigned bits,
                      uint8_t *out) {
    enum { BAND = 64 }; /* Rows at a time, so that each cache line is fetched once. */
    const unsigned shift = bits == 4, mask = (1U << bits) - 1;
    for (uint64_t start = 0; start < matrices * rows * columns; start += rows * columns)
        for (uint64_t band = 0; band < rows; band += BAND)
            for (uint64_t column = 0; column < columns; column++)
                for (uint64_t row = band; row < tsr_min(band + BAND, rows); row++) {
                    const uint64_t from = start + row * columns + column, to = start + column * rows + row;
                    out[to >> shift] |= (uint8_t)((in[from >> shift] >> 4 * (from & shift) & mask) << 4 * (to & shift));
                }
}

/* The scales or the codes, where they must be worked out from the stored ones. */
static tsr_status derive(tsr_scaled_view *self, bool codes, const void **out, tsr_error *err) {
    _Atomic(void *) *slot = codes ? &self->own_codes : &self->own_scales;
    if ((*out = atomic_load(slot)))
        return TSR_OK;
    _Atomic(void *) copy = NULL, factor_copy = NULL;
    const void *stored = NULL, *factors = NULL;
    tsr_status status = packed_bytes(codes ? self->codes : self->scales, &copy, &stored, err);
    if (status == TSR_OK && self->factor)
        status = packed_bytes(self->factor, &factor_copy, &factors, err);
    const size_t size =
        codes ? self->view.tensor.size : self->quant.count * tsr_dtype_describe(self->quant.scale_dtype)->unit_bytes;
    void *made = status == TSR_OK ? calloc(size, 1) : NULL;
    if (made && self->factor)
        apply_factors(self, stored, factors, made);
    else if (made)
        transpose(stored, self->shape[0], self->shape[2], self->shape[1] / (codes ? 1 : self->block[1]), codes ? 4 : 8,
                  made);
    if (made)
        *out = publish(slot, made);
    free(atomic_load(&copy));
    free(atomic_load(&factor_copy));
    return status == TSR_OK && !made ? tsr_out_of_memory(err) : status;
}

/* Verifies only the rows that the selection touches, if the codes can be used where they lie. */
static tsr_status load_codes(tsr_scaled_view *self, tsr_selection *selection, tsr_error *err) {
    const tsr_view *codes = self->codes;
    if (self->transposes)
        return derive(self, true, &selection->whole.data, err);
    if (!codes->class->load)
        return packed_bytes(self->codes, &self->own_codes, &selection->whole.data, err);
    tsr_selection stored;
    TSR_TRY(tsr_view_resolve(codes, NULL, 0, &stored, err));
    const uint32_t shared = selection->whole.rank - (codes->tensor.dtype != selection->whole.dtype);
    memcpy(stored.axes, selection->axes, shared * sizeof *stored.axes);
    if (selection->picks.axis < shared)
        stored.picks = selection->picks;
    TSR_TRY(codes->class->load(codes, &stored, false, err));
    selection->whole.data = stored.whole.data;
    return TSR_OK;
}

static tsr_status load(const tsr_view *root, tsr_selection *selection, bool all_scales, tsr_error *err) {
    (void)all_scales; /* They are always read whole. */
    tsr_scaled_view *self = (tsr_scaled_view *)root;
    if (root->tensor.size == 0)
        return TSR_OK;
    TSR_TRY(load_codes(self, selection, err));
    if (self->zero_points)
        TSR_TRY(packed_bytes(self->zero_points, &self->own_zero_points, &selection->quant.zero_points, err));
    if (self->factor || self->transposes)
        return derive(self, false, &selection->quant.scales, err);
    return packed_bytes(self->scales, &self->own_scales, &selection->quant.scales, err);
}

static void destroy(tsr_view *view) {
    tsr_scaled_view *self = (tsr_scaled_view *)view;
    tsr_view_release(self->codes);
    tsr_view_release(self->scales);
    tsr_view_release(self->zero_points);
    tsr_view_release(self->factor);
    free(atomic_load(&self->own_codes));
    free(atomic_load(&self->own_scales));
    free(atomic_load(&self->own_zero_points));
    free(self);
}

tsr_scaled_view *tsr_scaled_view_new(void) {
    static const tsr_view_class scaled_class = {.load = load, .destroy = destroy};
    tsr_scaled_view *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .block = self->block);
    self->view.tensor = TSR_SIZED(tsr_tensor, .shape = self->shape, .quant = &self->quant);
    self->view.name = self->name;
    self->view.class = &scaled_class;
    atomic_init(&self->view.references, 1);
    return self;
}
