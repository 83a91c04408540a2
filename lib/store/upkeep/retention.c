#include "store/upkeep/retention.h"

#include <math.h>

#include "store/read/findings.h"
#include "store/read/newest.h"

typedef struct {
    const tsr_listing *listing;
    size_t position; /* Among the matches, of which the oldest has 0. */
    double cost;     /* The metric, negated if higher is better. NaN if it cannot be among the best. */
    bool has_metric;
    bool pinned;
    bool kept;
    const char *doubt; /* Unless NULL, why its metadata cannot tell whether to keep it. */
} candidate;

typedef struct {
    tsr_collector *work;
    const tsr_head *head;
    candidate *items;
    size_t count;
} retention;

/* ---- What each one's metadata says ---- */

static bool read_number(const tsr_value *value, double *out) {
    if (value->is_array)
        return false;
    switch (value->type) {
#define READ(symbol, type)                         \
    case TSR_VALUE_##symbol:                       \
        *out = (double)*(const type *)value->data; \
        return true;
        READ(U8, uint8_t)
        READ(I8, int8_t)
        READ(U16, uint16_t)
        READ(I16, int16_t)
        READ(U32, uint32_t)
        READ(I32, int32_t)
        READ(U64, uint64_t)
        READ(I64, int64_t)
        READ(F32, float)
        READ(F64, double)
#undef READ
    default:
        return false;
    }
}

static void read_marks(const tsr_gc_options *options, const tsr_meta *meta, bool whole, candidate *item) {
    tsr_value value;
    double number;
    item->kept = item->pinned = tsr_meta_get(meta, TSR_PINNED_KEY, NULL);
    item->has_metric = options->keep_best > 0 && tsr_meta_get(meta, options->metric, &value);
    if (!item->has_metric)
        return;
    if (!read_number(&value, &number))
        item->doubt = "its metric is not a number";
    else if (whole && !tsr_meta_get(meta, TSR_LOST_KEY, NULL))
        item->cost = options->higher_is_better ? -number : number;
}

static tsr_status examine(const retention *job, candidate *item, tsr_error *err) {
    tsr_snapshot *snap;
    tsr_meta meta;
    tsr_error failure;
    tsr_status status = tsr_snapshot_load_listed(job->work->store, job->head, item->listing,
                                                 (tsr_load_mode){.tolerate_damage = true}, &snap, &failure);
    if (status == TSR_OK) {
        if ((status = tsr_snapshot_meta(snap, &meta, &failure)) == TSR_OK)
            read_marks(&job->work->options, &meta, !tsr_snapshot_lacks_files(snap), item);
        tsr_snapshot_close(snap);
    }
    if (status == TSR_ERR_CORRUPT)
        item->doubt = "its metadata is damaged, so it may be pinned; repair it, or drop it by name";
    else if (status != TSR_OK)
        return status == TSR_ERR_NOT_FOUND ? TSR_ERR_CONFLICT : tsr_pass(err, &failure);
    return TSR_OK;
}

/* ---- The newest ---- */

static void report_kept(const retention *job, const candidate *item, const char *how, const char *why) {
    tsr_name name = tsr_name_of(item->listing->name);
    tsr_notify(&job->work->observer, (tsr_finding){.kind = TSR_FINDING_SKIPPED, .collection = name.text},
               "collection '%s' stays%s: %s", name.text, how, why);
}

/* Counts back through the matches that are whole. Only the first of them is read: that is enough never to leave no
 * sound one, and reading all would cost each save a pass over every checkpoint that is kept. */
static tsr_status keep_newest(const retention *job, uint64_t wanted, tsr_error *err) {
    tsr_collector *work = job->work;
    bool verify = !work->options.skip_verify;
    for (size_t i = job->count; i-- > 0 && wanted > 0;) {
        candidate *item = &job->items[i];
        item->kept = true;
        if (item->pinned && work->options.order == TSR_ORDER_CHANGED)
            continue; /* Pinning made it the newest, and must not cost the latest checkpoint its place. */
        tsr_snapshot *snap;
        tsr_error failure;
        tsr_status status =
            tsr_open_if_whole(work->store, job->head, item->listing, verify, &work->observer.progress, &snap, &failure);
        tsr_snapshot_close(snap);
        if (status == TSR_ERR_NOT_FOUND)
            return TSR_ERR_CONFLICT;
        if (status != TSR_OK && status != TSR_ERR_CORRUPT)
            return tsr_pass(err, &failure);
        wanted -= status == TSR_OK;
        verify &= status != TSR_OK;
        if (status != TSR_OK) {
            item->cost = NAN;
            report_kept(job, item, ", but does not count among those kept", failure.message);
        }
    }
    return TSR_OK;
}

/* ---- The best ---- */

static int best_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (!isnan(a->cost) != !isnan(b->cost))
        return isnan(a->cost) ? 1 : -1;
    if (a->cost < b->cost || a->cost > b->cost)
        return a->cost < b->cost ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

static int oldest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->position < b->position ? -1 : 1;
}

static tsr_status keep_best(const retention *job, tsr_error *err) {
    const tsr_gc_options *options = &job->work->options;
    bool metric_seen = false;
    qsort(job->items, job->count, sizeof *job->items, best_first);
    for (size_t i = 0; i < job->count; i++) {
        job->items[i].kept |= i < options->keep_best && !isnan(job->items[i].cost);
        metric_seen |= job->items[i].has_metric;
    }
    qsort(job->items, job->count, sizeof *job->items, oldest_first);
    if (!metric_seen) /* A misspelt key would otherwise cost the very collections that it was to keep. */
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no collection that matches has the metadata key '%s'",
                        options->metric);
    return TSR_OK;
}

/* ---- All together ---- */

static tsr_status choose(const retention *job, uint64_t keep_last, tsr_error *err) {
    for (size_t i = 0; i < job->count; i++)
        TSR_TRY(examine(job, &job->items[i], err));
    TSR_TRY(keep_newest(job, keep_last, err));
    if (job->work->options.keep_best > 0)
        TSR_TRY(keep_best(job, err));
    for (const candidate *item = job->items; item < job->items + job->count; item++) {
        if (!item->kept && item->doubt)
            report_kept(job, item, "", item->doubt);
        else if (!item->kept)
            TSR_TRY(tsr_table_set(&job->work->dropping, item->listing->name, TSR_NO_BYTES, err));
    }
    return TSR_OK;
}

tsr_status tsr_choose_drops(tsr_collector *work, const tsr_head *head, tsr_matches matches, uint64_t keep_last,
                            tsr_error *err) {
    if (work->options.keep_best > 0 && !work->options.metric)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "keeping the best needs a metric");
    if (matches.count <= keep_last)
        return TSR_OK;
    retention job = {work, head, calloc(matches.count, sizeof *job.items), matches.count};
    if (!job.items)
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < job.count; i++)
        job.items[i] = (candidate){.listing = matches.items[i].listing, .position = i, .cost = NAN};
    tsr_status status = choose(&job, keep_last, err);
    free(job.items);
    return status;
}
