/* Work in pieces, shared among threads that each have a lane to the device. */
#ifndef TSR_DEVICE_JOB_H
#define TSR_DEVICE_JOB_H

#include <pthread.h>

#include "base/threads.h"
#include "device/backend/backend.h"

/* Bytes [begin, end) of one of the caller's items. */
typedef struct {
    size_t item;
    uint64_t begin, end;
} tsr_job_piece;

/* The caller sets the first group, and zeroes the rest. */
typedef struct {
    tsr_device *device;
    const tsr_device_options *options;
    tsr_status (*work)(void *context, tsr_lane *lane, tsr_job_piece piece, tsr_error *err);
    tsr_mismatch_handler mismatch;
    void *context;

    tsr_job_piece *pieces;
    size_t count, capacity;
    uint64_t total;

    tsr_lane *lanes[TSR_MAX_THREADS];
    pthread_t caller;
    uint64_t reported;
    atomic_size_t next;
    atomic_uint_least64_t done;
    atomic_bool failed;
    tsr_error failure; /* The first. */
} tsr_job;

/* Adds bytes [begin, end) of an item, cut at the multiples of `step`. */
tsr_status tsr_job_add(tsr_job *job, size_t item, uint64_t begin, uint64_t end, uint64_t step, tsr_error *err);

/* Does every piece, and settles the lanes. It takes a thread for each slot's worth of `busy_bytes`, which are those
 * that the CPU must touch. */
tsr_status tsr_job_run(tsr_job *job, uint64_t busy_bytes, tsr_error *err);

/* For `work` to count what it has done. Fails once the job is cancelled, or has failed elsewhere. */
tsr_status tsr_job_advance(tsr_job *job, uint64_t bytes, tsr_error *err);

void tsr_job_free(tsr_job *job);

#endif
