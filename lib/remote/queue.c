#include "remote/queue.h"

void tsr_queue_open(tsr_queue *queue, size_t threads, size_t slots, tsr_job_runner run, void *context) {
    *queue = (tsr_queue){.run = run,
                         .context = context,
                         .slot_count = slots,
                         .thread_limit = threads,
                         .mutex = PTHREAD_MUTEX_INITIALIZER,
                         .has_work = PTHREAD_COND_INITIALIZER,
                         .has_result = PTHREAD_COND_INITIALIZER};
}

static void *run_jobs(void *argument) {
    tsr_queue *queue = argument;
    pthread_mutex_lock(&queue->mutex);
    while (!queue->closing) {
        if (queue->started == queue->submitted) {
            pthread_cond_wait(&queue->has_work, &queue->mutex);
            continue;
        }
        size_t slot = queue->started++ % queue->slot_count;
        pthread_mutex_unlock(&queue->mutex);
        tsr_status status = queue->run(queue->context, slot, &queue->outcomes[slot]);
        pthread_mutex_lock(&queue->mutex);
        queue->outcomes[slot].status = status;
        queue->finished[slot] = true;
        pthread_cond_signal(&queue->has_result);
    }
    pthread_mutex_unlock(&queue->mutex);
    return NULL;
}

tsr_status tsr_queue_submit(tsr_queue *queue, tsr_error *err) {
    if (queue->thread_count < queue->thread_limit) {
        int code = tsr_thread_start(&queue->threads[queue->thread_count], run_jobs, queue);
        queue->thread_count += code == 0;
        if (queue->thread_count == 0)
            return tsr_fail_system(err, code, "start", "a thread");
    }
    pthread_mutex_lock(&queue->mutex);
    queue->finished[queue->submitted++ % queue->slot_count] = false;
    pthread_cond_signal(&queue->has_work);
    pthread_mutex_unlock(&queue->mutex);
    return TSR_OK;
}

tsr_status tsr_queue_collect(tsr_queue *queue, size_t *slot, tsr_error *err) {
    size_t oldest = queue->collected++ % queue->slot_count;
    pthread_mutex_lock(&queue->mutex);
    while (!queue->finished[oldest])
        pthread_cond_wait(&queue->has_result, &queue->mutex);
    pthread_mutex_unlock(&queue->mutex);
    if (slot)
        *slot = oldest;
    return queue->outcomes[oldest].status == TSR_OK ? TSR_OK : tsr_pass(err, &queue->outcomes[oldest]);
}

void tsr_queue_close(tsr_queue *queue) {
    pthread_mutex_lock(&queue->mutex);
    queue->closing = true;
    pthread_cond_broadcast(&queue->has_work);
    pthread_mutex_unlock(&queue->mutex);
    while (queue->thread_count > 0)
        pthread_join(queue->threads[--queue->thread_count], NULL);
}
