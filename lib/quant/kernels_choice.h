/* Picks the kernels for this CPU. */
#ifndef TSR_QUANT_KERNELS_CHOICE_H
#define TSR_QUANT_KERNELS_CHOICE_H

#include "quant/kernels.h"

/* Every set in this build, best first, then NULL. */
extern const tsr_kernels *const tsr_kernel_list[];

static inline bool tsr_kernels_run_here(const tsr_kernels *kernels) {
    return !kernels->available || kernels->available();
}

/* The best set that this CPU runs. */
const tsr_kernels *tsr_best_kernels(void);

#endif
