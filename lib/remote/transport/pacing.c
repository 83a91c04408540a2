#include "remote/transport/pacing.h"

#include "os/random.h"

enum { LONGEST_BACKOFF_MS = 10000 };

tsr_status tsr_pause(const tsr_transport_options *options, uint64_t milliseconds, tsr_error *err) {
    int64_t end = tsr_now_ms() + (int64_t)milliseconds;
    for (int64_t left = 0; (left = end - tsr_now_ms()) > 0;) {
        TSR_TRY(tsr_heed_stop(options, err));
        tsr_sleep_ms((int64_t)tsr_min(left, TSR_STOP_CHECK_MS));
    }
    return tsr_heed_stop(options, err);
}

uint64_t tsr_backoff_ms(uint64_t first_ms, uint64_t failures) {
    uint64_t longest = tsr_min(first_ms << tsr_min(failures - 1, 16), LONGEST_BACKOFF_MS), random = 0;
    (void)tsr_random_id(&random, NULL);
    return longest - random % (longest / 2 + 1);
}
