#include "remote/push/upload.h"

#include "base/hash.h"
#include "remote/queue.h"

#define OBJECT_SIZE (8 * TSR_MIB)
#define LEAST_RAW_SHARE (32 * TSR_MIB)

/* A run of parcels, of at most TSR_SEGMENT raw bytes. */
typedef struct {
    const tsr_parcel *begin, *end;
    tsr_block_coder *coder;
    tsr_encoder coded;
} coding_job;

typedef struct {
    tsr_object *object; /* NULL until it has a piece. */
    tsr_encoder bytes;
    uint64_t raw_bytes;
} sending_job;

typedef struct {
    tsr_tenancy *tenancy;
    tsr_cargo *cargo;
    const tsr_parcel *next, *end; /* Those that have not been submitted. */
    uint64_t raw_share; /* The most that one object covers, so that even a small delta is sent while it is made. */
    tsr_queue coding, sending;
    coding_job coding_jobs[TSR_MAX_SLOTS];
    sending_job sending_jobs[TSR_MAX_SLOTS];
    sending_job filling;
} upload;

static size_t raw_size(const tsr_parcel *parcel) {
    return tsr_size_of_segment(parcel->item->part.size, parcel->segment);
}

/* Where the base is damaged, a delta's block is coded without it. */
static tsr_status code_block(const upload *work, coding_job *job, const tsr_parcel *parcel, uint64_t begin,
                             tsr_error *err) {
    const tsr_cargo_item *item = parcel->item;
    uint64_t end = tsr_min(begin + TSR_CODED_BLOCK, item->part.size);
    const void *block, *base = NULL;
    TSR_TRY(tsr_part_read(work->cargo->snap, item->name, &item->part, begin, end, &block, err));
    if (parcel->as_delta)
        tsr_part_read(item->base.snap, item->name, &item->base.part, begin, end, &base, NULL);
    return tsr_block_encode(job->coder, item->part.dtype, tsr_bytes_of(block, end - begin), base, &job->coded, err);
}

static tsr_status code_parcels(void *context, size_t slot, tsr_error *err) {
    upload *work = context;
    coding_job *job = &work->coding_jobs[slot];
    if (!job->coder)
        TSR_TRY(tsr_block_coder_new(&job->coder, err));
    job->coded.size = 0;
    for (const tsr_parcel *parcel = job->begin; parcel < job->end; parcel++) {
        size_t start = job->coded.size;
        for (uint64_t at = 0; at < raw_size(parcel); at += TSR_CODED_BLOCK)
            TSR_TRY(code_block(work, job, parcel, parcel->segment * TSR_SEGMENT + at, err));
        parcel->piece->size = (uint32_t)(job->coded.size - start);
        parcel->piece->checksum = tsr_hash(job->coded.data + start, parcel->piece->size);
    }
    return TSR_OK;
}

tsr_status tsr_upload_object(const tsr_tenancy *tenancy, tsr_bytes bytes, tsr_object *out, tsr_error *err) {
    tsr_transport *transport = tenancy->remote->transport;
    *out = (tsr_object){tenancy->lease.folder, tsr_hash(bytes.data, bytes.size), bytes.size};
    tsr_object_key key = tsr_key_of_object(out);
    uint64_t size = 0;
    if (tenancy->resumed && tsr_transport_size(transport, key.text, &size, NULL) == TSR_OK && size == bytes.size)
        return TSR_OK;
    return tsr_transport_put(transport, key.text, bytes, err);
}

static tsr_status send_object(void *context, size_t slot, tsr_error *err) {
    upload *work = context;
    sending_job *job = &work->sending_jobs[slot];
    TSR_TRY(tsr_upload_object(work->tenancy, tsr_encoded(&job->bytes), job->object, err));
    atomic_fetch_add(&work->tenancy->remote->done, job->raw_bytes);
    return TSR_OK;
}

static tsr_status hand_over_object(upload *work, tsr_error *err) {
    if (tsr_queue_is_full(&work->sending))
        TSR_TRY(tsr_queue_collect(&work->sending, NULL, err));
    sending_job *job = &work->sending_jobs[tsr_queue_next_slot(&work->sending)];
    tsr_encoder spare = job->bytes;
    spare.size = 0;
    *job = work->filling;
    work->filling = (sending_job){.bytes = spare};
    TSR_TRY(tsr_queue_submit(&work->sending, err));
    return tsr_renew_lease(work->tenancy, err);
}

static tsr_status pack_piece(upload *work, const tsr_parcel *parcel, const uint8_t *coded, tsr_error *err) {
    sending_job *filling = &work->filling;
    tsr_coded_piece *piece = parcel->piece;
    if (filling->bytes.size + piece->size > OBJECT_SIZE || filling->raw_bytes >= work->raw_share)
        TSR_TRY(hand_over_object(work, err));
    if (!filling->object && !(filling->object = tsr_arena_alloc(&work->cargo->storage, sizeof(tsr_object))))
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_reserve(&filling->bytes.data, &filling->bytes.capacity, OBJECT_SIZE, 1, err));
    piece->object = filling->object;
    piece->offset = (uint32_t)filling->bytes.size;
    tsr_put_raw(&filling->bytes, coded, piece->size);
    filling->raw_bytes += raw_size(parcel);
    return TSR_OK;
}

static tsr_status pack_next_run(upload *work, tsr_error *err) {
    size_t slot;
    TSR_TRY(tsr_queue_collect(&work->coding, &slot, err));
    const coding_job *job = &work->coding_jobs[slot];
    const uint8_t *coded = job->coded.data;
    for (const tsr_parcel *parcel = job->begin; parcel < job->end; coded += parcel++->piece->size)
        TSR_TRY(pack_piece(work, parcel, coded, err));
    return TSR_OK;
}

static tsr_status submit_next_run(upload *work, tsr_error *err) {
    coding_job *job = &work->coding_jobs[tsr_queue_next_slot(&work->coding)];
    job->begin = work->next;
    for (size_t size = 0; work->next < work->end && (size += raw_size(work->next)) <= TSR_SEGMENT;)
        work->next++;
    job->end = work->next;
    return tsr_queue_submit(&work->coding, err);
}

static tsr_status code_and_send(upload *work, tsr_error *err) {
    tsr_remote *remote = work->tenancy->remote;
    uint64_t total = 0;
    for (const tsr_parcel *parcel = work->next; parcel < work->end; parcel++)
        total += raw_size(parcel);
    atomic_fetch_add(&remote->total, total);
    work->raw_share = tsr_max(total / 4, LEAST_RAW_SHARE);
    while (work->next < work->end || !tsr_queue_is_empty(&work->coding)) {
        TSR_TRY(tsr_check_stop(remote, err));
        bool can_submit = work->next < work->end && !tsr_queue_is_full(&work->coding);
        TSR_TRY(can_submit ? submit_next_run(work, err) : pack_next_run(work, err));
    }
    if (work->filling.object)
        TSR_TRY(hand_over_object(work, err));
    while (!tsr_queue_is_empty(&work->sending))
        TSR_TRY(tsr_queue_collect(&work->sending, NULL, err));
    return TSR_OK;
}

tsr_status tsr_upload_parcels(tsr_tenancy *tenancy, tsr_cargo *cargo, const tsr_parcels *parcels, tsr_error *err) {
    if (parcels->count == 0)
        return TSR_OK;
    tsr_remote *remote = tenancy->remote;
    upload work = {.tenancy = tenancy, .cargo = cargo, .next = parcels->items, .end = parcels->items + parcels->count};
    size_t threads = tsr_coding_threads();
    tsr_queue_open(&work.coding, threads, 2 * threads, code_parcels, &work);
    tsr_queue_open(&work.sending, remote->connections, remote->connections, send_object, &work);
    tsr_status status = code_and_send(&work, err);
    tsr_interrupt_requests(remote);
    tsr_queue_close(&work.coding);
    tsr_queue_close(&work.sending);
    tsr_allow_requests(remote);
    for (size_t i = 0; i < TSR_MAX_SLOTS; i++) {
        tsr_block_coder_free(work.coding_jobs[i].coder);
        free(work.coding_jobs[i].coded.data);
        free(work.sending_jobs[i].bytes.data);
    }
    free(work.filling.bytes.data);
    return status;
}
