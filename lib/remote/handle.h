/* A remote's handle, and the running of calls on it. */
#ifndef TSR_REMOTE_HANDLE_H
#define TSR_REMOTE_HANDLE_H

#include "remote/transport/transport.h"
#include "tsrdb_remote.h"

struct tsr_remote {
    tsr_transport *transport;
    uint32_t connections, attempts;
    tsr_progress waiting;
    atomic_bool cancelled;             /* By the caller, during the latest run. */
    atomic_bool stop;                  /* Ends the requests in progress: because of that, or since they are in vain. */
    atomic_uint_least64_t moved;       /* Since the handle was opened. */
    atomic_uint_least64_t done, total; /* The current call's progress. */
};

typedef tsr_status (*tsr_remote_work)(void *context, tsr_error *err);

/* Does work that may wait for the network on another thread, while this one reports its progress and so can cancel it.
 * `progress` may be NULL. The work must call none of the caller's callbacks. If it succeeds in spite of a
 * cancellation, so does this, and `cancelled` tells of it. */
tsr_status tsr_remote_run(tsr_remote *remote, const tsr_progress *progress, tsr_remote_work work, void *context,
                          tsr_error *err);

static inline tsr_status tsr_check_stop(const tsr_remote *remote, tsr_error *err) {
    return atomic_load(&remote->stop) ? TSR_FAIL(err, TSR_ERR_CANCELLED, "cancelled") : TSR_OK;
}

/* For the work to give to a store, so that it can be cancelled there too. */
tsr_progress tsr_until_stopped(tsr_remote *remote);

/* Work that has failed calls these two around the wait for its threads, so as not to wait for their requests. */
static inline void tsr_interrupt_requests(tsr_remote *remote) {
    atomic_store(&remote->stop, true);
}

static inline void tsr_allow_requests(tsr_remote *remote) {
    atomic_store(&remote->stop, false);
    if (atomic_load(&remote->cancelled))
        atomic_store(&remote->stop, true);
}

static inline void tsr_start_progress(tsr_remote *remote, uint64_t total) {
    atomic_store(&remote->done, 0);
    atomic_store(&remote->total, total);
}

/* How many threads code or decode at once. More would outrun any link, and their buffers must stay in bounds. */
size_t tsr_coding_threads(void);

/* Checks a caller's collection name, and turns NULL into `otherwise`. */
tsr_status tsr_choose_collection(const char **collection, const char *otherwise, tsr_error *err);

/* Whether the URL is that of a pack. */
bool tsr_remote_is_pack(const tsr_remote *remote);

#endif
