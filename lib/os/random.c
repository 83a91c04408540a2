#include "os/random.h"

#include <sys/random.h>

tsr_status tsr_random_id(uint64_t *id, tsr_error *err) {
    for (*id = 0; *id == 0;)
        if (getrandom(id, sizeof *id, 0) < 0 && errno != EINTR)
            return tsr_fail_system(err, errno, "draw", "a random id");
    return TSR_OK;
}
