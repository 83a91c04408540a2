/* Dropping a remote's collections, by name or by age, and collecting what they leave. */
#include "base/findings.h"
#include "remote/upkeep/choice.h"
#include "remote/upkeep/sweep.h"

typedef struct {
    tsr_remote *remote;
    const char *subject; /* The collection or the pattern. */
    uint64_t keep_last;
    tsr_gc_options options;
    tsr_deferred_findings findings;
    tsr_catalog catalog;
    tsr_ranking matches; /* Of that catalog. */
    tsr_table dropping;
    tsr_gc_result result;
} pruner;

/* It conflicts if any match has changed: it could leave too few, or drop a fresh push. */
static tsr_status drop_chosen(void *context, tsr_catalog *catalog, bool *changed, tsr_error *err) {
    const pruner *self = context;
    for (size_t i = 0; i < self->matches.count; i++) {
        const tsr_collection_info *seen = &self->matches.items[i]->info;
        tsr_shipped *current = tsr_catalog_find(catalog, seen->name);
        bool doomed = tsr_table_get(&self->dropping, tsr_string_bytes(seen->name), NULL);
        if (current ? current->info.generation != seen->generation : !doomed)
            return TSR_FAIL(err, TSR_ERR_CONFLICT, "collection '%s' has changed meanwhile", seen->name);
        if (current && doomed) {
            tsr_catalog_drop(catalog, current);
            *changed = true;
        }
    }
    return TSR_OK;
}

static tsr_status choose_named(pruner *self, tsr_error *err) {
    if (!(self->matches.items = malloc(sizeof(const tsr_shipped *))))
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_find_shipped(self->remote, &self->catalog, self->subject, self->matches.items, err));
    self->matches.count = 1;
    return tsr_table_set(&self->dropping, tsr_string_bytes(self->subject), TSR_NO_BYTES, err);
}

static tsr_status choose_old(pruner *self, tsr_error *err) {
    TSR_TRY(tsr_rank_shipped(&self->catalog, self->subject, self->options.order, &self->matches, err));
    return tsr_choose_remote_drops(self->remote, self->matches, self->keep_last, &self->options,
                                   &self->findings.observer, &self->dropping, err);
}

typedef tsr_status (*drop_chooser)(pruner *self, tsr_error *err);

static tsr_status try_drops(pruner *self, drop_chooser choose, tsr_error *err) {
    free(self->matches.items);
    self->matches = (tsr_ranking){0};
    tsr_table_clear(&self->dropping);
    self->findings.log.size = 0;
    TSR_TRY(tsr_fetch_catalog(self->remote, &self->catalog, err));
    TSR_TRY(choose(self, err));
    if (self->options.dry_run || self->dropping.count == 0)
        return TSR_OK;
    return tsr_update_catalog(self->remote, false, drop_chosen, self, err);
}

static tsr_status collect(void *context, tsr_error *err) {
    pruner *self = context;
    return tsr_sweep_remote(self->remote, &self->options, &self->dropping, &self->result, err);
}

static tsr_status drop_and_collect(pruner *self, drop_chooser choose, tsr_error *err) {
    tsr_status status = TSR_ERR_CONFLICT;
    for (unsigned restarts = 0; status == TSR_ERR_CONFLICT && restarts <= TSR_MAX_RESTARTS; restarts++)
        status = try_drops(self, choose, err);
    TSR_TRY(status);
    self->result.dropped = self->dropping.count;
    for (size_t i = 0; i < self->dropping.count; i++) {
        const char *name = (const char *)tsr_table_at(&self->dropping, i).key.data;
        tsr_notify(&self->findings.observer, (tsr_finding){.kind = TSR_FINDING_DROPPED, .collection = name},
                   "%s collection '%s'", self->options.dry_run ? "would drop" : "dropped", name);
    }
    if (collect(self, err) != TSR_OK)
        tsr_notify(&self->findings.observer, (tsr_finding){.kind = TSR_FINDING_SKIPPED},
                   "not all space is given back: %s", err->message);
    return TSR_OK;
}

static tsr_status drop(void *context, tsr_error *err) {
    return drop_and_collect(context, choose_named, err);
}

static tsr_status prune(void *context, tsr_error *err) {
    return drop_and_collect(context, choose_old, err);
}

static tsr_status run(pruner *self, tsr_remote_work work, const tsr_gc_options *options, tsr_gc_result *result,
                      tsr_error *err) {
    tsr_observer observer;
    TSR_TRY(TSR_CHECK_SIZED(tsr_gc_result, result, err));
    TSR_TRY(TSR_READ_SIZED(tsr_gc_options, &self->options, options, err));
    TSR_TRY(TSR_READ_SIZED(tsr_observer, &observer, self->options.observer, err));
    TSR_TRY(tsr_check_writable(self->remote, err));
    tsr_defer_findings(&self->findings);
    tsr_status status = tsr_remote_run(self->remote, &observer.progress, work, self, err);
    tsr_deliver_findings(&self->findings, &observer, NULL);
    tsr_write_sized(result, &self->result, sizeof self->result);
    free(self->matches.items);
    tsr_table_clear(&self->dropping);
    tsr_catalog_free(&self->catalog);
    return status;
}

tsr_status tsr_remote_gc(tsr_remote *remote, const tsr_gc_options *options, tsr_gc_result *result, tsr_error *err) {
    TSR_NEED(remote, err);
    return run(&(pruner){.remote = remote}, collect, options, result, err);
}

tsr_status tsr_remote_drop(tsr_remote *remote, const char *collection, const tsr_gc_options *options,
                           tsr_gc_result *result, tsr_error *err) {
    TSR_NEED(remote, err);
    TSR_TRY(tsr_choose_collection(&collection, "main", err));
    return run(&(pruner){.remote = remote, .subject = collection}, drop, options, result, err);
}

tsr_status tsr_remote_prune(tsr_remote *remote, const char *pattern, uint64_t keep_last, const tsr_gc_options *options,
                            tsr_gc_result *result, tsr_error *err) {
    TSR_NEED(remote && pattern, err);
    return run(&(pruner){.remote = remote, .subject = pattern, .keep_last = keep_last}, prune, options, result, err);
}
