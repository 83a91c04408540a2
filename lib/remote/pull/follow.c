/* Keeping a store current. */
#include "remote/pull/pull.h"
#include "remote/records.h"

enum { REPORT_EVERY_MS = 50, FIRST_BACKOFF_MS = 500, LONGEST_BACKOFF_MS = 30000 };

typedef struct {
    tsr_pull_request request;
    tsr_follow_visitor visit;
    void *context;
    bool has_pulled, answered;
    uint64_t pulled, offered; /* Checksums of contents: in the store, and in the latest catalog. */
    uint64_t failed;          /* That of the version whose pull failed last. */
    int64_t backoff_ms, retry_at;
    tsr_error reported; /* The failure that goes on, if any. It is reported once. */
} follower;

static tsr_status ask(void *context, tsr_error *err) {
    follower *self = context;
    tsr_catalog catalog = {0};
    const tsr_shipped *shipped;
    tsr_status status = tsr_fetch_catalog(self->request.remote, &catalog, err);
    self->answered |= status == TSR_OK || status == TSR_ERR_NOT_FOUND;
    if (status == TSR_OK &&
        (status = tsr_find_shipped(self->request.remote, &catalog, self->request.from, &shipped, err)) == TSR_OK)
        self->offered = shipped->contents;
    tsr_catalog_free(&catalog);
    return status;
}

/* A version that failed is tried ever more seldom, but a new one at once. */
static bool is_pull_due(const follower *self) {
    return (!self->has_pulled || self->offered != self->pulled) &&
           (self->offered != self->failed || tsr_now_ms() >= self->retry_at);
}

static tsr_status pull(follower *self, tsr_error *err) {
    tsr_status status = tsr_pull_once(&self->request, err);
    if (status == TSR_OK) {
        self->has_pulled = true;
        self->pulled = self->request.contents;
        self->backoff_ms = 0;
    } else {
        self->failed = self->offered;
        self->backoff_ms =
            (int64_t)tsr_min(tsr_max(2 * (uint64_t)self->backoff_ms, FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS);
        self->retry_at = tsr_now_ms() + self->backoff_ms;
    }
    return status;
}

static bool may_pass(const follower *self, tsr_status status) {
    return status == TSR_ERR_UNREACHABLE || status == TSR_ERR_NOT_FOUND || status == TSR_ERR_CORRUPT ||
           status == TSR_ERR_CONFLICT || (status == TSR_ERR_REFUSED && self->answered);
}

/* Asks once, and pulls if need be. */
static tsr_status catch_up(follower *self, bool *going_on, tsr_error *err) {
    tsr_error failure;
    tsr_status status = tsr_remote_run(self->request.remote, &self->request.options.progress, ask, self, &failure);
    bool pulling = status == TSR_OK && !atomic_load(&self->request.remote->cancelled) && is_pull_due(self);
    if (pulling)
        status = pull(self, &failure);
    if (status != TSR_OK && !may_pass(self, status))
        return tsr_pass(err, &failure);
    if (status == TSR_OK && self->has_pulled && self->offered == self->pulled)
        self->reported.status = TSR_OK;
    if (status == TSR_OK && pulling && self->request.result.changed && self->visit)
        *going_on = self->visit(self->context, &self->request.result, NULL);
    if (status != TSR_OK && (status != self->reported.status || strcmp(failure.message, self->reported.message) != 0)) {
        self->reported = failure;
        *going_on = !self->visit || self->visit(self->context, NULL, &failure);
    }
    return *going_on && atomic_load(&self->request.remote->cancelled) ? TSR_FAIL(err, TSR_ERR_CANCELLED, "cancelled")
                                                                      : TSR_OK;
}

static tsr_status rest(const tsr_pull_request *request, uint64_t interval_ms, tsr_error *err) {
    const tsr_progress *progress =
        request->options.progress.report ? &request->options.progress : &request->remote->waiting;
    for (uint64_t left = interval_ms; left > 0; left -= tsr_min(left, REPORT_EVERY_MS)) {
        TSR_TRY(tsr_report(progress, 0, 0, err));
        tsr_sleep_ms((int64_t)tsr_min(left, REPORT_EVERY_MS));
    }
    return TSR_OK;
}

tsr_status tsr_follow(const char *path, tsr_remote *remote, const char *collection, const tsr_pull_options *options,
                      uint64_t interval_ms, tsr_follow_visitor visit, void *context, tsr_error *err) {
    TSR_NEED(path && remote, err);
    follower self = {.request = {.path = path, .remote = remote, .from = collection, .will_retry = true},
                     .visit = visit,
                     .context = context};
    TSR_TRY(tsr_pull_prepare(&self.request, options, err));
    if (tsr_remote_is_pack(remote))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "%s is a pack, which has no versions to follow", tsr_remote_url(remote));
    for (bool going_on = true;;) {
        TSR_TRY(catch_up(&self, &going_on, err));
        if (!going_on)
            return TSR_OK;
        TSR_TRY(rest(&self.request, interval_ms, err));
    }
}
