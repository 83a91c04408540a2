/* Statistics, histograms and the search for NaN: three ways to scan a slice as batches of doubles. */
#include <float.h>
#include <math.h>

#include "inspect/numbers.h"
#include "tensor/layout.h"
#include "tensor/tensor.h"
#include "tensor/view.h"
#include "tsrdb_inspect.h"

#define BATCH 1024              /* Values. They fit the first-level cache, and are whole units of any dtype. */
#define REPORT_EVERY (1U << 20) /* Values. */

/* ---- Scanning ---- */

/* A float is a NaN or an infinity exactly when its masked bits equal a pattern. */
typedef struct {
    uint32_t bits;
    uint64_t mask, pattern;
} non_finite_rule;

static const non_finite_rule non_finite_rules[] = {
    [TSR_DTYPE_F64] = {64, 0x7FF0000000000000, 0x7FF0000000000000},
    [TSR_DTYPE_C128] = {64, 0x7FF0000000000000, 0x7FF0000000000000},
    [TSR_DTYPE_F32] = {32, 0x7F800000, 0x7F800000},
    [TSR_DTYPE_C64] = {32, 0x7F800000, 0x7F800000},
    [TSR_DTYPE_F16] = {16, 0x7C00, 0x7C00},
    [TSR_DTYPE_C32] = {16, 0x7C00, 0x7C00},
    [TSR_DTYPE_BF16] = {16, 0x7F80, 0x7F80},
    [TSR_DTYPE_F8_E5M2] = {8, 0x7C, 0x7C},
    [TSR_DTYPE_F8_E4M3FN] = {8, 0x7F, 0x7F},
    [TSR_DTYPE_F8_E5M2FNUZ] = {8, 0xFF, 0x80},
    [TSR_DTYPE_F8_E4M3FNUZ] = {8, 0xFF, 0x80},
    [TSR_DTYPE_F8_E8M0] = {8, 0xFF, 0xFF},
};

/* NULL if the dtype is always finite, or is a ggml block. */
static const non_finite_rule *rule_of(tsr_dtype dtype) {
    bool known = (size_t)dtype < TSR_COUNT_OF(non_finite_rules) && non_finite_rules[dtype].bits != 0;
    return known ? &non_finite_rules[dtype] : NULL;
}

/* Tests a word of values at a time, in a loop that compilers vectorize. May say true of a ragged end. */
static bool may_be_non_finite(const non_finite_rule *rule, const uint8_t *bytes, size_t size) {
    uint64_t lowest = UINT64_MAX / (UINT64_MAX >> (64 - rule->bits)); /* The lowest bit of each lane. */
    uint64_t mask = rule->mask * lowest, pattern = rule->pattern * lowest, borrows = 0;
    for (size_t i = 0; i < size / sizeof(uint64_t); i++) {
        uint64_t word;
        memcpy(&word, bytes + i * sizeof word, sizeof word);
        word = (word & mask) ^ pattern;
        borrows |= (word - lowest) & ~word; /* Sets the top bit of a lane that is zero. */
    }
    return (borrows & lowest << (rule->bits - 1)) != 0 || size % sizeof(uint64_t) != 0;
}

typedef struct {
    tsr_view *view;
    const tsr_range *ranges;
    size_t range_count;
    bool raw;
    const non_finite_rule *skip_finite; /* Unless NULL, batches that pass this test need not be visited. */
    tsr_progress progress;
    uint64_t passes;

    /* Set by the scan. */
    const tsr_dtype_info *info;
    uint64_t total, done, passes_done;
    void (*visit)(void *context, const double *values, size_t count, uint64_t first_index);
    void *context;
} scan;

static tsr_status advance(scan *s, size_t count, tsr_error *err) {
    bool due = (s->done + count) / REPORT_EVERY != s->done / REPORT_EVERY;
    s->done += count;
    if (!due && s->done < s->total)
        return TSR_OK;
    uint64_t size = tsr_packed_bytes(s->info, s->total);
    return tsr_report(&s->progress, s->passes_done * size + tsr_packed_bytes(s->info, s->done), s->passes * size, err);
}

static tsr_status take_doubles(void *context, const void *data, size_t size, tsr_error *err) {
    scan *s = context;
    const double *values = data;
    for (size_t left = size / sizeof *values, count = 0; left > 0; left -= count, values += count) {
        count = tsr_min(left, BATCH);
        s->visit(s->context, values, count, s->done);
        TSR_TRY(advance(s, count, err));
    }
    return TSR_OK;
}

static double magnitude(double real, double imaginary) {
    if (isnan(real) || isnan(imaginary))
        return NAN;
    return isinf(real) || isinf(imaginary) ? INFINITY : fmin(hypot(real, imaginary), DBL_MAX);
}

static tsr_status take_stored(void *context, const void *data, size_t size, tsr_error *err) {
    scan *s = context;
    const uint8_t *bytes = data;
    double values[2 * BATCH];
    uint64_t left = tsr_min(tsr_ceil_div(size, s->info->unit_bytes) * s->info->unit_values, s->total - s->done);
    while (left > 0) {
        size_t count = tsr_min(left, BATCH), batch_size = tsr_packed_bytes(s->info, count);
        if (!s->skip_finite || may_be_non_finite(s->skip_finite, bytes, batch_size)) {
            TSR_TRY(tsr_widen(s->info, bytes, count, values, err));
            for (size_t i = 0; s->info->kind == TSR_KIND_COMPLEX && i < count; i++)
                values[i] = magnitude(values[2 * i], values[2 * i + 1]);
            s->visit(s->context, values, count, s->done);
        }
        TSR_TRY(advance(s, count, err));
        bytes += batch_size;
        left -= count;
    }
    return TSR_OK;
}

static tsr_status start_scan(scan *s, tsr_error *err) {
    tsr_selection selection;
    TSR_TRY(tsr_view_resolve(s->view, s->ranges, s->range_count, &selection, err));
    s->info = tsr_dtype_describe(selection.whole.dtype);
    s->total = tsr_selection_count(&selection);
    return TSR_OK;
}

static tsr_status run_pass(scan *s, void (*visit)(void *, const double *, size_t, uint64_t), void *context,
                           tsr_error *err) {
    if (s->info->kind != TSR_KIND_COMPLEX && !tsr_dtype_converts(s->info->dtype))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "tensor '%s': reading %s as numbers is unsupported", s->view->name,
                        s->info->name);
    s->visit = visit;
    s->context = context;
    s->done = 0;
    if (tsr_needs_scales(&s->view->tensor, s->raw))
        TSR_TRY(tsr_view_convert_stream(s->view, s->ranges, s->range_count, TSR_DTYPE_F64, (tsr_sink){take_doubles, s},
                                        err));
    else
        TSR_TRY(tsr_view_stream(s->view, s->ranges, s->range_count, (tsr_sink){take_stored, s}, err));
    s->passes_done++;
    return TSR_OK;
}

/* ---- Statistics ---- */

#define LANES 4 /* Independent sums, so that no addition waits for the one before. */

/* Long doubles, because the squares of doubles need their range. */
typedef struct {
    tsr_stats stats;
    uint64_t finite;
    long double mean, squares; /* The sum of squared distances from the mean. */
} summary;

/* Merges in the moments of some finite values, by Chan's formula. They are summed as distances from the first, scaled
 * by a power of two to about 1, so that the sums neither cancel, overflow nor underflow. */
static void add_moments(summary *sum, double *values, size_t count, double largest) {
    double scale = ldexp(1, -ilogb(fmin(fmax(largest, DBL_MIN), 1 / DBL_MIN))), origin = values[0] * scale;
    double distances[LANES] = {0}, squares[LANES] = {0};
    for (size_t i = count; i % LANES != 0; i++)
        values[i] = values[0];
    for (size_t i = 0; i < count; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            double distance = values[i + lane] * scale - origin;
            distances[lane] += distance;
            squares[lane] += distance * distance;
        }
    }
    long double total = 0, total_squares = 0;
    for (size_t lane = 0; lane < LANES; lane++) {
        total += distances[lane];
        total_squares += squares[lane];
    }
    long double shift = (origin + total / count) / scale - sum->mean;
    long double weight = (long double)count / (sum->finite + count);
    sum->squares += (total_squares - total * total / count) / scale / scale + shift * shift * weight * sum->finite;
    sum->mean += shift * weight;
    sum->finite += count;
}

static void summarize(void *context, const double *values, size_t count, uint64_t first_index) {
    (void)first_index;
    summary *sum = context;
    double finite[BATCH], min = INFINITY, max = -INFINITY;
    size_t kept = 0, zeros = 0, nans = 0;
    for (size_t i = 0; i < count; i++) {
        double value = values[i];
        if (isfinite(value)) {
            finite[kept++] = value;
            zeros += value == 0;
            min = value < min ? value : min;
            max = value > max ? value : max;
        } else {
            nans += isnan(value) != 0;
        }
    }
    sum->stats.zeros += zeros;
    sum->stats.nans += nans;
    sum->stats.infinities += count - kept - nans;
    if (kept > 0) {
        sum->stats.min = fmin(sum->stats.min, min);
        sum->stats.max = fmax(sum->stats.max, max);
        add_moments(sum, finite, kept, fmax(-min, max));
    }
}

typedef struct {
    uint64_t *counts;
    size_t bins;
    double scale, low, width; /* The last two are scaled. */
} histogram;

static void sort_into_bins(void *context, const double *values, size_t count, uint64_t first_index) {
    (void)first_index;
    const histogram h = *(const histogram *)context;
    double bins = (double)h.bins;
    for (size_t i = 0; i < count; i++) {
        /* Dividing last keeps integers on the right side of an edge. */
        double place = (values[i] * h.scale - h.low) * bins / h.width;
        if (isfinite(values[i]))
            h.counts[place >= bins ? h.bins - 1 : place > 0 ? (size_t)place : 0]++;
    }
}

static tsr_status fill_histogram(scan *s, const tsr_stats *stats, const tsr_stats_options *options, tsr_error *err) {
    memset(options->histogram, 0, options->bins * sizeof *options->histogram);
    double scale = fmax(-stats->min, stats->max) > 0x1p900 ? 0x1p-100 : 1; /* Leaves room for the product. */
    double width = stats->max > stats->min ? stats->max * scale - stats->min * scale : 1;
    return run_pass(s, sort_into_bins,
                    &(histogram){options->histogram, options->bins, scale, stats->min * scale, width}, err);
}

tsr_status tsr_view_stats(tsr_view *view, const tsr_range *ranges, size_t count, const tsr_stats_options *options,
                          tsr_stats *out, tsr_error *err) {
    if (!out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_view_stats needs an output");
    TSR_TRY(TSR_CHECK_SIZED(tsr_stats, out, err));
    tsr_stats_options settings;
    TSR_TRY(TSR_READ_SIZED(tsr_stats_options, &settings, options, err));
    bool binned = settings.histogram && settings.bins > 0;
    scan s = {.view = view,
              .ranges = ranges,
              .range_count = count,
              .raw = settings.raw,
              .progress = settings.progress,
              .passes = binned ? 2 : 1};
    TSR_TRY(start_scan(&s, err));

    summary sum = {.stats = {.count = s.total, .min = NAN, .max = NAN, .mean = NAN, .deviation = NAN}};
    TSR_TRY(run_pass(&s, summarize, &sum, err));
    if (sum.finite > 0) {
        sum.stats.mean = (double)sum.mean;
        sum.stats.deviation = (double)sqrtl(fmaxl(sum.squares, 0) / sum.finite);
    }
    if (binned)
        TSR_TRY(fill_histogram(&s, &sum.stats, &settings, err));
    tsr_write_sized(out, &sum.stats, sizeof sum.stats);
    return TSR_OK;
}

/* ---- NaN and infinities ---- */

static void count_non_finite(void *context, const double *values, size_t count, uint64_t first_index) {
    tsr_non_finite *found = context;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i]))
            continue;
        found->nans += isnan(values[i]) != 0;
        found->infinities += isinf(values[i]) != 0;
        found->first = tsr_min(found->first, first_index + i);
    }
}

tsr_status tsr_view_count_non_finite(tsr_view *view, const tsr_progress *progress, tsr_non_finite *out,
                                     tsr_error *err) {
    if (!out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_view_count_non_finite needs an output");
    *out = (tsr_non_finite){.first = UINT64_MAX};
    scan s = {.view = view, .raw = true, .progress = progress ? *progress : (tsr_progress){0}, .passes = 1};
    TSR_TRY(start_scan(&s, err));
    s.skip_finite = rule_of(s.info->dtype);
    if (!s.skip_finite && s.info->kind != TSR_KIND_BLOCK)
        return TSR_OK;
    return run_pass(&s, count_non_finite, out, err);
}
