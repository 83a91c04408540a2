#include "remote/pull/install.h"

#include "os/random.h"
#include "remote/records.h"

typedef struct {
    const tsr_installation *job;
    tsr_routes routes;
    tsr_spool *spool;
    tsr_assembler *assembler;
    tsr_txn *txn;
    uint64_t tie_base;            /* A store's tie groups are random, so that those of two collections never meet. */
    const tsr_part_route *failed; /* The route that was found damaged, if any. */
} installer;

static tsr_status find_routes(installer *self, tsr_error *err) {
    const tsr_installation *job = self->job;
    uint64_t total = 0;
    TSR_TRY(tsr_routes_list(&self->routes, job->contents, job->inventory, err));
    for (size_t i = 0; i < self->routes.count; i++) {
        tsr_part_route *route = &self->routes.items[i];
        TSR_TRY(tsr_check_stop(job->remote, err));
        tsr_route_shorten(route, job->holdings);
        if (!route->history && !tsr_route_is_local(route))
            return tsr_blame_shipped(job->remote, job->from, route->name,
                                     TSR_FAIL(err, TSR_ERR_CORRUPT, "its bytes cannot be read"), err);
        total += route->part.size;
    }
    tsr_start_progress(job->remote, total);
    return TSR_OK;
}

static tsr_status put_parts(installer *self, tsr_error *err) {
    const tsr_installation *job = self->job;
    for (size_t i = 0; i < self->routes.count; i++) {
        const tsr_part_route *route = &self->routes.items[i];
        if (tsr_route_is_local(route)) {
            TSR_TRY(tsr_txn_copy_part(self->txn, job->to, route->name, &route->local.part, route->local.snap, err));
            continue;
        }
        tsr_part_source source = {tsr_assembler_next, self->assembler};
        tsr_status status = tsr_txn_put_part(self->txn, job->to, route->name, &route->part, source, err);
        self->failed = status == TSR_ERR_CORRUPT ? route : NULL;
        TSR_TRY(tsr_blame_shipped(job->remote, job->from, route->name, status, err));
    }
    return TSR_OK;
}

static tsr_status put_entry(void *context, const tsr_entry *entry, tsr_error *err) {
    const installer *self = context;
    tsr_entry local = *entry;
    local.tie_group += local.tie_group ? self->tie_base : 0;
    tsr_status status = tsr_txn_put_entry(self->txn, self->job->to, &local, err);
    return tsr_blame_shipped(self->job->remote, self->job->from, entry->name, status, err);
}

static bool note_progress(void *context, uint64_t done, uint64_t total) {
    (void)total;
    tsr_remote *remote = context;
    atomic_store(&remote->done, done);
    return !atomic_load(&remote->cancelled);
}

static tsr_status stage_and_commit(installer *self, uint64_t *generation, tsr_error *err) {
    const tsr_installation *job = self->job;
    if (job->inventory) {
        TSR_TRY(tsr_spool_new(job->remote, job->folder, job->inventory, &self->spool, err));
        TSR_TRY(tsr_assembler_start(self->spool, &self->routes, &self->assembler, err));
    }
    TSR_TRY(tsr_random_id(&self->tie_base, err));
    self->tie_base /= 2; /* So that no sum wraps to 0. */
    TSR_TRY(tsr_txn_begin(job->store, &TSR_SIZED(tsr_txn_options, .progress = {note_progress, job->remote}), &self->txn,
                          err));
    TSR_TRY(tsr_txn_clear(self->txn, job->to, err));
    TSR_TRY(put_parts(self, err));
    TSR_TRY(tsr_contents_walk(job->contents, put_entry, self, err));
    return tsr_txn_commit(self->txn, generation, err);
}

static tsr_status try_routes(installer *self, uint64_t *generation, tsr_error *err) {
    *self = (installer){.job = self->job, .routes = self->routes};
    tsr_status status = stage_and_commit(self, generation, err);
    tsr_txn_close(self->txn);
    tsr_assembler_free(self->assembler);
    tsr_spool_free(self->spool);
    return status;
}

/* Deltas from before an anchor only save bytes. If one is damaged, the whole copies may still be sound. */
static void avoid_early_deltas(tsr_routes *routes) {
    for (size_t i = 0; i < routes->count; i++)
        if (!tsr_route_is_local(&routes->items[i]) && tsr_route_predates_anchor(&routes->items[i]))
            routes->items[i].local.snap = NULL;
}

tsr_status tsr_install(const tsr_installation *job, uint64_t *generation, tsr_error *err) {
    installer self = {.job = job};
    tsr_status status = find_routes(&self, err);
    if (status == TSR_OK)
        status = try_routes(&self, generation, err);
    if (self.failed && tsr_route_predates_anchor(self.failed)) {
        avoid_early_deltas(&self.routes);
        status = try_routes(&self, generation, err);
    }
    if (status == TSR_OK)
        atomic_store(&job->remote->done, atomic_load(&job->remote->total));
    tsr_routes_free(&self.routes);
    return status;
}
