#include "base/parallel.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/base.h"

enum { MAX_THREADS = 64 };

static atomic_uint chosen_limit;

void tsr_set_threads(unsigned count) {
    atomic_store(&chosen_limit, count);
}

unsigned tsr_thread_limit(void) {
    unsigned long limit = atomic_load(&chosen_limit);
    const char *from_environment = limit ? NULL : getenv("TSRDB_THREADS");
    if (from_environment)
        limit = strtoul(from_environment, NULL, 10);
    cpu_set_t cpus;
    if (limit == 0)
        limit = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (unsigned long)CPU_COUNT(&cpus) : MAX_THREADS;
    return (unsigned)tsr_min(limit, MAX_THREADS);
}

int tsr_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    int code = pthread_attr_init(&attributes);
    if (code != 0)
        return code;
    pthread_attr_setstacksize(&attributes, TSR_MIB); /* Stacks count against `ulimit -d`. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    code = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return code;
}

typedef struct {
    void (*task)(void *context, size_t index);
    void *context;
    size_t count;
    atomic_size_t next;
} task_queue;

static void *drain(void *argument) {
    task_queue *queue = argument;
    for (size_t i; (i = atomic_fetch_add(&queue->next, 1)) < queue->count;)
        queue->task(queue->context, i);
    return NULL;
}

void tsr_parallel_for(size_t count, void (*task)(void *context, size_t index), void *context) {
    task_queue queue = {.task = task, .context = context, .count = count};
    pthread_t helpers[MAX_THREADS];
    size_t wanted = count > 1 ? tsr_min(count, tsr_thread_limit()) - 1 : 0, started = 0;
    while (started < wanted && tsr_thread_start(&helpers[started], drain, &queue) == 0)
        started++;
    drain(&queue);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}
