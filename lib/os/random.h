/* Ids that no other process or host will pick. */
#ifndef TSR_OS_RANDOM_H
#define TSR_OS_RANDOM_H

#include "base/base.h"

/* Never 0. */
tsr_status tsr_random_id(uint64_t *id, tsr_error *err);

#endif
