/* Which collections a prune keeps, in a store or at a remote: the newest, the best and the pinned. */
#ifndef TSR_BASE_KEEPING_H
#define TSR_BASE_KEEPING_H

#include <math.h>

#include "base/table.h"

/* Marks a collection that a repair left incomplete: how many tensors it lacks. */
#define TSR_LOST_KEY "tsrdb.lost"

/* What a collection's metadata says. */
typedef struct {
    double cost; /* The metric, negated if higher is better. NaN if it cannot be among the best. */
    bool has_metric;
    bool pinned;
    const char *doubt; /* Unless NULL, why its metadata cannot tell whether to keep it. */
} tsr_marks;

bool tsr_value_as_number(const tsr_value *value, double *out);

static inline tsr_marks tsr_read_marks(const tsr_gc_options *options, const tsr_meta *meta, bool whole) {
    tsr_value value;
    double number;
    tsr_marks marks = {.cost = NAN, .pinned = tsr_meta_get(meta, TSR_PINNED_KEY, NULL)};
    marks.has_metric = options->keep_best > 0 && tsr_meta_get(meta, options->metric, &value);
    if (marks.has_metric && !tsr_value_as_number(&value, &number))
        marks.doubt = "its metric is not a number";
    else if (marks.has_metric && whole && !tsr_meta_get(meta, TSR_LOST_KEY, NULL))
        marks.cost = options->higher_is_better ? -number : number;
    return marks;
}

/* The collections that match, by number from the oldest. A callback returns TSR_ERR_CORRUPT for one that is damaged,
 * and TSR_ERR_NOT_FOUND for one that has been dropped meanwhile. */
typedef struct {
    size_t count;
    void *context;
    tsr_bytes (*name)(void *context, size_t index);
    tsr_status (*read_marks)(void *context, size_t index, tsr_marks *out, tsr_error *err);
    tsr_status (*check_whole)(void *context, size_t index, bool verify, tsr_error *err);
} tsr_prunable;

/* Adds the names of those that are not kept to `dropping`, oldest first. Returns TSR_ERR_CONFLICT if one has been
 * dropped meanwhile. */
tsr_status tsr_choose_unkept(const tsr_prunable *matches, uint64_t keep_last, const tsr_gc_options *options,
                             const tsr_observer *observer, tsr_table *dropping, tsr_error *err);

#endif
