#include "device/cuda/lane.h"

/* A copy costs the driver as much time as some 64 KiB take on the bus. So shorter sends share a slot, which goes up in
 * one copy, with a table from which a kernel moves each run to its place:
 *
 *     | run | run | run | ... | tsr_gpu_move for each |     Runs start at multiples of 16. */
#define SMALL_SEND (64 * TSR_KIB)
#define SHARED_BYTES (512 * TSR_KIB)
enum { RUN_ALIGNMENT = 16 };

/* A longer memcpy may bypass the cache, which is where the GPU should find the slot. */
#define COPY_STEP (256 * TSR_KIB)

/* A sink may spread a piece over all cores, which pays only if the piece is large. */
#define WIDE_SLOT_SIZE (16 * TSR_MIB)

struct tsr_pinned_part {
    uint8_t slots[2][TSR_SLOT_SIZE];
    tsr_hash_tables tables;
};

struct tsr_remote_part {
    tsr_scratch scratch;
    uint8_t shared_slot[SHARED_BYTES + TSR_SLOT_RUNS * sizeof(tsr_gpu_move)];
    tsr_hash_tables tables;
};

#define CALL(self, err, ...) TSR_CUDA(&(self)->gpu->driver, (err), __VA_ARGS__)

/* ---- Lifetime ---- */

/* Each handle is kept only once its call has succeeded: the driver promises nothing of an output after a failure. */
static tsr_status create_event(const tsr_gpu_lane *self, void **out, tsr_error *err) {
    void *event;
    TSR_TRY(CALL(self, err, cuEventCreate, &event, TSR_CU_EVENT_NO_TIMING));
    *out = event;
    return TSR_OK;
}

static tsr_status equip(tsr_gpu_lane *self, tsr_error *err) {
    void *made;
    TSR_TRY(tsr_gpu_alloc(self->gpu, sizeof *self->remote, &made, err));
    self->remote = made;
    TSR_TRY(CALL(self, err, cuMemHostAlloc, &made, sizeof *self->pinned, TSR_CU_HOST_PORTABLE));
    self->pinned = made;
    TSR_TRY(CALL(self, err, cuStreamCreate, &made, TSR_CU_STREAM_NON_BLOCKING));
    self->stream = made;
    for (size_t i = 0; i < 2; i++) {
        self->slots[i].bytes = self->pinned->slots[i];
        TSR_TRY(create_event(self, &self->slots[i].free_again, err));
    }
    self->current = self->slots;
    self->lane.scratch = &self->remote->scratch;
    self->batch.pinned = &self->pinned->tables;
    self->batch.remote = &self->remote->tables;
    return create_event(self, &self->ready, err);
}

tsr_status tsr_gpu_lane_create(tsr_device *device, const tsr_gpu *gpu, tsr_gpu_lane **out, tsr_error *err) {
    tsr_gpu_lane *self = calloc(1, sizeof *self);
    if (!self)
        return tsr_out_of_memory(err);
    self->lane.device = device;
    self->gpu = gpu;
    tsr_status status = equip(self, err);
    if (status == TSR_OK)
        *out = self;
    else
        tsr_gpu_lane_destroy(self, true);
    return status;
}

static void release(int (*call)(void *), void *handle) {
    if (handle)
        call(handle);
}

void tsr_gpu_lane_destroy(tsr_gpu_lane *self, bool has_context) {
    const tsr_cuda_driver *driver = &self->gpu->driver;
    if (has_context) {
        release(driver->cuEventDestroy_v2, self->ready);
        release(driver->cuEventDestroy_v2, self->slots[0].free_again);
        release(driver->cuEventDestroy_v2, self->slots[1].free_again);
        release(driver->cuStreamDestroy_v2, self->stream);
        release(driver->cuMemFreeHost, self->wide_slots);
        release(driver->cuMemFreeHost, self->pinned);
        if (self->remote)
            driver->cuMemFree_v2((uintptr_t)self->remote);
    }
    free(self);
}

tsr_status tsr_gpu_lane_follow(tsr_gpu_lane *self, void *stream, tsr_error *err) {
    TSR_TRY(CALL(self, err, cuEventRecord, self->ready, stream));
    return CALL(self, err, cuStreamWaitEvent, self->stream, self->ready, 0);
}

/* ---- Slots ---- */

static void empty(tsr_slot *slot) {
    slot->used = slot->count = 0;
    slot->fetched = false;
}

void tsr_gpu_lane_reset(tsr_gpu_lane *self) {
    self->gpu->driver.cuStreamSynchronize(self->stream); /* If that fails, the context has stopped all work. */
    empty(&self->slots[0]);
    empty(&self->slots[1]);
    self->batch.count = 0;
}

static bool has_room(const tsr_slot *slot, size_t size, size_t capacity) {
    return slot->count < TSR_SLOT_RUNS && slot->used + size <= capacity;
}

/* Returns where the run's bytes lie. */
static uint8_t *add_run(tsr_slot *slot, void *to, size_t size) {
    tsr_slot_run run = slot->runs[slot->count++] = (tsr_slot_run){to, slot->used, size};
    slot->used += tsr_align_up(size, RUN_ALIGNMENT);
    return slot->bytes + run.offset;
}

/* For a slot whose copies have all finished. */
static void unload(tsr_slot *slot) {
    for (size_t i = 0; slot->fetched && i < slot->count; i++)
        memcpy(slot->runs[i].to, slot->bytes + slot->runs[i].offset, slot->runs[i].size);
    empty(slot);
}

/* Leaves the current slot to its copies, and waits until the other is free. */
static tsr_status swap_slots(tsr_gpu_lane *self, tsr_error *err) {
    TSR_TRY(CALL(self, err, cuEventRecord, self->current->free_again, self->stream));
    self->current = &self->slots[self->current == self->slots];
    TSR_TRY(CALL(self, err, cuEventSynchronize, self->current->free_again));
    unload(self->current);
    return TSR_OK;
}

/* ---- Sending ---- */

static tsr_status send_shared_slot(tsr_gpu_lane *self, tsr_error *err) {
    const tsr_slot *slot = self->current;
    const uint64_t remote = (uintptr_t)self->remote->shared_slot;
    for (size_t i = 0; i < slot->count; i++) {
        tsr_gpu_move move = {remote + slot->runs[i].offset, (uintptr_t)slot->runs[i].to, slot->runs[i].size};
        memcpy(slot->bytes + slot->used + i * sizeof move, &move, sizeof move);
    }
    size_t size = slot->used + slot->count * sizeof(tsr_gpu_move);
    TSR_TRY(tsr_gpu_copy_up(self->gpu, self->remote->shared_slot, slot->bytes, size, self->stream, err));
    tsr_move_launch launch = {.moves = remote + slot->used, .count = slot->count};
    return tsr_gpu_launch(self->gpu, self->gpu->kernels.move_runs, slot->count * TSR_MOVE_THREADS, &launch,
                          self->stream, err);
}

tsr_status tsr_gpu_lane_flush(tsr_gpu_lane *self, tsr_error *err) {
    const tsr_slot *slot = self->current;
    if (slot->count == 0 || slot->fetched)
        return TSR_OK;
    if (slot->count == 1)
        TSR_TRY(tsr_gpu_copy_up(self->gpu, slot->runs->to, slot->bytes, slot->runs->size, self->stream, err));
    else
        TSR_TRY(send_shared_slot(self, err));
    return swap_slots(self, err);
}

tsr_status tsr_gpu_send(tsr_lane *lane, void *to, const void *from, size_t size, tsr_error *err) {
    tsr_gpu_lane *self = (tsr_gpu_lane *)lane;
    bool small = size <= SMALL_SEND;
    if (!small || !has_room(self->current, size, SHARED_BYTES))
        TSR_TRY(tsr_gpu_lane_flush(self, err));
    uint8_t *room = add_run(self->current, to, size);
    for (size_t done = 0; done < size; done += COPY_STEP)
        memcpy(room + done, (const uint8_t *)from + done, tsr_min(COPY_STEP, size - done));
    return small ? TSR_OK : tsr_gpu_lane_flush(self, err);
}

tsr_status tsr_gpu_expect(tsr_lane *lane, const tsr_expectation *expected, tsr_error *err) {
    tsr_hash_batch *batch = &((tsr_gpu_lane *)lane)->batch;
    batch->expected[batch->count++] = *expected;
    return batch->count == TSR_BATCH_BLOCKS ? tsr_gpu_settle(lane, err) : TSR_OK;
}

tsr_status tsr_gpu_settle(tsr_lane *lane, tsr_error *err) {
    tsr_gpu_lane *self = (tsr_gpu_lane *)lane;
    TSR_TRY(tsr_gpu_lane_flush(self, err));
    TSR_TRY(tsr_hash_batch_check(&self->batch, self->gpu, self->stream, lane->mismatch, err));
    unload(&self->slots[0]);
    unload(&self->slots[1]);
    return TSR_OK;
}

/* ---- Fetching ---- */

tsr_status tsr_gpu_fetch(tsr_lane *lane, void *to, const void *from, size_t size, bool pinned, tsr_error *err) {
    tsr_gpu_lane *self = (tsr_gpu_lane *)lane;
    if (pinned) {
        TSR_TRY(tsr_gpu_copy_down(self->gpu, to, from, size, self->stream, err));
        /* With few large copies queued at a time, progress is real and cancelling prompt. */
        return size > TSR_SLOT_SIZE ? swap_slots(self, err) : TSR_OK;
    }
    if (!has_room(self->current, size, TSR_SLOT_SIZE))
        TSR_TRY(swap_slots(self, err));
    self->current->fetched = true;
    return tsr_gpu_copy_down(self->gpu, add_run(self->current, to, size), from, size, self->stream, err);
}

/* A run of device memory on its way through two buffers, which take turns. */
typedef struct {
    const uint8_t *data;
    size_t size, piece_size;
    uint8_t *buffers;
} outflow;

static tsr_status request_piece(tsr_gpu_lane *self, const outflow *flow, size_t index, tsr_error *err) {
    size_t at = index * flow->piece_size;
    if (at >= flow->size)
        return TSR_OK;
    TSR_TRY(tsr_gpu_copy_down(self->gpu, flow->buffers + index % 2 * flow->piece_size, flow->data + at,
                              tsr_min(flow->piece_size, flow->size - at), self->stream, err));
    return CALL(self, err, cuEventRecord, self->slots[index % 2].free_again, self->stream);
}

tsr_status tsr_gpu_stream(tsr_lane *lane, const void *data, size_t size, tsr_sink sink, tsr_error *err) {
    tsr_gpu_lane *self = (tsr_gpu_lane *)lane;
    bool wide = size > sizeof self->pinned->slots;
    if (wide && !self->wide_slots) {
        void *made;
        TSR_TRY(CALL(self, err, cuMemHostAlloc, &made, 2 * WIDE_SLOT_SIZE, TSR_CU_HOST_PORTABLE));
        self->wide_slots = made;
    }
    const outflow flow = {data, size, wide ? WIDE_SLOT_SIZE : TSR_SLOT_SIZE,
                          wide ? self->wide_slots : (uint8_t *)self->pinned->slots};
    TSR_TRY(request_piece(self, &flow, 0, err));
    for (size_t index = 0, at = 0; at < size; index++, at += flow.piece_size) {
        TSR_TRY(request_piece(self, &flow, index + 1, err));
        TSR_TRY(CALL(self, err, cuEventSynchronize, self->slots[index % 2].free_again));
        TSR_TRY(sink.write(sink.context, flow.buffers + index % 2 * flow.piece_size,
                           tsr_min(flow.piece_size, size - at), err));
    }
    return TSR_OK;
}
