#include "base/keeping.h"

#include "base/findings.h"

typedef struct {
    size_t position; /* Among the matches, of which the oldest has 0. */
    tsr_marks marks;
    bool kept;
} candidate;

typedef struct {
    const tsr_prunable *matches;
    const tsr_gc_options *options;
    const tsr_observer *observer;
    candidate *items;
    size_t count;
} retention;

/* ---- What each one's metadata says ---- */

bool tsr_value_as_number(const tsr_value *value, double *out) {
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

static tsr_status changed_meanwhile(tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CONFLICT, "a collection that matches has changed meanwhile");
}

static tsr_status examine(const retention *job, candidate *item, tsr_error *err) {
    tsr_error failure;
    tsr_status status = job->matches->read_marks(job->matches->context, item->position, &item->marks, &failure);
    item->kept = item->marks.pinned;
    if (status == TSR_ERR_CORRUPT)
        item->marks.doubt = "its metadata is damaged, so it may be pinned; repair it, or drop it by name";
    else if (status != TSR_OK)
        return status == TSR_ERR_NOT_FOUND ? changed_meanwhile(err) : tsr_pass(err, &failure);
    return TSR_OK;
}

/* ---- The newest ---- */

static void report_kept(const retention *job, const candidate *item, const char *how, const char *why) {
    tsr_bytes bytes = job->matches->name(job->matches->context, item->position);
    char name[TSR_MAX_NAME + 1] = {0};
    memcpy(name, bytes.data, tsr_min(bytes.size, TSR_MAX_NAME));
    tsr_notify(job->observer, (tsr_finding){.kind = TSR_FINDING_SKIPPED, .collection = name},
               "collection '%s' stays%s: %s", name, how, why);
}

/* Counts back through the matches that are whole. Only the first of them is read: that is enough never to leave no
 * sound one, and reading all would cost each save a pass over every checkpoint that is kept. */
static tsr_status keep_newest(const retention *job, uint64_t wanted, tsr_error *err) {
    bool verify = !job->options->skip_verify;
    for (size_t i = job->count; i-- > 0 && wanted > 0;) {
        candidate *item = &job->items[i];
        item->kept = true;
        if (item->marks.pinned && job->options->order == TSR_ORDER_CHANGED)
            continue; /* Pinning made it the newest, and must not cost the latest checkpoint its place. */
        tsr_error failure;
        tsr_status status = job->matches->check_whole(job->matches->context, i, verify, &failure);
        if (status == TSR_ERR_NOT_FOUND)
            return changed_meanwhile(err);
        if (status != TSR_OK && status != TSR_ERR_CORRUPT)
            return tsr_pass(err, &failure);
        wanted -= status == TSR_OK;
        verify &= status != TSR_OK;
        if (status != TSR_OK) {
            item->marks.cost = NAN;
            report_kept(job, item, ", but does not count among those kept", failure.message);
        }
    }
    return TSR_OK;
}

/* ---- The best ---- */

static int best_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (!isnan(a->marks.cost) != !isnan(b->marks.cost))
        return isnan(a->marks.cost) ? 1 : -1;
    if (a->marks.cost < b->marks.cost || a->marks.cost > b->marks.cost)
        return a->marks.cost < b->marks.cost ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

static int oldest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->position < b->position ? -1 : 1;
}

static tsr_status keep_best(const retention *job, tsr_error *err) {
    const tsr_gc_options *options = job->options;
    bool metric_seen = false;
    qsort(job->items, job->count, sizeof *job->items, best_first);
    for (size_t i = 0; i < job->count; i++) {
        job->items[i].kept |= i < options->keep_best && !isnan(job->items[i].marks.cost);
        metric_seen |= job->items[i].marks.has_metric;
    }
    qsort(job->items, job->count, sizeof *job->items, oldest_first);
    if (!metric_seen) /* A misspelt key would otherwise cost the very collections that it was to keep. */
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no collection that matches has the metadata key '%s'",
                        options->metric);
    return TSR_OK;
}

/* ---- All together ---- */

static tsr_status choose(const retention *job, uint64_t keep_last, tsr_table *dropping, tsr_error *err) {
    for (size_t i = 0; i < job->count; i++)
        TSR_TRY(examine(job, &job->items[i], err));
    TSR_TRY(keep_newest(job, keep_last, err));
    if (job->options->keep_best > 0)
        TSR_TRY(keep_best(job, err));
    for (const candidate *item = job->items; item < job->items + job->count; item++) {
        if (!item->kept && item->marks.doubt)
            report_kept(job, item, "", item->marks.doubt);
        else if (!item->kept)
            TSR_TRY(
                tsr_table_set(dropping, job->matches->name(job->matches->context, item->position), TSR_NO_BYTES, err));
    }
    return TSR_OK;
}

tsr_status tsr_choose_unkept(const tsr_prunable *matches, uint64_t keep_last, const tsr_gc_options *options,
                             const tsr_observer *observer, tsr_table *dropping, tsr_error *err) {
    if (options->keep_best > 0 && !options->metric)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "keeping the best needs a metric");
    if (matches->count <= keep_last)
        return TSR_OK;
    retention job = {matches, options, observer, calloc(matches->count, sizeof *job.items), matches->count};
    if (!job.items)
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < job.count; i++)
        job.items[i] = (candidate){.position = i, .marks.cost = NAN};
    tsr_status status = choose(&job, keep_last, dropping, err);
    free(job.items);
    return status;
}
