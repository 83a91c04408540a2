#include "formats/import/pieces.h"

#include "formats/import/builder.h"
#include "formats/syntax/message.h"
#include "formats/syntax/sort.h"
#include "os/mapping.h"
#include "tensor/shape_text.h"

#define SLAB_SIZE (4 * TSR_MIB)
#define WORTH_RELEASING (16 * TSR_KIB)

/* Shapes and offsets here count units: single values, or pairs of 4-bit ones. */
typedef struct {
    const tsr_piece *pieces;
    size_t count, unit;
    uint32_t rank;
    uint64_t shape[];
} joined;

/* A box of the whole tensor whose values follow each other in row-major order. */
typedef struct {
    uint64_t offset[TSR_MAX_RANK], shape[TSR_MAX_RANK];
    uint64_t strides[TSR_MAX_RANK]; /* In bytes. */
    uint8_t *values;
} slab;

static bool same_box(uint32_t rank, const tsr_piece *a, const tsr_piece *b) {
    return !memcmp(a->offset, b->offset, rank * sizeof *a->offset) &&
           !memcmp(a->shape, b->shape, rank * sizeof *a->shape);
}

/* ---- Copying ---- */

/* Steps to the next index of the first `rank` axes. Returns false after the last. */
static bool advance(uint64_t *index, const uint64_t *shape, uint32_t rank) {
    while (rank-- > 0) {
        if (++index[rank] < shape[rank])
            return true;
        index[rank] = 0;
    }
    return false;
}

/* Keeps the pages of a file that have been read from piling up in this process. */
static void let_go(const tsr_piece *piece, const uint8_t *start, size_t size) {
    if (piece->mapped && size >= WORTH_RELEASING)
        tsr_advise(start, size, TSR_ADVISE_RELEASE);
}

/* Copies what the piece has of the slab, or with `compare` says whether the slab holds just that. */
static bool transfer(const joined *tensor, const tsr_piece *piece, const slab *to, bool compare) {
    uint64_t shape[TSR_MAX_RANK], index[TSR_MAX_RANK], extent = tensor->unit;
    const uint8_t *first = piece->data;
    uint8_t *target = to->values;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        uint64_t begin = tsr_max(piece->offset[axis], to->offset[axis]);
        uint64_t end = tsr_min(piece->offset[axis] + piece->shape[axis], to->offset[axis] + to->shape[axis]);
        if (begin >= end)
            return true;
        shape[axis] = end - begin;
        index[axis] = 0;
        first += (begin - piece->offset[axis]) * piece->strides[axis];
        target += (begin - to->offset[axis]) * to->strides[axis];
        extent += (shape[axis] - 1) * piece->strides[axis];
    }

    /* The last axes are one run of bytes, as far as both sides are packed. */
    uint32_t outer = tensor->rank;
    uint64_t run = tensor->unit;
    while (outer > 0 && (shape[outer - 1] == 1 || (piece->strides[outer - 1] == run && to->strides[outer - 1] == run)))
        run *= shape[--outer];
    do {
        uint64_t from = 0, at = 0;
        for (uint32_t axis = 0; axis < outer; axis++) {
            from += index[axis] * piece->strides[axis];
            at += index[axis] * to->strides[axis];
        }
        if (!compare)
            memcpy(target + at, first + from, run);
        else if (memcmp(target + at, first + from, run) != 0)
            return false;
    } while (advance(index, shape, outer));
    let_go(piece, first, extent);
    return true;
}

static tsr_status fill(const joined *tensor, const slab *to, tsr_error *err) {
    for (size_t i = 0; i < tensor->count; i++) {
        const tsr_piece *piece = &tensor->pieces[i];
        if (!transfer(tensor, piece, to, i > 0 && same_box(tensor->rank, piece - 1, piece)))
            return TSR_FAIL(err, TSR_ERR_FORMAT,
                            "%s and %s give the same part of it different values; are they of one checkpoint?",
                            piece[-1].path, piece->path);
    }
    return TSR_OK;
}

/* Slabs are single along the axes before `cut`, span some of that one, and all of the rest. */
static tsr_status pass_slabs(const joined *tensor, slab *next, uint32_t cut, tsr_sink sink, tsr_error *err) {
    uint64_t step = SLAB_SIZE / next->strides[cut];
    do {
        for (next->offset[cut] = 0; next->offset[cut] < tensor->shape[cut]; next->offset[cut] += step) {
            next->shape[cut] = tsr_min(step, tensor->shape[cut] - next->offset[cut]);
            TSR_TRY(fill(tensor, next, err));
            TSR_TRY(sink.write(sink.context, next->values, next->shape[cut] * next->strides[cut], err));
        }
    } while (advance(next->offset, tensor->shape, cut));
    return TSR_OK;
}

static tsr_status produce(void *context, tsr_sink sink, tsr_error *err) {
    const joined *tensor = context;
    slab next = {.strides = {tensor->unit}}; /* A scalar passes as one value on one axis. */
    uint32_t cut = 0;
    uint64_t size = tensor->unit;
    for (uint32_t axis = tensor->rank; axis-- > 0; size *= tensor->shape[axis]) {
        next.strides[axis] = size;
        next.shape[axis] = size <= SLAB_SIZE ? tensor->shape[axis] : 1;
        cut = size <= SLAB_SIZE ? axis : cut;
    }
    if (!(next.values = malloc(tsr_min(size, SLAB_SIZE))))
        return tsr_out_of_memory(err);
    tsr_status status = pass_slabs(tensor, &next, cut, sink, err);
    free(next.values);
    return status;
}

static tsr_status check(void *context, tsr_error *err) {
    const joined *tensor = context;
    for (const tsr_piece *piece = tensor->pieces; piece < tensor->pieces + tensor->count; piece++) {
        if (piece->check)
            TSR_TRY(tsr_in_context(piece->check(piece->context, err), err, "%s", piece->path));
        let_go(piece, piece->data, piece->extent);
    }
    return TSR_OK;
}

/* ---- Checking that the pieces tile the whole ---- */

static int compare_boxes(const void *left, const void *right, void *rank) {
    const tsr_piece *a = left, *b = right;
    int order = 0;
    for (uint32_t axis = 0; order == 0 && axis < *(const uint32_t *)rank; axis++)
        order = tsr_compare_numbers(a->offset[axis], b->offset[axis]);
    return order ? order : strcmp(a->path, b->path);
}

static bool overlap(uint32_t rank, const tsr_piece *a, const tsr_piece *b) {
    for (uint32_t axis = 0; axis < rank; axis++)
        if (a->offset[axis] >= b->offset[axis] + b->shape[axis] || b->offset[axis] >= a->offset[axis] + a->shape[axis])
            return false;
    return true;
}

static tsr_status check_fit(const joined *tensor, const tsr_piece *piece, tsr_error *err) {
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        if (piece->offset[axis] > tensor->shape[axis] || piece->shape[axis] > tensor->shape[axis] - piece->offset[axis])
            return TSR_FAIL(err, TSR_ERR_FORMAT, "its part %s at %s, in %s, lies outside its shape %s",
                            tsr_describe_shape(tensor->rank, piece->shape).text,
                            tsr_describe_shape(tensor->rank, piece->offset).text, piece->path,
                            tsr_describe_shape(tensor->rank, tensor->shape).text);
    return piece->adjust == tensor->pieces[0].adjust
               ? TSR_OK
               : TSR_FAIL(err, TSR_ERR_FORMAT, "%s and %s hold it in different byte orders or signs",
                          tensor->pieces[0].path, piece->path);
}

/* Counts the units that the sorted pieces cover. */
static tsr_status measure_cover(const joined *tensor, uint64_t *covered, tsr_error *err) {
    const tsr_piece *first = tensor->pieces, *end = first + tensor->count;
    uint32_t sorted = 0; /* The first axis on which offsets differ, so that they ascend. */
    while (first < end && sorted < tensor->rank && first->offset[sorted] == end[-1].offset[sorted])
        sorted++;
    for (const tsr_piece *piece = first; piece < end; piece++) {
        if (piece > first && same_box(tensor->rank, piece - 1, piece))
            continue;
        for (const tsr_piece *later = piece + 1; later < end; later++) {
            if (sorted < tensor->rank && later->offset[sorted] >= piece->offset[sorted] + piece->shape[sorted])
                break;
            if (overlap(tensor->rank, piece, later) && !same_box(tensor->rank, piece, later))
                return TSR_FAIL(err, TSR_ERR_FORMAT, "its parts in %s and %s overlap; are they of one checkpoint?",
                                piece->path, later->path);
        }
        uint64_t units = 1;
        for (uint32_t axis = 0; axis < tensor->rank; axis++)
            units *= piece->shape[axis];
        *covered += units;
    }
    return TSR_OK;
}

tsr_status tsr_pieces_join(tsr_source *source, tsr_piece *pieces, size_t count, tsr_entry *whole, tsr_error *err) {
    const tsr_dtype_info *type = tsr_dtype_describe(whole->dtype);
    TSR_TRY(tsr_payload_size(whole->dtype, whole->rank, whole->shape, &whole->size, err));
    joined *tensor = tsr_source_alloc(source, sizeof *tensor + tsr_max(whole->rank, 1) * sizeof *tensor->shape);
    if (!tensor)
        return tsr_out_of_memory(err);
    *tensor = (joined){.pieces = pieces, .count = count, .unit = type->unit_bytes, .rank = whole->rank};
    tensor->shape[0] = 1;
    for (uint32_t axis = 0; axis < whole->rank; axis++)
        tensor->shape[axis] = whole->shape[axis] / (axis + 1 == whole->rank ? type->unit_values : 1);

    for (size_t i = 0; i < count; i++)
        TSR_TRY(check_fit(tensor, &pieces[i], err));
    if (count > 1)
        qsort_r(pieces, count, sizeof *pieces, compare_boxes, &tensor->rank);
    uint64_t covered = 0;
    TSR_TRY(measure_cover(tensor, &covered, err));
    if (covered * tensor->unit != whole->size)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "only %" PRIu64 " of its %" PRIu64 " values are here",
                        covered * type->unit_values, whole->size / tensor->unit * type->unit_values);
    whole->data = "";
    whole->pieces = pieces;
    whole->piece_count = count;
    whole->produce = produce;
    whole->check = check;
    whole->context = tensor;
    whole->adjust = count > 0 ? pieces[0].adjust : 0;
    return TSR_OK;
}
