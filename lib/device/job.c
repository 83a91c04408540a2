#include "device/job.h"

#include "os/parallel.h"

#define REPORT_STEP (4 * TSR_MIB)

tsr_status tsr_job_add(tsr_job *job, size_t item, uint64_t begin, uint64_t end, uint64_t step, tsr_error *err) {
    for (uint64_t size; begin < end; begin += size) {
        size = tsr_min(step - begin % step, end - begin);
        TSR_TRY(tsr_reserve(&job->pieces, &job->capacity, job->count + 1, sizeof *job->pieces, err));
        job->pieces[job->count++] = (tsr_job_piece){item, begin, begin + size};
        job->total += size;
    }
    return TSR_OK;
}

void tsr_job_free(tsr_job *job) {
    free(job->pieces);
}

tsr_status tsr_job_advance(tsr_job *job, uint64_t bytes, tsr_error *err) {
    uint64_t done = atomic_fetch_add(&job->done, bytes) + bytes;
    if (atomic_load(&job->failed))
        return TSR_FAIL(err, TSR_ERR_CANCELLED, "another thread has failed");
    if (!pthread_equal(pthread_self(), job->caller) || done - job->reported < REPORT_STEP)
        return TSR_OK;
    job->reported = done;
    return tsr_report(&job->options->progress, done, job->total, err);
}

static tsr_status take_pieces(tsr_job *job, tsr_lane *lane, tsr_error *err) {
    for (size_t i; (i = atomic_fetch_add(&job->next, 1)) < job->count;)
        TSR_TRY(job->work(job->context, lane, job->pieces[i], err));
    return job->device->backend->settle(lane, err);
}

static void run_lane(void *context, size_t index) {
    tsr_job *job = context;
    const tsr_backend *backend = job->device->backend;
    tsr_error failure;
    tsr_status status = backend->enter(job->device, &failure);
    if (status == TSR_OK) {
        status = take_pieces(job, job->lanes[index], &failure);
        backend->leave(job->device);
    }
    if (status != TSR_OK && !atomic_exchange(&job->failed, true))
        job->failure = failure;
}

/* Every job gets one lane. It gets more while the device has them to spare, and the memory to make them. */
static tsr_status open_lanes(tsr_job *job, size_t wanted, size_t *count, tsr_error *err) {
    tsr_device *device = job->device;
    do {
        tsr_error failure;
        if (device->backend->open_lane(device, job->options->stream, &job->lanes[*count], &failure) != TSR_OK)
            return *count > 0 && failure.status == TSR_ERR_MEMORY ? TSR_OK : tsr_pass(err, &failure);
        job->lanes[(*count)++]->mismatch = job->mismatch;
    } while (++device->open_lanes < device->backend->max_lanes && *count < wanted);
    return TSR_OK;
}

static tsr_status run_lanes(tsr_job *job, size_t count, tsr_error *err) {
    tsr_crew crew = {0};
    job->caller = pthread_self();
    tsr_crew_grow(&crew, count - 1);
    tsr_crew_run(&crew, count, run_lane, job);
    tsr_crew_dismiss(&crew);
    return atomic_load(&job->failed) ? tsr_pass(err, &job->failure) : TSR_OK;
}

tsr_status tsr_job_run(tsr_job *job, uint64_t busy_bytes, tsr_error *err) {
    tsr_device *device = job->device;
    size_t count = 0, wanted = tsr_min(tsr_ceil_div(busy_bytes, TSR_SLOT_SIZE), job->count);
    TSR_TRY(tsr_report(&job->options->progress, 0, job->total, err));
    TSR_TRY(device->backend->enter(device, err));
    tsr_status status = open_lanes(job, wanted > 1 ? tsr_min(wanted, tsr_disk_thread_limit()) : 1, &count, err);
    if (status == TSR_OK)
        status = run_lanes(job, count, err);
    for (; count > 0; device->open_lanes--)
        device->backend->close_lane(job->lanes[--count]);
    device->backend->leave(device);
    TSR_TRY(status);
    return tsr_report(&job->options->progress, job->total, job->total, err);
}
