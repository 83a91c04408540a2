/* Counts a transaction's work, and now and then reports it. */
#ifndef TSR_STORE_WRITE_METER_H
#define TSR_STORE_WRITE_METER_H

#include "base/base.h"

typedef struct {
    tsr_progress progress;
    uint64_t bytes, unreported;
} tsr_meter;

static inline tsr_status tsr_meter_report(const tsr_meter *meter, tsr_error *err) {
    return tsr_report(&meter->progress, meter->bytes, 0, err);
}

static inline tsr_status tsr_meter_add(tsr_meter *meter, uint64_t bytes, tsr_error *err) {
    meter->bytes += bytes;
    meter->unreported += bytes + TSR_KIB; /* So that a flood of tiny tensors can be cancelled too. */
    if (meter->unreported < 4 * TSR_MIB)
        return TSR_OK;
    meter->unreported = 0;
    return tsr_meter_report(meter, err);
}

#endif
