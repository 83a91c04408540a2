/* Who does the work: an application's back end, or which of the CPU's kernels. */
#include "quant/accelerator.h"

#include <stdatomic.h>

#include "base/base.h"
#include "quant/kernels_choice.h"

static const tsr_accelerator *_Atomic registered; /* Borrowed, so that no lock is needed, even across fork(). */

tsr_status tsr_set_accelerator(const tsr_accelerator *accelerator, tsr_error *err) {
    tsr_accelerator checked;
    TSR_TRY(TSR_READ_SIZED(tsr_accelerator, &checked, accelerator, err));
    atomic_store(&registered, accelerator);
    return TSR_OK;
}

tsr_accelerator tsr_current_accelerator(void) {
    tsr_accelerator current;
    (void)TSR_READ_SIZED(tsr_accelerator, &current, atomic_load(&registered), NULL); /* It passed when it was set. */
    return current;
}

const char *tsr_kernels_name(void) {
    return tsr_best_kernels()->name;
}
