/* Spreads a loop over as many threads as the CPUs, or the disk, can use. */
#ifndef TSR_OS_PARALLEL_H
#define TSR_OS_PARALLEL_H

#include "base/threads.h"

unsigned tsr_thread_limit(void);

/* The same for threads that may wait for a disk, of which a few are worth having even with fewer CPUs. */
unsigned tsr_disk_thread_limit(void);

/* How often the calling thread has waited for a disk on touching a page. Costs a system call. */
long tsr_count_disk_waits(void);

/* Calls task(context, i) once for each i below `count`, in any order, on up to `count` threads, the caller's among
 * them. Cannot fail: without threads the caller does it all. */
void tsr_parallel_for(size_t count, tsr_task task, void *context);

/* For a caller whose loops are too short to pay for new threads. Starts zeroed, and ends with tsr_crew_dismiss. */
typedef struct {
    tsr_crew crew;
    long disk_reads; /* The caller's, before the first loop. Once that grows, so may the crew. */
} tsr_workers;

/* tsr_parallel_for, on threads that are kept. */
void tsr_workers_run(tsr_workers *workers, size_t count, tsr_task task, void *context);

#endif
