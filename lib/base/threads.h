/* Threads belong to a call or a handle, so there is no global pool for fork() to break. */
#ifndef TSR_BASE_THREADS_H
#define TSR_BASE_THREADS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum { TSR_MAX_THREADS = 64 };

typedef void (*tsr_task)(void *context, size_t index);

/* Threads that share the tasks of a loop with their caller, and are kept between loops. Zeroed, it has none yet. It
 * serves one caller at a time, and must not move. */
typedef struct {
    size_t size;
    pthread_t helpers[TSR_MAX_THREADS];

    pthread_mutex_t mutex; /* Guards the rest. */
    pthread_cond_t changed;
    atomic_uint changes;
    struct tsr_loop *loop; /* While it has tasks to give out. */
    size_t busy;           /* Threads that have taken from the loop, and not yet finished. */
    bool dismissed;
} tsr_crew;

/* Starts threads until there are `helpers`, fewer than TSR_MAX_THREADS, or the system refuses one. */
void tsr_crew_grow(tsr_crew *crew, size_t helpers);

/* Calls task(context, i) once for each i below `count`, in any order. Without helpers the caller does it all. */
void tsr_crew_run(tsr_crew *crew, size_t count, tsr_task task, void *context);

/* Ends the threads, and leaves the crew zeroed. A forked child has none of them, and must not call this. */
void tsr_crew_dismiss(tsr_crew *crew);

/* Starts a thread that leaves the application's signals alone. Returns an errno value. */
int tsr_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
