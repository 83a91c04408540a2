/* What checks, repairs and collectors tell their observer. */
#ifndef TSR_STORE_READ_FINDINGS_H
#define TSR_STORE_READ_FINDINGS_H

#include "base/base.h"

/* Tells an observer, read with TSR_READ_SIZED, of a finding. The rest of the arguments make its message. */
void tsr_notify(const tsr_observer *observer, tsr_finding finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
