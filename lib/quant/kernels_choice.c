#include "quant/kernels_choice.h"

#include <stdatomic.h>

const tsr_kernels *const tsr_kernel_list[] = {
#if defined(__x86_64__)
    &tsr_kernels_avx2,
#elif defined(__aarch64__)
    &tsr_kernels_neon,
#endif
    &tsr_kernels_reference,
    NULL,
};

const tsr_kernels *tsr_best_kernels(void) {
    static const tsr_kernels *_Atomic chosen; /* Asking the CPU traps to the hypervisor, if there is one. */
    const tsr_kernels *kernels = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (kernels)
        return kernels;
    const tsr_kernels *const *entry = tsr_kernel_list;
    while (entry[1] && !tsr_kernels_run_here(*entry))
        entry++;
    atomic_store_explicit(&chosen, *entry, memory_order_relaxed);
    return *entry;
}
