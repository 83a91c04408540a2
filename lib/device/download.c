/* Copies from a device to the host, and the staging memory that they can be pinned to. */
#include "device/device.h"
#include "device/job.h"
#include "os/mapping.h"

#define PINNED_STEP (32 * TSR_MIB)

struct tsr_staging {
    uint8_t *data;
    size_t size;
    tsr_device *pinned_by; /* A counted reference, or NULL. */
};

tsr_status tsr_staging_open(size_t size, tsr_staging **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    tsr_staging *staging = malloc(sizeof *staging);
    size = size <= PTRDIFF_MAX ? tsr_align_up(tsr_max(size, 1), tsr_page_size()) : size;
    uint8_t *data = staging ? tsr_map_zeros(size) : NULL;
    if (!data) {
        free(staging);
        return tsr_out_of_memory(err);
    }
    tsr_advise(data, size, TSR_ADVISE_HUGE_PAGES);
    tsr_advise(data, size, TSR_ADVISE_ZEROS_IN_CHILD); /* fork() would copy every pinned page at once. */
    *staging = (tsr_staging){.data = data, .size = size};
    *out = staging;
    return TSR_OK;
}

void *tsr_staging_data(const tsr_staging *staging) {
    return staging->data;
}

tsr_status tsr_staging_pin(tsr_staging *staging, tsr_device *device, tsr_error *err) {
    TSR_NEED(staging && device, err);
    if (staging->pinned_by || device->backend->is_host)
        return TSR_OK;
    TSR_TRY(device->backend->enter(device, err));
    tsr_status status = device->backend->pin(device, staging->data, staging->size, err);
    device->backend->leave(device);
    if (status == TSR_OK)
        staging->pinned_by = tsr_device_retain(device);
    return status;
}

void tsr_staging_close(tsr_staging *staging) {
    if (!staging)
        return;
    tsr_device *device = staging->pinned_by;
    if (device && device->backend->enter(device, NULL) == TSR_OK) {
        device->backend->unpin(device, staging->data);
        device->backend->leave(device);
    }
    tsr_device_close(device);
    tsr_unmap_pages(staging->data, staging->size);
    free(staging);
}

typedef struct {
    tsr_job job;
    const tsr_device_range *ranges;
    const tsr_staging *staging; /* NULL unless it is pinned. */
} download;

static bool is_pinned(const download *self, const tsr_device_range *range) {
    if (!self->staging)
        return false;
    size_t offset = (uintptr_t)range->copy - (uintptr_t)self->staging->data;
    return offset <= self->staging->size && range->size <= self->staging->size - offset;
}

static tsr_status fetch_piece(void *context, tsr_lane *lane, tsr_job_piece piece, tsr_error *err) {
    download *self = context;
    const tsr_device_range *range = &self->ranges[piece.item];
    TSR_TRY(lane->device->backend->fetch(lane, (uint8_t *)range->copy + piece.begin,
                                         (const uint8_t *)range->data + piece.begin, piece.end - piece.begin,
                                         is_pinned(self, range), err));
    return tsr_job_advance(&self->job, piece.end - piece.begin, err);
}

static tsr_status plan_and_run(download *self, size_t count, tsr_error *err) {
    uint64_t through_slots = 0;
    for (size_t i = 0; i < count; i++) {
        const tsr_device_range *range = &self->ranges[i];
        if (range->size > 0 && !range->copy)
            return TSR_FAIL(err, TSR_ERR_ARGUMENT, "range %zu has nowhere to be copied to", i);
        TSR_TRY(tsr_device_check_range(self->job.device, "a range's data", range->data, range->size, 1, err));
        bool pinned = is_pinned(self, range);
        TSR_TRY(tsr_job_add(&self->job, i, 0, range->size, pinned ? PINNED_STEP : TSR_SLOT_SIZE, err));
        through_slots += pinned ? 0 : range->size;
    }
    return tsr_job_run(&self->job, through_slots, err);
}

tsr_status tsr_device_download(tsr_device *device, const tsr_device_range *ranges, size_t count,
                               const tsr_staging *staging, const tsr_device_options *options, tsr_error *err) {
    TSR_NEED(device && (ranges || count == 0), err);
    tsr_device_options ours;
    TSR_TRY(TSR_READ_SIZED(tsr_device_options, &ours, options, err));
    download self = {
        .job = {.device = device, .options = &ours, .work = fetch_piece, .context = &self},
        .ranges = ranges,
        .staging = staging && staging->pinned_by && !device->backend->is_host ? staging : NULL,
    };
    TSR_TRY(device->backend->enter(device, err));
    tsr_status status = plan_and_run(&self, count, err);
    device->backend->leave(device);
    tsr_job_free(&self.job);
    return status;
}
