#include "base/threads.h"

#include <signal.h>

#include "base/base.h"

/* Waking a thread takes about as long as a short loop does. So a thread polls for a while before it sleeps. */
enum { POLL_NS = 150000 };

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

typedef struct tsr_loop {
    tsr_task task;
    void *context;
    size_t count;
    atomic_size_t next;
} task_loop;

static void drain(task_loop *loop) {
    for (size_t i; (i = atomic_fetch_add(&loop->next, 1)) < loop->count;)
        loop->task(loop->context, i);
}

/* These two are called with the mutex held. */
static void announce(tsr_crew *crew) {
    crew->changes++;
    pthread_cond_broadcast(&crew->changed);
}

static void await_change(tsr_crew *crew) {
    unsigned seen = crew->changes;
    pthread_mutex_unlock(&crew->mutex);
    for (int64_t start = tsr_now_ns(); tsr_now_ns() - start < POLL_NS;)
        if (crew->changes != seen && pthread_mutex_trylock(&crew->mutex) == 0)
            return;
    pthread_mutex_lock(&crew->mutex);
    while (crew->changes == seen)
        pthread_cond_wait(&crew->changed, &crew->mutex);
}

static void take_part(tsr_crew *crew) {
    task_loop *loop = crew->loop;
    crew->busy++;
    pthread_mutex_unlock(&crew->mutex);
    drain(loop);
    pthread_mutex_lock(&crew->mutex);
    crew->loop = NULL;
    if (--crew->busy == 0)
        announce(crew);
}

static void *help(void *argument) {
    tsr_crew *crew = argument;
    pthread_mutex_lock(&crew->mutex);
    while (!crew->dismissed) {
        if (crew->loop)
            take_part(crew);
        else
            await_change(crew);
    }
    pthread_mutex_unlock(&crew->mutex);
    return NULL;
}

void tsr_crew_grow(tsr_crew *crew, size_t helpers) {
    if (crew->size == 0)
        *crew = (tsr_crew){.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    while (crew->size < helpers && tsr_thread_start(&crew->helpers[crew->size], help, crew) == 0)
        crew->size++;
}

void tsr_crew_run(tsr_crew *crew, size_t count, tsr_task task, void *context) {
    task_loop loop = {.task = task, .context = context, .count = count};
    if (crew->size == 0) {
        drain(&loop);
        return;
    }
    pthread_mutex_lock(&crew->mutex);
    crew->loop = &loop;
    announce(crew);
    take_part(crew);
    while (crew->busy > 0)
        await_change(crew);
    pthread_mutex_unlock(&crew->mutex);
}

void tsr_crew_dismiss(tsr_crew *crew) {
    if (crew->size == 0)
        return;
    pthread_mutex_lock(&crew->mutex);
    crew->dismissed = true;
    announce(crew);
    pthread_mutex_unlock(&crew->mutex);
    while (crew->size > 0)
        pthread_join(crew->helpers[--crew->size], NULL);
    *crew = (tsr_crew){0};
}
