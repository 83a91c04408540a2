/* What checks, repairs and collectors tell their observer. */
#ifndef TSR_BASE_FINDINGS_H
#define TSR_BASE_FINDINGS_H

#include "base/codec.h"

/* Tells an observer, read with TSR_READ_SIZED, of a finding. The rest of the arguments make its message. */
void tsr_notify(const tsr_observer *observer, tsr_finding finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Collects findings where no callback may run: under the publishing lock, or on another thread. Starts zeroed. */
typedef struct {
    tsr_observer observer; /* Set by tsr_defer_findings. */
    tsr_encoder log;
} tsr_deferred_findings;

const tsr_observer *tsr_defer_findings(tsr_deferred_findings *deferred);

/* Tells `observer` of them, and frees them. */
tsr_status tsr_deliver_findings(tsr_deferred_findings *deferred, const tsr_observer *observer, tsr_error *err);

#endif
