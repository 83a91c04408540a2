#include "device/backend/host.h"

#include "base/hash.h"
#include "base/threads.h"

static void destroy(tsr_device *device) {
    free(device);
}

static tsr_status enter(tsr_device *device, tsr_error *err) {
    (void)device, (void)err;
    return TSR_OK;
}

static void leave(tsr_device *device) {
    (void)device;
}

static tsr_status allocate(tsr_device *device, size_t size, void **out, tsr_error *err) {
    (void)device;
    return posix_memalign(out, TSR_ALIGNMENT, size) == 0 ? TSR_OK : tsr_out_of_memory(err);
}

static void release(tsr_device *device, void *data) {
    (void)device;
    free(data);
}

static tsr_status check_range(tsr_device *device, const void *data, size_t size, tsr_error *err) {
    (void)device, (void)data, (void)size, (void)err;
    return TSR_OK;
}

static tsr_status open_lane(tsr_device *device, void *stream, tsr_lane **out, tsr_error *err) {
    (void)stream;
    if (!(*out = malloc(sizeof **out)))
        return tsr_out_of_memory(err);
    **out = (tsr_lane){.device = device};
    return TSR_OK;
}

static void close_lane(tsr_lane *lane) {
    free(lane);
}

static tsr_status settle(tsr_lane *lane, tsr_error *err) {
    (void)lane, (void)err;
    return TSR_OK;
}

static tsr_status send(tsr_lane *lane, void *to, const void *from, size_t size, tsr_error *err) {
    (void)lane, (void)err;
    memcpy(to, from, size);
    return TSR_OK;
}

static tsr_status expect(tsr_lane *lane, const tsr_expectation *expected, tsr_error *err) {
    uint64_t found = tsr_hash(expected->data, expected->size);
    return found == expected->checksum ? TSR_OK : lane->mismatch.report(lane->mismatch.context, expected, found, err);
}

static tsr_status fetch(tsr_lane *lane, void *to, const void *from, size_t size, bool pinned, tsr_error *err) {
    (void)pinned;
    return send(lane, to, from, size, err);
}

const tsr_backend tsr_host_backend = {
    .is_host = true,
    .max_lanes = TSR_MAX_THREADS,
    .destroy = destroy,
    .enter = enter,
    .leave = leave,
    .alloc = allocate,
    .free = release,
    .check_range = check_range,
    .open_lane = open_lane,
    .close_lane = close_lane,
    .settle = settle,
    .send = send,
    .expect = expect,
    .fetch = fetch,
};

tsr_status tsr_host_open(int ordinal, tsr_device **out, tsr_error *err) {
    if (ordinal != 0)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the host's ordinal is %d, expected 0", ordinal);
    if (!(*out = calloc(1, sizeof **out)))
        return tsr_out_of_memory(err);
    (*out)->backend = &tsr_host_backend;
    return TSR_OK;
}
