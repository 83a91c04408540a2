/* Packs strided memory, and values that do not start on a byte. */
#include "tensor/gather.h"
#include "tensor/layout.h"
#include "tensor/tensor.h"

#define PIECE_BYTES (2 * TSR_MIB) /* Enough rows of a wide matrix for a transposition to fill its tiles. */
#define CACHE_LINE 64
#define TILE 32
#define WIDEST_TILED 16

/* ---- Whole bytes ---- */

void tsr_layout_of(const tsr_tensor *tensor, tsr_layout *out) {
    out->data = tensor->data;
    out->run = tensor->size;
    out->rank = 0;
    if (!tensor->strides || tensor->size == 0)
        return;
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        uint64_t count = tensor->shape[axis] / (axis == tensor->rank - 1 ? info->unit_values : 1);
        int64_t stride = tensor->strides[axis], span = 0;
        if (count == 1)
            continue;
        if (out->rank > 0 && !__builtin_mul_overflow(stride, count, &span) && span == out->stride[out->rank - 1])
            count *= out->count[--out->rank];
        out->count[out->rank] = count;
        out->stride[out->rank++] = stride;
    }
    out->run = info->unit_bytes;
    if (out->rank > 0 && out->stride[out->rank - 1] == info->unit_bytes)
        out->run *= out->count[--out->rank];
}

/* Two axes of a layout. In the output, columns are adjacent and rows are `out_pitch` apart. */
typedef struct {
    int64_t rows, columns;
    int64_t row_stride, column_stride, out_pitch;
    bool tiled;
} plane;

#define SPECIALIZED static inline __attribute__((always_inline))

SPECIALIZED void copy_line(uint8_t *restrict out, const uint8_t *restrict in, int64_t count, int64_t stride,
                           int64_t run) {
    if (stride == run) {
        memcpy(out, in, (size_t)(count * run));
        return;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        memcpy(out + i * run, in + i * stride, (size_t)run);
}

/* Goes through a small buffer, so that both sides move whole cache lines even where strides are powers of two. */
SPECIALIZED void copy_tiles(uint8_t *out, const uint8_t *in, const plane *p, int64_t run) {
    uint8_t tile[TILE * TILE * WIDEST_TILED];
    for (int64_t row = 0; row < p->rows; row += TILE) {
        int64_t height = (int64_t)tsr_min(TILE, p->rows - row);
        for (int64_t column = 0; column < p->columns; column += TILE) {
            int64_t width = (int64_t)tsr_min(TILE, p->columns - column);
            const uint8_t *corner = in + row * p->row_stride + column * p->column_stride;
            for (int64_t i = 0; i < width; i++)
                copy_line(tile + i * TILE * run, corner + i * p->column_stride, height, p->row_stride, run);
            for (int64_t i = 0; i < height; i++)
                copy_line(out + (row + i) * p->out_pitch + column * run, tile + i * run, width, TILE * run, run);
        }
    }
}

SPECIALIZED void copy_plane_of(uint8_t *out, const uint8_t *in, const plane *p, int64_t run) {
    if (p->tiled) {
        copy_tiles(out, in, p, run);
        return;
    }
    for (int64_t row = 0; row < p->rows; row++)
        copy_line(out + row * p->out_pitch, in + row * p->row_stride, p->columns, p->column_stride, run);
}

static void copy_plane(uint8_t *out, const uint8_t *in, const plane *p, int64_t run) {
    switch (run) { /* A constant size turns each memcpy into one move. */
    case 1:
        copy_plane_of(out, in, p, 1);
        break;
    case 2:
        copy_plane_of(out, in, p, 2);
        break;
    case 4:
        copy_plane_of(out, in, p, 4);
        break;
    case 8:
        copy_plane_of(out, in, p, 8);
        break;
    case 16:
        copy_plane_of(out, in, p, 16);
        break;
    default:
        copy_plane_of(out, in, p, run);
    }
}

/* The axis along which memory is densest, if reading along the last would waste cache lines. Otherwise the last. */
static uint32_t densest_axis(const tsr_layout *layout) {
    uint32_t last = layout->rank - 1, best = last;
    if (layout->run > WIDEST_TILED || tsr_magnitude(layout->stride[last]) < CACHE_LINE)
        return last;
    for (uint32_t axis = 0; axis < last; axis++)
        if (layout->stride[axis] != 0 && tsr_magnitude(layout->stride[axis]) < tsr_magnitude(layout->stride[best]))
            best = axis;
    return best;
}

void tsr_layout_gather(const tsr_layout *layout, void *out) {
    if (layout->rank == 0) {
        if (layout->run > 0)
            memcpy(out, layout->data, layout->run);
        return;
    }
    uint32_t last = layout->rank - 1, densest = densest_axis(layout);
    uint64_t count[TSR_MAX_RANK];
    int64_t pitch[TSR_MAX_RANK];
    for (uint32_t axis = layout->rank; axis-- > 0;) {
        count[axis] = layout->count[axis];
        pitch[axis] = axis == last ? (int64_t)layout->run : pitch[axis + 1] * (int64_t)count[axis + 1];
    }
    plane p = {.rows = 1, .columns = (int64_t)count[last], .column_stride = layout->stride[last]};
    if (last > 0) {
        p.tiled = densest != last;
        uint32_t row_axis = p.tiled ? densest : last - 1;
        p.rows = (int64_t)count[row_axis];
        p.row_stride = layout->stride[row_axis];
        p.out_pitch = pitch[row_axis];
        count[row_axis] = 1;
    }
    tsr_odometer from = {0}, to = {0};
    do {
        copy_plane((uint8_t *)out + to.offset, layout->data + from.offset, &p, (int64_t)layout->run);
        tsr_odometer_next(&to, last, count, pitch);
    } while (tsr_odometer_next(&from, last, count, layout->stride));
}

/* For runs so long that copying them first would gain nothing. */
static tsr_status stream_runs(const tsr_layout *layout, uint64_t unit_bytes, tsr_sink sink, tsr_error *err) {
    uint64_t piece = PIECE_BYTES / unit_bytes * unit_bytes;
    tsr_odometer point = {0};
    do {
        const uint8_t *run = layout->data + point.offset;
        for (uint64_t done = 0; done < layout->run; done += piece)
            TSR_TRY(sink.write(sink.context, run + done, tsr_min(piece, layout->run - done), err));
    } while (tsr_odometer_next(&point, layout->rank, layout->count, layout->stride));
    return TSR_OK;
}

/* Each piece takes some indices of one axis, and all of the axes inside it. */
static tsr_status stream_pieces(const tsr_layout *layout, uint8_t *buffer, tsr_sink sink, tsr_error *err) {
    uint32_t cut = layout->rank - 1;
    uint64_t inner_bytes = layout->run;
    for (; cut > 0 && inner_bytes * layout->count[cut] <= PIECE_BYTES; cut--)
        inner_bytes *= layout->count[cut];
    tsr_layout piece = {.run = layout->run, .rank = layout->rank - cut};
    memcpy(piece.count, layout->count + cut, piece.rank * sizeof *piece.count);
    memcpy(piece.stride, layout->stride + cut, piece.rank * sizeof *piece.stride);

    tsr_odometer point = {0};
    do {
        for (uint64_t done = 0; done < layout->count[cut]; done += piece.count[0]) {
            piece.count[0] = tsr_min(PIECE_BYTES / inner_bytes, layout->count[cut] - done);
            piece.data = layout->data + point.offset + (int64_t)done * layout->stride[cut];
            tsr_layout_gather(&piece, buffer);
            TSR_TRY(sink.write(sink.context, buffer, piece.count[0] * inner_bytes, err));
        }
    } while (tsr_odometer_next(&point, cut, layout->count, layout->stride));
    return TSR_OK;
}

tsr_status tsr_tensor_stream(const tsr_tensor *tensor, tsr_sink sink, tsr_error *err) {
    tsr_layout layout;
    tsr_layout_of(tensor, &layout);
    if (layout.rank == 0)
        return layout.run > 0 ? sink.write(sink.context, layout.data, layout.run, err) : TSR_OK;
    if (layout.run >= PIECE_BYTES / 4)
        return stream_runs(&layout, tsr_dtype_describe(tensor->dtype)->unit_bytes, sink, err);
    uint8_t *buffer = malloc(tsr_min(tensor->size, PIECE_BYTES));
    if (!buffer)
        return tsr_out_of_memory(err);
    tsr_status status = stream_pieces(&layout, buffer, sink, err);
    free(buffer);
    return status;
}

/* ---- Parts of bytes ---- */

/* Reads a selection of narrow values row by row, and can stop anywhere. */
typedef struct {
    const tsr_tensor *whole;
    const tsr_dtype_info *info;
    tsr_axis along; /* The last axis. */
    uint64_t column;
    /* Rows are found by offsets in values if the tensor is packed, and in bytes if it is strided. */
    tsr_odometer row;
    uint32_t rank;
    uint64_t count[TSR_MAX_RANK];
    int64_t stride[TSR_MAX_RANK];
} bit_reader;

static void start_reading(bit_reader *reader, const tsr_selection *selection) {
    const tsr_tensor *whole = &selection->whole;
    *reader = (bit_reader){.whole = whole, .info = tsr_dtype_describe(whole->dtype), .along = {.count = 1, .step = 1}};
    if (whole->rank == 0)
        return;
    reader->rank = whole->rank - 1;
    reader->along = selection->axes[reader->rank];
    int64_t values = (int64_t)whole->shape[reader->rank];
    for (uint32_t i = reader->rank; i-- > 0; values *= (int64_t)whole->shape[i]) {
        int64_t pitch = whole->strides ? whole->strides[i] : values;
        reader->row.offset += (int64_t)selection->axes[i].first * pitch;
        reader->count[i] = selection->axes[i].count;
        reader->stride[i] = selection->axes[i].step * pitch;
    }
}

/* Packs the next `count` values into `out`. */
static void read_bits(bit_reader *reader, uint64_t count, uint8_t *out) {
    const tsr_tensor *whole = reader->whole;
    const unsigned unit_shift = (unsigned)__builtin_ctz(reader->info->unit_values);
    const unsigned width = 8 * reader->info->unit_bytes >> unit_shift;
    const int64_t unit_stride = whole->strides ? whole->strides[reader->rank] : reader->info->unit_bytes;
    const uint64_t step = (uint64_t)reader->along.step;
    unsigned pending = 0, pending_bits = 0;
    while (count > 0) {
        const uint8_t *row = (const uint8_t *)whole->data + (whole->strides ? reader->row.offset : 0);
        uint64_t index = (whole->strides ? 0 : reader->row.offset) + reader->along.first + reader->column * step;
        uint64_t take = tsr_min(count, reader->along.count - reader->column);
        for (uint64_t i = 0; i < take; i++, index += step) {
            unsigned bit = (unsigned)(index & ((1U << unit_shift) - 1)) * width;
            const uint8_t *byte = row + (int64_t)(index >> unit_shift) * unit_stride + bit / 8;
            unsigned window = bit % 8 + width > 8 ? byte[0] | (unsigned)byte[1] << 8 : byte[0];
            pending |= (window >> bit % 8 & ((1U << width) - 1)) << pending_bits;
            pending_bits += width;
            if (pending_bits >= 8) {
                *out++ = (uint8_t)pending;
                pending >>= 8;
                pending_bits -= 8;
            }
        }
        count -= take;
        reader->column += take;
        if (reader->column == reader->along.count) {
            reader->column = 0;
            tsr_odometer_next(&reader->row, reader->rank, reader->count, reader->stride);
        }
    }
    if (pending_bits > 0)
        *out = (uint8_t)pending;
}

void tsr_bits_gather(const tsr_selection *selection, void *out) {
    bit_reader reader;
    start_reading(&reader, selection);
    read_bits(&reader, tsr_selection_count(selection), out);
}

tsr_status tsr_bits_stream(const tsr_selection *selection, tsr_sink sink, tsr_error *err) {
    bit_reader reader;
    start_reading(&reader, selection);
    uint8_t buffer[16 * TSR_KIB];
    uint64_t capacity = sizeof buffer / reader.info->unit_bytes * reader.info->unit_values;
    for (uint64_t left = tsr_selection_count(selection), take = 0; left > 0; left -= take) {
        take = tsr_min(left, capacity);
        read_bits(&reader, take, buffer);
        TSR_TRY(sink.write(sink.context, buffer, tsr_packed_bytes(reader.info, take), err));
    }
    return TSR_OK;
}
