/* Spreads work over the cores. Threads last for one call, so there is no pool to break across fork(). */
#ifndef TSR_PARALLEL_H
#define TSR_PARALLEL_H

#include <pthread.h>
#include <stddef.h>

/* Calls task(context, i) once for each i below `count`, in any order, on up to `count` threads, the caller's among
 * them. Cannot fail: without threads the caller does it all. */
void tsr_parallel_for(size_t count, void (*task)(void *context, size_t index), void *context);

unsigned tsr_thread_limit(void);

/* Starts a thread that leaves the application's signals alone. Returns an errno value. */
int tsr_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
