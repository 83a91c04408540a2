#include "tensor/rows.h"

#include "tensor/gather.h"

enum {
    CACHE_LINE = 64,
    ROWS_AHEAD = 16,      /* About as many cache misses as a core keeps in flight. */
    PREFETCH_BYTES = 256, /* Of each row. From there on the CPU sees the pattern. */
};

tsr_status tsr_select_rows(tsr_selection *selection, const char *name, const int64_t *rows, size_t count,
                           tsr_error *err) {
    tsr_picks *picks = &selection->picks;
    while (picks->axis < selection->whole.rank && selection->axes[picks->axis].dropped)
        picks->axis++;
    if (picks->axis == selection->whole.rank)
        return TSR_FAIL(err, TSR_ERR_RANGE, "tensor '%s': a scalar has no rows to take", name);
    TSR_NEED(rows || count == 0, err);
    uint64_t *indices = picks->indices = reallocarray(NULL, tsr_max(count, 1), sizeof *indices);
    if (!indices)
        return tsr_out_of_memory(err);
    picks->count = count;
    const tsr_axis axis = selection->axes[picks->axis];
    for (size_t i = 0; i < count; i++) {
        int64_t given = rows[i];
        uint64_t row = (uint64_t)given + (given < 0 ? axis.count : 0);
        if (row >= axis.count)
            return TSR_FAIL(err, TSR_ERR_RANGE,
                            "tensor '%s': index %" PRId64 " is out of range for axis 0 of size %" PRIu64, name, given,
                            axis.count);
        indices[i] = axis.first + row * (uint64_t)axis.step;
    }
    return TSR_OK;
}

uint64_t tsr_row_values(const tsr_selection *selection) {
    uint64_t values = 1;
    for (uint32_t i = selection->picks.axis + 1; i < selection->whole.rank; i++)
        values *= selection->axes[i].count;
    return values;
}

/* The row at index 0 of the picked axis, without quantization. */
static void select_first_row(const tsr_selection *selection, tsr_selection *row) {
    row->whole = selection->whole;
    row->whole.quant = NULL;
    row->picks = (tsr_picks){0};
    memcpy(row->axes, selection->axes, selection->whole.rank * sizeof *row->axes);
    row->axes[selection->picks.axis] = (tsr_axis){.count = 1, .step = 1, .dropped = true};
}

/* Finds the first row, and the bytes from each to the next. Returns false if some row splits a unit. */
static bool place_rows(const tsr_selection *selection, tsr_placement *first, int64_t *pitch) {
    const tsr_tensor *whole = &selection->whole;
    const tsr_dtype_info *info = tsr_dtype_describe(whole->dtype);
    uint64_t values = tsr_picked_pitch(selection);
    *pitch = whole->strides ? whole->strides[selection->picks.axis] : (int64_t)tsr_packed_bytes(info, values);
    tsr_selection row;
    select_first_row(selection, &row);
    return values % info->unit_values == 0 && tsr_row_values(selection) % info->unit_values == 0 &&
           tsr_selection_place(&row, first);
}

bool tsr_rows_are_whole_units(const tsr_selection *selection) {
    tsr_placement first;
    int64_t pitch;
    return place_rows(selection, &first, &pitch);
}

static inline __attribute__((always_inline)) void copy_rows_of(uint8_t *restrict out, const uint8_t *in, int64_t pitch,
                                                               tsr_picks picks, size_t size) {
    for (size_t i = 0; i < picks.count; i++) {
        if (i + ROWS_AHEAD < picks.count) {
            const uint8_t *later = in + (int64_t)picks.indices[i + ROWS_AHEAD] * pitch;
            for (size_t at = 0; at < tsr_min(size, PREFETCH_BYTES); at += CACHE_LINE)
                __builtin_prefetch(later + at);
        }
        memcpy(out + i * size, in + (int64_t)picks.indices[i] * pitch, size);
    }
}

static void copy_rows(uint8_t *out, const uint8_t *in, int64_t pitch, tsr_picks picks, size_t size) {
    switch (size) { /* A constant size turns each memcpy into one move. */
    case 1:
        copy_rows_of(out, in, pitch, picks, 1);
        break;
    case 2:
        copy_rows_of(out, in, pitch, picks, 2);
        break;
    case 4:
        copy_rows_of(out, in, pitch, picks, 4);
        break;
    case 8:
        copy_rows_of(out, in, pitch, picks, 8);
        break;
    case 16:
        copy_rows_of(out, in, pitch, picks, 16);
        break;
    default:
        copy_rows_of(out, in, pitch, picks, size);
    }
}

static void gather_strided_rows(const tsr_tensor *first, int64_t pitch, tsr_picks picks, uint8_t *out) {
    tsr_layout layout;
    tsr_layout_of(first, &layout);
    for (size_t i = 0; i < picks.count; i++) {
        layout.data = (const uint8_t *)first->data + (int64_t)picks.indices[i] * pitch;
        tsr_layout_gather(&layout, out + i * first->size);
    }
}

/* Writes `bits`, whose spare bits are zero, from bit `at` of the output on. */
static void append_bits(uint8_t *out, uint64_t at, const uint8_t *in, uint64_t bits) {
    unsigned shift = at % 8;
    out += at / 8;
    unsigned carry = shift ? *out : 0;
    for (uint64_t i = 0; i < tsr_ceil_div(shift + bits, 8); i++) {
        carry |= i < tsr_ceil_div(bits, 8) ? (unsigned)in[i] << shift : 0;
        out[i] = (uint8_t)carry;
        carry >>= 8;
    }
}

static tsr_status gather_rows_of_bits(const tsr_selection *selection, uint8_t *out, tsr_error *err) {
    const tsr_dtype_info *info = tsr_dtype_describe(selection->whole.dtype);
    uint64_t bits = tsr_row_values(selection) * (8 * info->unit_bytes / info->unit_values);
    uint8_t *packed = calloc(tsr_ceil_div(bits, 8), 1);
    if (!packed)
        return tsr_out_of_memory(err);
    tsr_selection row;
    select_first_row(selection, &row);
    for (size_t i = 0; i < selection->picks.count; i++) {
        row.axes[selection->picks.axis].first = selection->picks.indices[i];
        tsr_bits_gather(&row, packed);
        append_bits(out, i * bits, packed, bits);
    }
    free(packed);
    return TSR_OK;
}

tsr_status tsr_rows_gather(const tsr_selection *selection, void *out, tsr_error *err) {
    tsr_placement place;
    int64_t pitch;
    if (!place_rows(selection, &place, &pitch))
        return gather_rows_of_bits(selection, out, err);
    tsr_tensor first = tsr_placed_tensor(selection, &place);
    if (place.packed)
        copy_rows(out, first.data, pitch, selection->picks, first.size);
    else
        gather_strided_rows(&first, pitch, selection->picks, out);
    return TSR_OK;
}
