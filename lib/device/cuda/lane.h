/* A lane to a GPU: a stream, and two pinned slots, of which the thread works on one while the other is in flight. */
#ifndef TSR_DEVICE_CUDA_LANE_H
#define TSR_DEVICE_CUDA_LANE_H

#include "device/cuda/hashing.h"

enum { TSR_SLOT_RUNS = 2048 };

/* Where some bytes of a slot belong, on the device if they are sent and on the host if they are fetched. */
typedef struct {
    void *to;
    size_t offset, size;
} tsr_slot_run;

typedef struct {
    uint8_t *bytes;
    void *free_again; /* An event, recorded after the last copy from or to the slot. */
    bool fetched;
    size_t used, count;
    tsr_slot_run runs[TSR_SLOT_RUNS];
} tsr_slot;

typedef struct tsr_gpu_lane {
    tsr_lane lane;
    const tsr_gpu *gpu;
    struct tsr_gpu_lane *next; /* Among the idle ones. */
    void *stream;
    void *ready; /* An event, recorded on the caller's stream. */
    struct tsr_pinned_part *pinned;
    struct tsr_remote_part *remote;
    uint8_t *wide_slots; /* Pinned when a large tensor is first streamed. */
    tsr_slot slots[2];
    tsr_slot *current; /* Never in flight. */
    tsr_hash_batch batch;
} tsr_gpu_lane;

/* All of these need the GPU's context. Only to destroy a lane in a forked child is `has_context` false. */
tsr_status tsr_gpu_lane_create(tsr_device *device, const tsr_gpu *gpu, tsr_gpu_lane **out, tsr_error *err);
void tsr_gpu_lane_destroy(tsr_gpu_lane *self, bool has_context);

/* Makes the lane's work from now on wait for what is queued on `stream`. */
tsr_status tsr_gpu_lane_follow(tsr_gpu_lane *self, void *stream, tsr_error *err);

/* Waits for what was started, and forgets what was put off. */
void tsr_gpu_lane_reset(tsr_gpu_lane *self);

/* Queues the small sends that were put off, as must be done before a kernel reads them. */
tsr_status tsr_gpu_lane_flush(tsr_gpu_lane *self, tsr_error *err);

/* These are described with tsr_backend. */
tsr_status tsr_gpu_settle(tsr_lane *lane, tsr_error *err);
tsr_status tsr_gpu_send(tsr_lane *lane, void *to, const void *from, size_t size, tsr_error *err);
tsr_status tsr_gpu_expect(tsr_lane *lane, const tsr_expectation *expected, tsr_error *err);
tsr_status tsr_gpu_fetch(tsr_lane *lane, void *to, const void *from, size_t size, bool pinned, tsr_error *err);
tsr_status tsr_gpu_stream(tsr_lane *lane, const void *data, size_t size, tsr_sink sink, tsr_error *err);

#endif
