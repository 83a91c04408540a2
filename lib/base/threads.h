/* Spreads work over the cores. Threads belong to a call or a handle, so there is no global pool for fork() to break. */
#ifndef TSR_PARALLEL_H
#define TSR_PARALLEL_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum { TSR_MAX_THREADS = 64 };

typedef void (*tsr_task)(void *context, size_t index);

/* Calls task(context, i) once for each i below `count`, in any order, on up to `count` threads, the caller's among
 * them. Cannot fail: without threads the caller does it all. */
void tsr_parallel_for(size_t count, tsr_task task, void *context);

/* Threads that are kept between such loops, for a caller whose loops are too short to pay for new ones. Zeroed, it has
 * none yet. It serves one caller at a time, and must not move. */
typedef struct {
    size_t size;
    pthread_t helpers[TSR_MAX_THREADS];
    long disk_reads; /* The caller's, before the first loop. Once that grows, so may the crew. */

    pthread_mutex_t mutex; /* Guards the rest. */
    pthread_cond_t changed;
    atomic_uint changes;
    struct tsr_loop *loop; /* While it has tasks to give out. */
    size_t busy;           /* Threads that have taken from the loop, and not yet finished. */
    bool dismissed;
} tsr_crew;

void tsr_crew_run(tsr_crew *crew, size_t count, tsr_task task, void *context);

/* Ends the threads, and leaves the crew zeroed. A forked child has none of them, and must not call this. */
void tsr_crew_dismiss(tsr_crew *crew);

unsigned tsr_thread_limit(void);

/* Starts a thread that leaves the application's signals alone. Returns an errno value. */
int tsr_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
