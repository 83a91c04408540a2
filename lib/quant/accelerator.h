#ifndef TSR_QUANT_ACCELERATOR_H
#define TSR_QUANT_ACCELERATOR_H

#include "tsrdb_quant.h"

/* The registered back end, in this release's layout. Without one, both hooks are NULL. */
tsr_accelerator tsr_current_accelerator(void);

#endif
