#include "device/transfer.h"

#include "base/hash.h"
#include "device/backend/host.h"
#include "device/device.h"
#include "device/job.h"
#include "os/fault_guard.h"
#include "quant/values.h"
#include "tensor/view.h"

#define OWN_BLOCK_SIZE (256 * TSR_KIB) /* For bytes that have no stored checksums. */
#define NO_TENSOR SIZE_MAX

typedef enum { VERIFY_ON_HOST, LOAD, COMPARE } purpose;

/* One pass over all the tensors. */
typedef struct {
    tsr_job job;
    purpose purpose;
    const tsr_route *routes;
    tsr_payload_finder find;
    bool verified_already;
    tsr_fault_guard guard;
    atomic_size_t damaged; /* A tensor that has failed, or NO_TENSOR. */
    bool *differs;         /* Set by several threads. */
} pass;

/* One thread's work on one piece. */
typedef struct {
    pass *pass;
    tsr_lane *lane;
    const tsr_route *route;
    tsr_job_piece piece; /* In the payload's bytes if that is the source. A stream moves it along. */
    tsr_payload payload; /* Zeroed for other sources. */
} delivery;

static const char *name_of(const tsr_route *route) {
    return tsr_view_name(route->request.view);
}

/* ---- Verifying ---- */

static tsr_status report_mismatch(void *context, const tsr_expectation *expected, uint64_t found, tsr_error *err) {
    pass *self = context;
    if (self->purpose == COMPARE) {
        __atomic_store_n(&self->differs[expected->tensor], true, __ATOMIC_RELAXED);
        return TSR_OK;
    }
    self->damaged = expected->tensor;
    return TSR_FAIL(err, TSR_ERR_CORRUPT,
                    "tensor '%s' is damaged in memory or on its way: %" PRIu64 " bytes arrived at %p with checksum "
                    "%016" PRIx64 ", expected %016" PRIx64,
                    name_of(&self->routes[expected->tensor]), expected->size, expected->data, found,
                    expected->checksum);
}

static uint64_t stored_checksum(const tsr_payload *payload, uint64_t position) {
    return tsr_load_word(payload->checksums + position / payload->block_size * sizeof(uint64_t));
}

/* Of the block of a payload that starts at `begin`. */
static uint64_t block_end(const tsr_payload *payload, uint64_t begin) {
    return tsr_min(begin + payload->block_size, payload->bytes.size);
}

/* A block that the piece cuts cannot be verified on the device, where only part of it goes. */
static tsr_status verify_on_host(const delivery *self, bool only_cut_blocks, tsr_error *err) {
    const tsr_payload *payload = &self->payload;
    const tsr_job_piece *piece = &self->piece;
    for (uint64_t at = piece->begin - piece->begin % payload->block_size; at < piece->end; at += payload->block_size) {
        uint64_t end = block_end(payload, at);
        if (only_cut_blocks && at >= piece->begin && end <= piece->end)
            continue;
        if (tsr_hash(payload->bytes.data + at, end - at) != stored_checksum(payload, at)) {
            self->pass->damaged = piece->item;
            return TSR_FAIL(err, TSR_ERR_CORRUPT,
                            "tensor '%s' is damaged: bytes %" PRIu64 " to %" PRIu64 " of it fail their checksum",
                            name_of(self->route), at, end);
        }
    }
    return TSR_OK;
}

/* Whether what is in the device's memory gets hashed. A plain copy of bytes that were just verified cannot go wrong. */
static bool checks_device(const delivery *self) {
    const pass *whole = self->pass;
    if (whole->purpose == COMPARE)
        return true;
    if (self->route->skips_verify)
        return false;
    return !whole->job.device->backend->is_host || (self->route->source == TSR_FROM_STORE && !whole->verified_already);
}

/* Has the device check the piece, which is `bytes` on the host, and `remote` there. */
static tsr_status expect_piece(const delivery *self, const uint8_t *bytes, const uint8_t *remote, tsr_error *err) {
    const tsr_payload *payload = &self->payload;
    const tsr_job_piece *piece = &self->piece;
    const uint64_t block_size = payload->checksums ? payload->block_size : OWN_BLOCK_SIZE;
    for (uint64_t at = piece->begin, size; at < piece->end; at += size) {
        size = tsr_min(block_size - at % block_size, piece->end - at);
        bool is_stored_block = payload->checksums && at % block_size == 0 && at + size == block_end(payload, at);
        uint64_t checksum =
            is_stored_block ? stored_checksum(payload, at) : tsr_hash(bytes + (at - piece->begin), size);
        tsr_expectation expected = {remote + (at - piece->begin), size, checksum, piece->item};
        TSR_TRY(self->lane->device->backend->expect(self->lane, &expected, err));
    }
    return TSR_OK;
}

/* ---- Expanding int8 ---- */

/* Sends `count` scales to the scratch, as f64, from channel `first` on. */
static tsr_status send_scales(const delivery *self, uint64_t first, uint64_t count, tsr_error *err) {
    const tsr_backend *backend = self->lane->device->backend;
    const tsr_channels *channels = &self->route->channels;
    tsr_f64 buffer[TSR_CHUNK];
    tsr_span span = {.type = channels->type,
                     .base = channels->scales,
                     .unit_stride = channels->type->unit_bytes,
                     .step = channels->axis.step};
    for (uint64_t done = 0; done < count; done += span.count) {
        uint64_t channel = (first + done) % channels->axis.count;
        span.first = channels->axis.first + channel * (uint64_t)channels->axis.step;
        span.count = tsr_min(tsr_min(count - done, channels->axis.count - channel), TSR_CHUNK);
        const tsr_f64 *scales = tsr_span_f64(&span, false, buffer);
        double *remote = self->lane->scratch->scales + done;
        size_t size = span.count * sizeof(double);
        TSR_TRY(backend->send(self->lane, remote, scales, size, err));
        if (checks_device(self))
            TSR_TRY(backend->expect(self->lane,
                                    &(tsr_expectation){remote, size, tsr_hash(scales, size), self->piece.item}, err));
    }
    return TSR_OK;
}

/* Turns the codes in the scratch into the tensor's values from `position` on, and leaves the scratch free. */
static tsr_status expand(const delivery *self, uint64_t position, tsr_error *err) {
    const tsr_backend *backend = self->lane->device->backend;
    const tsr_device_tensor *request = &self->route->request;
    const tsr_channels *channels = &self->route->channels;
    tsr_expansion expansion = {
        .codes = self->lane->scratch->codes,
        .count = self->piece.end - self->piece.begin,
        .scales = self->lane->scratch->scales,
        .run = channels->run,
        .skip = position % channels->run,
        .to = request->to,
        .values = (uint8_t *)request->data + position * tsr_dtype_describe(request->to)->unit_bytes,
    };
    expansion.scale_count =
        tsr_min(tsr_ceil_div(expansion.skip + expansion.count, channels->run), channels->axis.count);
    TSR_TRY(send_scales(self, position / channels->run, expansion.scale_count, err));
    TSR_TRY(backend->expand(self->lane, &expansion, err));
    return backend->settle(self->lane, err);
}

/* ---- Pieces ---- */

/* Takes the piece, of at most a slot, from `bytes`. */
static tsr_status deliver(const delivery *self, const uint8_t *bytes, tsr_error *err) {
    const tsr_route *route = self->route;
    const uint64_t position = self->piece.begin - route->offset;
    const bool expands = route->channels.type != NULL;
    uint8_t *remote = expands ? (uint8_t *)self->lane->scratch->codes : (uint8_t *)route->request.data + position;
    if (self->pass->purpose == LOAD)
        TSR_TRY(self->lane->device->backend->send(self->lane, remote, bytes, self->piece.end - self->piece.begin, err));
    if (checks_device(self))
        TSR_TRY(expect_piece(self, bytes, remote, err));
    return expands ? expand(self, position, err) : TSR_OK;
}

static tsr_status read_map(void *context, tsr_error *err) {
    const delivery *self = context;
    const bool only_verifies = self->pass->purpose == VERIFY_ON_HOST;
    if (!self->route->skips_verify)
        TSR_TRY(verify_on_host(self, !only_verifies, err));
    return only_verifies ? TSR_OK : deliver(self, self->payload.bytes.data + self->piece.begin, err);
}

/* Asking the kernel to read the pages first, as a lookup does, would slow a warm load markedly. So faults are caught.
 */
static tsr_status deliver_from_store(delivery *self, tsr_error *err) {
    const tsr_route *route = self->route;
    bool needs_checksums = !route->skips_verify || self->pass->purpose == COMPARE;
    TSR_TRY(self->pass->find(route->request.view, needs_checksums, &self->payload, err));
    if (self->pass->purpose == VERIFY_ON_HOST && self->payload.verify_once)
        return self->payload.verify_once(route->request.view, self->piece.begin, self->piece.end, err);
    tsr_status status;
    if (tsr_guard_try(self->payload.mapped, read_map, self, &status, err))
        return status;
    self->pass->damaged = self->piece.item;
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "tensor '%s' is damaged: its file was cut short, or cannot be read",
                    name_of(route));
}

static tsr_status deliver_streamed(void *context, const void *data, size_t size, tsr_error *err) {
    delivery *self = context;
    for (size_t done = 0, step; done < size; done += step, self->piece.begin += step) {
        step = tsr_min(size - done, TSR_SLOT_SIZE);
        self->piece.end = self->piece.begin + step;
        TSR_TRY(deliver(self, (const uint8_t *)data + done, err));
        TSR_TRY(tsr_job_advance(&self->pass->job, step, err));
    }
    return TSR_OK;
}

static tsr_status stop_stream(void *context, const void *data, size_t size, tsr_error *err) {
    (void)context, (void)data, (void)size, (void)err;
    return TSR_ERR_CANCELLED;
}

/* A stream verifies all of its bytes before it gives the first. */
static tsr_status verify_streamed(const tsr_route *route, tsr_error *err) {
    tsr_status status = tsr_route_stream(route, (tsr_sink){stop_stream, NULL}, err);
    return status == TSR_ERR_CANCELLED ? TSR_OK : status;
}

static bool is_streamed(const tsr_route *route) {
    return route->source == TSR_FROM_COPY || route->source == TSR_FROM_CONVERSION;
}

static tsr_status do_piece(void *context, tsr_lane *lane, tsr_job_piece piece, tsr_error *err) {
    pass *self = context;
    const tsr_route *route = &self->routes[piece.item];
    delivery work = {.pass = self, .lane = lane, .route = route, .piece = piece};
    if (route->source == TSR_FROM_STORE)
        TSR_TRY(deliver_from_store(&work, err));
    else if (self->purpose == VERIFY_ON_HOST)
        TSR_TRY(is_streamed(route) ? verify_streamed(route, err) : TSR_OK);
    else if (route->source == TSR_FROM_MEMORY)
        TSR_TRY(deliver(&work, route->memory + piece.begin, err));
    else
        return tsr_route_stream(route, (tsr_sink){deliver_streamed, &work}, err);
    return tsr_job_advance(&self->job, piece.end - piece.begin, err);
}

/* ---- Passes ---- */

/* If the store finds the damage too, it can say where on the disk that is, and will open the file anew on a refresh. */
static tsr_status let_store_explain(const tsr_route *route, tsr_error *err) {
    tsr_selection selection;
    tsr_error finding;
    const tsr_device_tensor *request = &route->request;
    if (tsr_view_select(request->view, request->ranges, request->range_count, &selection, &finding) == TSR_ERR_CORRUPT)
        tsr_pass(err, &finding);
    return TSR_ERR_CORRUPT;
}

/* `self` has its purpose, routes, finder and output. */
static tsr_status run_pass(pass *self, tsr_device *device, size_t count, const tsr_device_options *options,
                           tsr_error *err) {
    self->job = (tsr_job){
        .device = device, .options = options, .work = do_piece, .mismatch = {report_mismatch, self}, .context = self};
    self->damaged = NO_TENSOR;
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < count; i++) {
        const tsr_route *route = &self->routes[i];
        uint64_t step = is_streamed(route) ? UINT64_MAX : TSR_SLOT_SIZE;
        status = tsr_job_add(&self->job, i, route->offset, route->offset + route->size, step, err);
    }
    if (status == TSR_OK) {
        tsr_guard_raise(&self->guard);
        status = tsr_job_run(&self->job, self->job.total, err);
        tsr_guard_lower(&self->guard);
    }
    tsr_job_free(&self->job);
    return status == TSR_ERR_CORRUPT && self->damaged != NO_TENSOR
               ? let_store_explain(&self->routes[self->damaged], err)
               : status;
}

static tsr_status check_place(tsr_device *device, const tsr_route *route, tsr_error *err) {
    const tsr_device_tensor *request = &route->request;
    if (request->capacity < route->device_size)
        return TSR_FAIL(err, TSR_ERR_BUFFER, "tensor '%s' needs %" PRIu64 " bytes, but its place has %zu",
                        name_of(route), route->device_size, request->capacity);
    tsr_status status = tsr_device_check_range(device, "its place", request->data, route->device_size, 1, err);
    return status != TSR_OK && err ? TSR_FAIL(err, status, "tensor '%s': %s", name_of(route), err->message) : status;
}

static tsr_status check_places(tsr_device *device, const tsr_route *routes, size_t count, tsr_error *err) {
    TSR_TRY(device->backend->enter(device, err));
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < count; i++)
        status = check_place(device, &routes[i], err);
    device->backend->leave(device);
    return status;
}

static tsr_status plan_and_run(tsr_device *device, const tsr_device_tensor *tensors, tsr_route *routes, size_t count,
                               const tsr_device_options *options, tsr_payload_finder find, bool *differs,
                               tsr_error *err) {
    const bool only_verifies = !differs && options->verify_only, verifies = !differs && options->verify_first;
    const bool may_expand = !differs && !only_verifies && !device->backend->is_host;
    for (size_t i = 0; i < count; i++) {
        const void *given = (const uint8_t *)tensors + i * tensors->struct_size;
        TSR_TRY(TSR_READ_SIZED(tsr_device_tensor, &routes[i].request, given, err));
        TSR_TRY(tsr_route_plan(&routes[i], find, may_expand, err));
    }
    if (!only_verifies)
        TSR_TRY(check_places(device, routes, count, err));

    pass work = {.purpose = VERIFY_ON_HOST, .routes = routes, .find = find, .differs = differs};
    if (verifies || only_verifies)
        TSR_TRY(run_pass(&work, &(tsr_device){.backend = &tsr_host_backend}, count, options, err));
    work.purpose = differs ? COMPARE : LOAD;
    work.verified_already = verifies;
    return only_verifies ? TSR_OK : run_pass(&work, device, count, options, err);
}

tsr_status tsr_device_transfer(tsr_device *device, const tsr_device_tensor *tensors, size_t count,
                               const tsr_device_options *options, tsr_payload_finder find, bool *differs,
                               tsr_error *err) {
    tsr_device_options ours;
    TSR_TRY(TSR_READ_SIZED(tsr_device_options, &ours, options, err));
    if (count == 0)
        return TSR_OK;
    tsr_route *routes = calloc(count, sizeof *routes);
    if (!routes)
        return tsr_out_of_memory(err);
    if (differs)
        memset(differs, 0, count * sizeof *differs);
    tsr_status status = plan_and_run(device, tensors, routes, count, &ours, find, differs, err);
    free(routes);
    return status;
}
