/* Counting, stopping and waiting, as a transport's options ask. */
#ifndef TSR_REMOTE_TRANSPORT_PACING_H
#define TSR_REMOTE_TRANSPORT_PACING_H

#include "remote/transport/transport.h"

enum { TSR_STOP_CHECK_MS = 20 }; /* The longest that a wait goes without looking at `stop`. */

static inline void tsr_count_moved(const tsr_transport_options *options, uint64_t size) {
    if (options->moved)
        atomic_fetch_add_explicit(options->moved, size, memory_order_relaxed);
}

static inline tsr_status tsr_heed_stop(const tsr_transport_options *options, tsr_error *err) {
    return options->stop && atomic_load(options->stop) ? TSR_FAIL(err, TSR_ERR_CANCELLED, "cancelled") : TSR_OK;
}

tsr_status tsr_pause(const tsr_transport_options *options, uint64_t milliseconds, tsr_error *err);

/* How long to wait after that many failures in a row. It doubles from `first_ms`, and its second half is random, so
 * that clients that failed together do not return together. */
uint64_t tsr_backoff_ms(uint64_t first_ms, uint64_t failures);

#endif
