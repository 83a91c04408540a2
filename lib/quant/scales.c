/* The first pass of quantization: from each block's extremes to its scale and zero point. */
#include <float.h>
#include <stdio.h>

#include "os/parallel.h"
#include "quant/kernels_choice.h"
#include "quant/quantizer.h"
#include "tensor/tensor.h"

enum { MAX_SHARES = 64 };

/* The extremes of each block, as bits. They start at zero. */
typedef struct {
    void *high;   /* As the range kernels keep it. In f64, the largest magnitude. */
    tsr_u32 *low; /* Unused in f64. */
} extremes;

/* Threads take shares of the input such that no two write to one entry. */
typedef struct {
    const tsr_quantizer *quantizer;
    extremes found;
    size_t shares;
    uint32_t axis; /* The one that is shared out, if there are several blocks. */
} search;

static void raise_peaks(const tsr_f64 *values, size_t count, bool each, tsr_u64 *peaks) {
    const tsr_u64 *bits = (const tsr_u64 *)values;
    uint64_t peak = peaks[0];
    for (size_t i = 0; each && i < count; i++)
        peaks[i] = tsr_max(peaks[i], bits[i] & INT64_MAX);
    for (size_t i = 0; !each && i < count; i++)
        peak = tsr_max(peak, bits[i] & INT64_MAX);
    if (!each)
        peaks[0] = peak;
}

/* Takes in values [begin, end) of a walk, whose first block has the entry `offset`. */
static void scan(const search *job, const tsr_walk *walk, uint64_t begin, uint64_t end, size_t offset) {
    const tsr_kernels *kernels = tsr_best_kernels();
    const bool wide = tsr_quantizer_is_wide(job->quantizer);
    tsr_f64 buffer[TSR_CHUNK];
    while (begin < end) {
        const tsr_run run = tsr_walk_run(walk, begin, end);
        const void *values = wide ? (const void *)tsr_span_f64(&run.values, false, buffer)
                                  : (const void *)tsr_quantizer_read(&run.values, (tsr_f32 *)buffer);
        for (size_t done = 0, length = 0, entry = offset + run.scale; done < run.values.count;
             done += length, entry++) {
            length = tsr_segment_length(&run, done);
            if (wide)
                raise_peaks((const tsr_f64 *)values + done, length, run.each, (tsr_u64 *)job->found.high + entry);
            else
                (run.each ? kernels->range_each : kernels->range)(
                    (const tsr_f32 *)values + done, length, (tsr_i32 *)job->found.high + entry, job->found.low + entry);
        }
        begin += run.values.count;
    }
}

/* Where share `index` of `total` items begins. */
static uint64_t share_begin(const search *job, uint64_t total, size_t index) {
    return total / job->shares * index + tsr_min(index, total % job->shares);
}

/* With one block, each share has an entry of its own, on a cache line of its own. */
enum { ENTRY_SPACING = 16 };

static void scan_share_of_values(void *context, size_t index) {
    const search *job = context;
    const tsr_walk *walk = &job->quantizer->walk;
    scan(job, walk, share_begin(job, walk->count, index), share_begin(job, walk->count, index + 1),
         index * ENTRY_SPACING);
}

static void search_one_block(search *job) {
    uint64_t highs[MAX_SHARES * ENTRY_SPACING];
    tsr_u32 lows[MAX_SHARES * ENTRY_SPACING];
    const size_t entries = job->shares * ENTRY_SPACING;
    const extremes result = job->found;
    job->found = (extremes){memset(highs, 0, entries * sizeof highs[0]), memset(lows, 0, entries * sizeof lows[0])};
    tsr_parallel_for(job->shares, scan_share_of_values, job);

    /* The shares' extremes are values too, and theirs are the block's. */
    if (tsr_quantizer_is_wide(job->quantizer)) {
        raise_peaks(job->found.high, entries, false, result.high);
    } else {
        tsr_best_kernels()->range(job->found.high, entries, result.high, result.low);
        tsr_best_kernels()->range((const tsr_f32 *)lows, entries, result.high, result.low);
    }
    job->found = result;
}

static uint64_t blocks_along(const tsr_quantizer *quantizer, uint32_t axis) {
    return quantizer->block[axis] ? tsr_ceil_div(quantizer->input->shape[axis], quantizer->block[axis]) : 1;
}

static void scan_share_of_blocks(void *context, size_t index) {
    const search *job = context;
    const tsr_tensor *input = job->quantizer->input;
    const uint64_t blocks = blocks_along(job->quantizer, job->axis), block = job->quantizer->block[job->axis];
    tsr_axis part[TSR_MAX_RANK];
    for (uint32_t i = 0; i < input->rank; i++)
        part[i] = (tsr_axis){.count = input->shape[i], .step = 1};
    uint64_t first = share_begin(job, blocks, index) * block, end = share_begin(job, blocks, index + 1) * block;
    part[job->axis] = (tsr_axis){.first = first, .count = tsr_min(end, input->shape[job->axis]) - first, .step = 1};

    tsr_walk walk;
    tsr_walk_init(&walk, input, part, job->quantizer->block);
    scan(job, &walk, 0, walk.count, 0);
}

static void search_blocks(search *job) {
    /* Outer axes give longer runs, so an inner one is cut only if it gives more shares. */
    uint64_t most = 0;
    for (uint32_t axis = 0; axis < job->quantizer->input->rank; axis++) {
        uint64_t shares = tsr_min(blocks_along(job->quantizer, axis), job->shares);
        if (job->quantizer->block[axis] && shares > most) {
            most = shares;
            job->axis = axis;
        }
    }
    job->shares = most;
    tsr_parallel_for(job->shares, scan_share_of_blocks, job);
}

static tsr_status fail_at_value(const tsr_tensor *input, uint64_t index, double value, tsr_error *err) {
    char place[TSR_MAX_RANK * 22 + 8] = "";
    uint64_t inside = tsr_value_count(input->rank, input->shape);
    for (size_t axis = 0, used = 0; input->rank > 1 && axis < input->rank; axis++) {
        inside /= input->shape[axis];
        used += (size_t)snprintf(place + used, sizeof place - used, "%s%" PRIu64 "%s", axis == 0 ? ", at [" : ", ",
                                 index / inside % input->shape[axis], axis + 1 == input->rank ? "]," : "");
    }
    return TSR_FAIL(err, TSR_ERR_NOT_FINITE, "the value at index %" PRIu64 "%s is %s", index, place,
                    isnan(value) ? "NaN"
                    : value > 0  ? "infinity"
                                 : "-infinity");
}

tsr_status tsr_quantizer_fail_for_scale(const tsr_quantizer *quantizer, double scale, tsr_error *err) {
    tsr_f64 buffer[TSR_CHUNK];
    for (uint64_t begin = 0; begin < quantizer->walk.count;) {
        const tsr_run run = tsr_walk_run(&quantizer->walk, begin, quantizer->walk.count);
        const tsr_f64 *values = tsr_span_f64(&run.values, false, buffer);
        for (size_t i = 0; i < run.values.count; i++, begin++)
            if (!isfinite(values[i]))
                return fail_at_value(quantizer->input, begin, values[i], err);
    }
    return TSR_FAIL(err, TSR_ERR_SCALE, "the values are so %s that their %s scale would be %g",
                    scale == 0 ? "small" : "far apart", tsr_dtype_name(quantizer->quant.scale_dtype), scale);
}

/* A scale that underflows is refused for a whole tensor, as the formulas' sources do. One block among many, such as a
 * channel that weight decay has all but emptied, gets the smallest scale instead, which loses nothing. */
static double unless_underflowed(const tsr_quantizer *quantizer, double scale, double smallest) {
    return scale == 0 && quantizer->quant.count > 1 ? smallest : scale;
}

static double settle_f64(tsr_quantizer *quantizer, uint64_t entry) {
    tsr_f64 *scale = (tsr_f64 *)quantizer->scales + entry; /* Until now, the largest magnitude. */
    return *scale = *scale == 0 ? 1 : unless_underflowed(quantizer, *scale / quantizer->limit, DBL_TRUE_MIN);
}

static double settle_f32(tsr_quantizer *quantizer, uint64_t entry, uint32_t low_bits) {
    tsr_f32 *out = (tsr_f32 *)quantizer->scales + entry;
    const float high = *out, low = low_bits & TSR_F32_SIGN ? tsr_f32_of_bits(low_bits) : 0;
    const float limit = (float)quantizer->limit;
    const bool affine = quantizer->quant.scheme == TSR_SCHEME_AFFINE;
    const float extent = affine || isnan(high - low) ? high - low : high > -low ? high : -low;
    const float step = extent / (affine ? 2 * limit + 1 : limit);
    const float scale = *out = extent == 0 ? 1 : (float)unless_underflowed(quantizer, step, FLT_TRUE_MIN);
    if (affine && isfinite(scale) && scale > 0) {
        /* burn truncates, which clips up to a whole step from one end. Sixteen levels cannot spare that. */
        float exact = -(low / scale + (limit + 1)), zero = quantizer->limit == INT8_MAX ? exact : roundf(exact);
        ((int8_t *)((float *)quantizer->scales + quantizer->quant.count))[entry] =
            (int8_t)(zero < limit ? zero : limit);
    }
    return scale;
}

tsr_status tsr_quantizer_find_scales(tsr_quantizer *quantizer, tsr_error *err) {
    const uint64_t count = quantizer->quant.count, stretches = tsr_ceil_div(quantizer->walk.count, TSR_STRETCH);
    const bool wide = tsr_quantizer_is_wide(quantizer);
    search job = {
        .quantizer = quantizer,
        .found = {.high = quantizer->scales, .low = calloc(wide ? 1 : count, sizeof(uint32_t))},
        .shares = stretches > 1 ? tsr_min(tsr_min(stretches, tsr_thread_limit()), MAX_SHARES) : 1,
    };
    if (!job.found.low)
        return tsr_out_of_memory(err);
    if (count == 1)
        search_one_block(&job);
    else
        search_blocks(&job);

    tsr_status status = TSR_OK;
    for (uint64_t entry = 0; status == TSR_OK && entry < count; entry++) {
        double scale = wide ? settle_f64(quantizer, entry) : settle_f32(quantizer, entry, job.found.low[entry]);
        if (!isfinite(scale) || scale <= 0)
            status = tsr_quantizer_blame(quantizer, tsr_quantizer_fail_for_scale(quantizer, scale, err), err);
    }
    free(job.found.low);
    return status;
}
