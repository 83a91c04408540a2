#include "remote/codec/block.h"

#include "remote/codec/kernels_choice.h"
#include "remote/codec/sparse.h"

/* Stored: never change or reuse one. */
typedef enum { BYTES = 0, PLANES = 1, UNCHANGED = 2, SPARSE = 3, XOR_PLANES = 4 } coding;

/* A sparse delta of at most half the values takes 1.5 bytes for each byte, at worst, and a little more. */
enum { CANDIDATE_ROOM = 2 * TSR_CODED_BLOCK };

struct tsr_block_coder {
    tsr_plane_coder planes;
    tsr_sparse_coder sparse;
    uint64_t changed[TSR_CODED_BLOCK / TSR_MARKS_A_WORD], small[TSR_CODED_BLOCK / TSR_MARKS_A_WORD];
    uint8_t plane_room[TSR_CODED_BLOCK], moves[TSR_CODED_BLOCK], steps[TSR_CODED_BLOCK], leaps[TSR_CODED_BLOCK];
    uint8_t as_values[CANDIDATE_ROOM], as_bytes[CANDIDATE_ROOM];
};

tsr_status tsr_block_coder_new(tsr_block_coder **out, tsr_error *err) {
    const tsr_codec_kernels *kernels = tsr_best_codec_kernels();
    tsr_block_coder *coder = malloc(sizeof *coder);
    tsr_run_coder *runs = coder ? tsr_run_coder_new(kernels) : NULL;
    *out = NULL;
    if (!runs) {
        free(coder);
        return tsr_out_of_memory(err);
    }
    coder->planes = (tsr_plane_coder){kernels, runs, coder->plane_room};
    coder->sparse = (tsr_sparse_coder){&coder->planes, coder->small, coder->steps, coder->moves, coder->leaps};
    *out = coder;
    return TSR_OK;
}

void tsr_block_coder_free(tsr_block_coder *coder) {
    if (coder)
        tsr_run_coder_free(coder->planes.runs);
    free(coder);
}

static bool is_width(uint64_t width) {
    return width == 1 || width == 2 || width == 4 || width == 8;
}

/* What is not made of whole numbers, or is shorter than one, is taken as bytes. */
static tsr_value_layout layout_of(tsr_dtype dtype, size_t size) {
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    size_t width = info && info->unit_values == 1 ? info->unit_bytes / (info->kind == TSR_KIND_COMPLEX ? 2 : 1) : 1;
    if (!is_width(width) || width > size)
        width = 1;
    return (tsr_value_layout){size / width, width};
}

/* Codes a block as numbers, and then any bytes after the last of them. Returns the coding. */
static coding put_values(tsr_block_coder *coder, tsr_value_layout layout, tsr_bytes block, const uint8_t *base,
                         tsr_encoder *out) {
    const tsr_plane_coder *planes = &coder->planes;
    size_t whole = layout.count * layout.width;
    coding chosen = PLANES;
    if (base) {
        size_t changed = planes->kernels->mark_changes(block.data, base, layout.count, layout.width, coder->changed);
        if (changed == 0 && memcmp(block.data + whole, base + whole, block.size - whole) == 0) {
            tsr_put_number(out, UNCHANGED);
            return UNCHANGED;
        }
        if (changed > 0 && changed <= layout.count / 2)
            chosen = SPARSE;
        else if (tsr_planes_entropy(planes, layout, block.data, base) <
                 tsr_planes_entropy(planes, layout, block.data, NULL))
            chosen = XOR_PLANES;
    }
    tsr_put_number(out, chosen);
    tsr_put_number(out, layout.width);
    if (chosen == SPARSE)
        tsr_put_sparse(&coder->sparse, layout, block.data, base, coder->changed, out);
    else
        tsr_put_planes(planes, layout, block.data, chosen == XOR_PLANES ? base : NULL, out);
    tsr_put_raw(out, block.data + whole, block.size - whole);
    return chosen;
}

tsr_status tsr_block_encode(tsr_block_coder *coder, tsr_dtype dtype, tsr_bytes block, const uint8_t *base,
                            tsr_encoder *out, tsr_error *err) {
    if (block.size == 0 || block.size > TSR_CODED_BLOCK)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "cannot code a block of %zu bytes", block.size);
    tsr_encoder as_values = tsr_encoder_into(coder->as_values, sizeof coder->as_values);
    tsr_encoder as_bytes = tsr_encoder_into(coder->as_bytes, sizeof coder->as_bytes);
    coding chosen = put_values(coder, layout_of(dtype, block.size), block, base, &as_values);
    tsr_bytes best = tsr_encoded(&as_values);

    /* A small delta leaves too little to gain for another pass over the block. */
    bool settled = chosen != PLANES && best.size <= block.size / 8;
    if (!settled && tsr_is_repetitive(coder->planes.runs, block)) {
        tsr_put_number(&as_bytes, BYTES);
        tsr_put_repetitive_run(coder->planes.runs, block, &as_bytes);
        best = as_bytes.size <= best.size ? tsr_encoded(&as_bytes) : best;
    }
    if (as_values.failed || as_bytes.failed)
        return tsr_out_of_memory(err);

    if (best.size <= block.size) {
        tsr_put_raw(out, best.data, best.size);
    } else {
        tsr_put_number(out, BYTES);
        tsr_put_raw_run(block, out);
    }
    return tsr_encoder_status(out, err);
}

static void take_bytes(tsr_block_coder *coder, tsr_decoder *in, uint8_t *block, size_t size) {
    const uint8_t *bytes = tsr_take_run(coder->planes.runs, in, size, block);
    if (!in->failed && bytes != block)
        memcpy(block, bytes, size);
}

static void take_values(tsr_block_coder *coder, tsr_decoder *in, coding given, uint8_t *block, size_t size) {
    uint64_t width = tsr_take_at_most(in, size);
    if (!tsr_require(in, is_width(width)))
        return;
    tsr_value_layout layout = {size / width, width};
    if (given == SPARSE)
        tsr_take_sparse(&coder->sparse, in, layout, block);
    else
        tsr_take_planes(&coder->planes, in, layout, given == XOR_PLANES, block);
    tsr_bytes tail = tsr_take_raw(in, size % width);
    memcpy(block + size - tail.size, tail.data, tail.size);
}

tsr_status tsr_block_decode(tsr_block_coder *coder, tsr_decoder *in, bool onto_base, uint8_t *block, size_t size,
                            tsr_error *err) {
    if (size == 0 || size > TSR_CODED_BLOCK)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "cannot decode a block of %zu bytes", size);
    uint64_t given = tsr_take_number(in);
    if (given > XOR_PLANES)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "a block has coding %" PRIu64 ", which tsrdb " TSR_VERSION " lacks",
                        given);
    if (given >= UNCHANGED && !onto_base)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "a block is a delta, but has no base");
    if (given == BYTES)
        take_bytes(coder, in, block, size);
    else if (given != UNCHANGED)
        take_values(coder, in, (coding)given, block, size);
    if (in->failed)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "a coded block of %zu bytes is malformed or cut short", size);
    return TSR_OK;
}
