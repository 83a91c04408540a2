/* Jobs that run on several threads, and are collected in the order of their submission. Each job has a slot, by which
 * the owner keeps its input, output and buffers. So memory is bounded, and buffers are used again. */
#ifndef TSR_REMOTE_QUEUE_H
#define TSR_REMOTE_QUEUE_H

#include "base/base.h"
#include "base/threads.h"

enum { TSR_MAX_SLOTS = 16 };

typedef tsr_status (*tsr_job_runner)(void *context, size_t slot, tsr_error *err);

/* It has one owner, and must not move. */
typedef struct {
    tsr_job_runner run;
    void *context;
    size_t slot_count, thread_limit, thread_count;
    pthread_t threads[TSR_MAX_SLOTS];
    uint64_t collected;

    pthread_mutex_t mutex; /* Guards the rest. */
    pthread_cond_t has_work, has_result;
    uint64_t submitted, started;
    bool closing;
    bool finished[TSR_MAX_SLOTS];
    tsr_error outcomes[TSR_MAX_SLOTS];
} tsr_queue;

void tsr_queue_open(tsr_queue *queue, size_t threads, size_t slots, tsr_job_runner run, void *context);

static inline bool tsr_queue_is_empty(const tsr_queue *queue) {
    return queue->submitted == queue->collected;
}

static inline bool tsr_queue_is_full(const tsr_queue *queue) {
    return queue->submitted - queue->collected == queue->slot_count;
}

/* The slot to fill for the next job, in a queue that is not full. */
static inline size_t tsr_queue_next_slot(const tsr_queue *queue) {
    return queue->submitted % queue->slot_count;
}

tsr_status tsr_queue_submit(tsr_queue *queue, tsr_error *err);

/* Waits for the oldest job of a queue that is not empty, and returns what it did. Its slot, which `slot` gets unless
 * NULL, is free again. */
tsr_status tsr_queue_collect(tsr_queue *queue, size_t *slot, tsr_error *err);

/* Waits for the jobs that are running, and forgets the others. */
void tsr_queue_close(tsr_queue *queue);

#endif
