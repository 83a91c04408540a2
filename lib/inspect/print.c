/* Prints a slice as nested rows. One pass reads the items to measure the columns, and a second writes them. */
#include <math.h>
#include <stdio.h>

#include "inspect/numbers.h"
#include "tensor/layout.h"
#include "tensor/view.h"
#include "tsrdb_inspect.h"

#define BATCH 256 /* Items read at once. */
#define MAX_PRECISION 17

#define AS_UNIT(symbol, tag, name, kind, values, bytes) uint8_t symbol[bytes];
typedef union {
    TSR_DTYPES(AS_UNIT)
} any_unit;

typedef enum { STYLE_BOOL, STYLE_SIGNED, STYLE_UNSIGNED, STYLE_HEX, STYLE_REAL, STYLE_COMPLEX, STYLE_BLOCK } item_style;

typedef struct {
    char text[2 * sizeof(any_unit)];
    size_t size;
    size_t anchor; /* Items line up on the character here: the decimal point, or else the end. */
} item;

typedef struct {
    tsr_view *root;
    const tsr_dtype_info *info;
    tsr_print_options options;
    item_style style;
    bool scaled, elided;

    /* The slice, and where the walk is. Ranges and axes are the root's; the shape is of the items printed. */
    tsr_selection selection;
    uint32_t rank;
    uint32_t axis_of[TSR_MAX_RANK];
    uint64_t shape[TSR_MAX_RANK];
    uint64_t position[TSR_MAX_RANK];
    uint8_t stored[BATCH * 2 * sizeof(double)];
    double numbers[BATCH * 2];

    /* The output. */
    bool measuring;
    size_t before, after; /* The most characters on each side of an anchor. */
    size_t column, owed_spaces;
    tsr_sink sink;
    size_t buffered;
    char buffer[8 * TSR_KIB];
    tsr_error *err;
} printer;

/* ---- Reading ---- */

static item_style style_of(const printer *p) {
    if (p->info->kind == TSR_KIND_BLOCK && (p->options.raw || !p->scaled))
        return STYLE_BLOCK;
    if (p->scaled)
        return STYLE_REAL;
    switch (p->info->kind) {
    case TSR_KIND_BOOL:
        return STYLE_BOOL;
    case TSR_KIND_SIGNED:
    case TSR_KIND_QSIGNED:
        return STYLE_SIGNED;
    case TSR_KIND_UNSIGNED:
    case TSR_KIND_QUNSIGNED:
        return STYLE_UNSIGNED;
    case TSR_KIND_COMPLEX:
        return STYLE_COMPLEX;
    default:
        return tsr_dtype_converts(p->info->dtype) ? STYLE_REAL : STYLE_HEX;
    }
}

/* Changes an axis so that it takes one value from each block that it touched. */
static void visit_blocks_once(tsr_axis *axis, uint64_t block) {
    if (axis->count == 0 || tsr_magnitude(axis->step) >= block)
        return;
    uint64_t first = axis->first / block, last = (axis->first + (axis->count - 1) * (uint64_t)axis->step) / block;
    axis->count = tsr_max(first, last) - tsr_min(first, last) + 1;
    axis->step = axis->step > 0 ? (int64_t)block : -(int64_t)block;
}

/* Reads `count` items of the current row, from the current position. */
static tsr_status read_items(printer *p, uint64_t count) {
    uint32_t root_rank = p->selection.whole.rank;
    tsr_range ranges[TSR_MAX_RANK];
    for (uint32_t i = 0; i < root_rank; i++)
        ranges[i] = (tsr_range){.start = (int64_t)p->selection.axes[i].first};
    for (uint32_t i = 0; i < p->rank; i++)
        ranges[p->axis_of[i]].start += (int64_t)p->position[i] * p->selection.axes[p->axis_of[i]].step;

    if (p->style == STYLE_BLOCK && root_rank > 0) {
        tsr_range *block = &ranges[root_rank - 1];
        int64_t start = block->start - block->start % p->info->unit_values;
        *block = (tsr_range){start, start + p->info->unit_values, 1};
    } else if (count > 1) {
        tsr_range *row = &ranges[p->axis_of[p->rank - 1]];
        row->step = p->selection.axes[p->axis_of[p->rank - 1]].step;
        row->stop = row->start + (int64_t)(count - 1) * row->step + (row->step > 0 ? 1 : -1);
        row->stop = row->stop < 0 ? TSR_OPEN : row->stop;
    }

    if (p->scaled && p->style == STYLE_REAL)
        return tsr_view_convert(p->root, ranges, root_rank, TSR_DTYPE_F64, p->numbers, sizeof p->numbers, p->err);
    TSR_TRY(tsr_view_copy(p->root, ranges, root_rank, p->stored, sizeof p->stored, p->err));
    if (p->style == STYLE_REAL || p->style == STYLE_COMPLEX)
        return tsr_widen(p->info, p->stored, count, p->numbers, p->err);
    return TSR_OK;
}

/* ---- Formatting ---- */

static void append(item *out, const char *text) {
    for (; *text; text++)
        out->text[out->size++] = *text;
}

static void append_real(item *out, double value, uint32_t precision) {
    if (!isfinite(value)) {
        append(out, isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }
    char text[64];
    snprintf(text, sizeof text, "%.*g", (int)precision, value);
    /* The application's locale may have another decimal point. */
    char *point = text + strspn(text, "-0123456789");
    if (*point != '\0' && *point != 'e') {
        const char *rest = point + strcspn(point, "0123456789");
        *point = '.';
        memmove(point + 1, rest, strlen(rest) + 1);
    }
    append(out, text);
}

static void append_integer(item *out, const printer *p, size_t index) {
    unsigned width = 8 * p->info->unit_bytes / p->info->unit_values;
    uint64_t bits = 0, mask = UINT64_MAX >> (64 - width);
    memcpy(&bits, p->stored + index * width / 8, tsr_ceil_div(index * width % 8 + width, 8));
    bits = bits >> (index * width % 8) & mask;
    char text[sizeof "-18446744073709551615"];
    if (p->style == STYLE_HEX)
        snprintf(text, sizeof text, "0x%0*" PRIx64, width <= 8 ? 2 : 4, bits);
    else if (p->style == STYLE_SIGNED && bits > mask / 2)
        snprintf(text, sizeof text, "-%" PRIu64, mask - bits + 1);
    else
        snprintf(text, sizeof text, "%" PRIu64, bits);
    append(out, text);
}

/* Formats item `index` of those last read. */
static void format_item(item *out, const printer *p, size_t index) {
    out->size = 0;
    switch (p->style) {
    case STYLE_BOOL:
        append(out, !p->stored[index] ? "False" : p->rank > 0 ? " True" : "True");
        break;
    case STYLE_REAL:
        append_real(out, p->numbers[index], p->options.precision);
        out->text[out->size] = '\0';
        out->anchor = strcspn(out->text, ".e");
        return;
    case STYLE_COMPLEX: {
        double imaginary = p->numbers[2 * index + 1];
        append_real(out, p->numbers[2 * index], p->options.precision);
        append(out, signbit(imaginary) && !isnan(imaginary) ? "-" : "+");
        append_real(out, fabs(imaginary), p->options.precision);
        append(out, "j");
        break;
    }
    case STYLE_BLOCK:
        for (size_t i = 0; i < 2 * p->info->unit_bytes; i++)
            out->text[out->size++] = "0123456789abcdef"[p->stored[i / 2] >> (i % 2 ? 0 : 4) & 0xF];
        break;
    default:
        append_integer(out, p, index);
    }
    out->anchor = out->size;
}

/* ---- Writing ---- */

static tsr_status flush(printer *p) {
    size_t size = p->buffered;
    p->buffered = 0;
    return p->sink.write(p->sink.context, p->buffer, size, p->err);
}

static tsr_status put_char(printer *p, char c) {
    if (p->buffered == sizeof p->buffer)
        TSR_TRY(flush(p));
    p->buffer[p->buffered++] = c;
    return TSR_OK;
}

/* Spaces are written only once something follows them, so that no line ends with any. */
static void put_spaces(printer *p, size_t count) {
    p->owed_spaces += count;
    p->column += count;
}

static tsr_status put_text(printer *p, const char *text, size_t size) {
    if (p->measuring)
        return TSR_OK;
    for (; p->owed_spaces > 0; p->owed_spaces--)
        TSR_TRY(put_char(p, ' '));
    for (size_t i = 0; i < size; i++)
        TSR_TRY(put_char(p, text[i]));
    p->column += size;
    return TSR_OK;
}

static tsr_status break_line(printer *p, size_t newlines, size_t indent) {
    for (size_t i = 0; i < newlines && !p->measuring; i++)
        TSR_TRY(put_char(p, '\n'));
    p->column = p->owed_spaces = indent;
    return TSR_OK;
}

/* Goes on to the next word of a row, leaving room on the line for every closing bracket. */
static tsr_status separate(printer *p, size_t word_size) {
    if (p->column + 1 + word_size + p->rank > p->options.line_width)
        return break_line(p, 1, p->rank);
    put_spaces(p, 1);
    return TSR_OK;
}

static tsr_status put_item(printer *p, size_t index, bool starts_row) {
    item word;
    format_item(&word, p, index);
    if (p->measuring) {
        p->before = tsr_max(p->before, word.anchor);
        p->after = tsr_max(p->after, word.size - word.anchor);
        return TSR_OK;
    }
    if (!starts_row)
        TSR_TRY(separate(p, p->before + p->after));
    /* Wrapped memory may have changed since it was measured. */
    put_spaces(p, p->before - tsr_min(p->before, word.anchor));
    TSR_TRY(put_text(p, word.text, word.size));
    put_spaces(p, p->after - tsr_min(p->after, word.size - word.anchor));
    return TSR_OK;
}

/* ---- Walking ---- */

static tsr_status put_axis(printer *p, uint32_t axis);

/* Writes indices [begin, end) of an axis. */
static tsr_status put_part(printer *p, uint32_t axis, uint64_t begin, uint64_t end) {
    size_t inner_axes = p->rank - 1 - axis;
    for (uint64_t at = begin, count = 1; at < end; at += count) {
        p->position[axis] = at;
        if (inner_axes > 0) {
            if (at > 0)
                TSR_TRY(break_line(p, inner_axes, axis + 1));
            TSR_TRY(put_axis(p, axis + 1));
        } else {
            count = p->style == STYLE_BLOCK ? 1 : tsr_min(BATCH, end - at);
            TSR_TRY(read_items(p, count));
            for (size_t i = 0; i < count; i++)
                TSR_TRY(put_item(p, i, at + i == 0));
        }
    }
    return TSR_OK;
}

static tsr_status put_axis(printer *p, uint32_t axis) {
    uint64_t length = p->shape[axis], edge = p->options.edge_items;
    size_t inner_axes = p->rank - 1 - axis;
    TSR_TRY(put_text(p, "[", 1));
    if (p->elided && length > 2 * edge) {
        TSR_TRY(put_part(p, axis, 0, edge));
        TSR_TRY(inner_axes > 0 ? break_line(p, inner_axes, axis + 1) : separate(p, 3));
        TSR_TRY(put_text(p, "...", 3));
        TSR_TRY(put_part(p, axis, length - edge, length));
    } else {
        TSR_TRY(put_part(p, axis, 0, length));
    }
    return put_text(p, "]", 1);
}

static tsr_status put_slice(printer *p, bool measuring) {
    p->measuring = measuring;
    p->column = p->owed_spaces = 0;
    if (tsr_selection_count(&p->selection) == 0)
        return put_text(p, "[]", 2);
    if (p->rank > 0)
        return put_axis(p, 0);
    TSR_TRY(read_items(p, 1));
    return put_item(p, 0, true);
}

static tsr_status read_options(tsr_print_options *options, const tsr_print_options *given, tsr_error *err) {
    TSR_TRY(TSR_READ_SIZED(tsr_print_options, options, given, err));
    if (options->precision > MAX_PRECISION)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the precision is %" PRIu32 ", expected at most %d digits",
                        options->precision, MAX_PRECISION);
    options->threshold = options->threshold ? options->threshold : 1000;
    options->edge_items = options->edge_items ? options->edge_items : 3;
    options->line_width = options->line_width ? options->line_width : 75;
    options->precision = options->precision ? options->precision : 6;
    return TSR_OK;
}

tsr_status tsr_view_print(tsr_view *view, const tsr_range *ranges, size_t count, const tsr_print_options *options,
                          tsr_sink sink, tsr_error *err) {
    if (!sink.write)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_view_print needs a sink");
    printer p = {.sink = sink, .err = err};
    TSR_TRY(read_options(&p.options, options, err));
    TSR_TRY(tsr_view_resolve(view, ranges, count, &p.selection, err));
    p.root = view->root ? view->root : view;
    p.info = tsr_dtype_describe(view->tensor.dtype);
    p.scaled = tsr_needs_scales(&view->tensor, p.options.raw);
    p.style = style_of(&p);
    p.elided = tsr_selection_count(&p.selection) > p.options.threshold;
    if (p.style == STYLE_BLOCK)
        visit_blocks_once(&p.selection.axes[p.selection.whole.rank - 1], p.info->unit_values);
    tsr_selection_shape(&p.selection, p.shape);
    for (uint32_t i = 0; i < p.selection.whole.rank; i++)
        if (!p.selection.axes[i].dropped)
            p.axis_of[p.rank++] = i;

    TSR_TRY(put_slice(&p, true));
    TSR_TRY(put_slice(&p, false));
    return flush(&p);
}
