#include "remote/pull/assembler.h"

#include "remote/queue.h"

/* A segment of a route that is not local, or the end of the routes. */
typedef struct {
    size_t route, segment;
} position;

/* A run of segments, of at most TSR_SEGMENT bytes. */
typedef struct {
    position first;
    size_t count;
    size_t decoded; /* Fewer after a failure. */
    tsr_block_coder *coder;
    uint8_t *coded, *bytes;
} decoding_job;

struct tsr_assembler {
    tsr_spool *spool;
    const tsr_routes *routes;
    tsr_queue queue;
    decoding_job jobs[TSR_MAX_SLOTS];
    position unsubmitted;

    /* The job that is being given out. */
    const decoding_job *current;
    tsr_error outcome;
    position at;
    size_t given, given_bytes;
};

static position settle(const tsr_routes *routes, position at) {
    while (at.route < routes->count && (tsr_route_is_local(&routes->items[at.route]) ||
                                        at.segment == tsr_count_segments(routes->items[at.route].part.size)))
        at = (position){at.route + 1, 0};
    return at;
}

static position after(const tsr_routes *routes, position at) {
    return settle(routes, (position){at.route, at.segment + 1});
}

static size_t size_at(const tsr_routes *routes, position at) {
    return tsr_size_of_segment(routes->items[at.route].part.size, at.segment);
}

typedef struct {
    uint8_t *data;
    size_t size;
    const uint8_t *base; /* Unless NULL, copied in block by block, just before each is changed. */
} segment_buffer;

static tsr_status apply_piece(tsr_spool *spool, decoding_job *job, const tsr_coded_piece *piece, bool is_delta,
                              segment_buffer out, tsr_error *err) {
    TSR_TRY(tsr_spool_read(spool, piece, job->coded, err));
    tsr_decoder in = tsr_decode(tsr_bytes_of(job->coded, piece->size));
    for (size_t at = 0; at < out.size; at += TSR_CODED_BLOCK) {
        size_t size = tsr_min(TSR_CODED_BLOCK, out.size - at);
        if (out.base)
            memcpy(out.data + at, out.base + at, size);
        TSR_TRY(tsr_block_decode(job->coder, &in, is_delta, out.data + at, size, err));
    }
    return in.left == 0 ? TSR_OK : TSR_FAIL(err, TSR_ERR_CORRUPT, "a piece goes on after its last block");
}

static tsr_status decode_segment(const tsr_assembler *self, decoding_job *job, position at, segment_buffer out,
                                 tsr_error *err) {
    const tsr_part_route *route = &self->routes->items[at.route];
    tsr_leg leg = tsr_route_leg(route, at.segment);
    uint64_t begin = at.segment * TSR_SEGMENT;
    const void *base = NULL;
    if (leg.whole)
        TSR_TRY(apply_piece(self->spool, job, leg.whole, false, out, err));
    else
        TSR_TRY(tsr_part_read(route->local.snap, route->name, &route->local.part, begin, begin + out.size, &base, err));
    for (size_t i = 0; i < leg.delta_count; i++) {
        out.base = i == 0 ? base : NULL;
        TSR_TRY(apply_piece(self->spool, job, &leg.deltas[i], true, out, err));
    }
    return TSR_OK;
}

static tsr_status decode_run(void *context, size_t slot, tsr_error *err) {
    tsr_assembler *self = context;
    decoding_job *job = &self->jobs[slot];
    if (!job->coder)
        TSR_TRY(tsr_block_coder_new(&job->coder, err));
    if (!job->bytes && !(job->bytes = malloc(TSR_SEGMENT + TSR_MAX_PIECE)))
        return tsr_out_of_memory(err);
    job->coded = job->bytes + TSR_SEGMENT;
    segment_buffer out = {.data = job->bytes};
    for (position at = job->first; job->decoded < job->count; at = after(self->routes, at), job->decoded++) {
        out = (segment_buffer){.data = out.data + out.size, .size = size_at(self->routes, at)};
        TSR_TRY(decode_segment(self, job, at, out, err));
    }
    return TSR_OK;
}

static tsr_status fill_queue(tsr_assembler *self, tsr_error *err) {
    const tsr_routes *routes = self->routes;
    position *next = &self->unsubmitted;
    while (next->route < routes->count && !tsr_queue_is_full(&self->queue)) {
        decoding_job *job = &self->jobs[tsr_queue_next_slot(&self->queue)];
        job->first = *next;
        job->count = job->decoded = 0;
        for (size_t size = 0; next->route < routes->count && (size += size_at(routes, *next)) <= TSR_SEGMENT;
             job->count++)
            *next = after(routes, *next);
        TSR_TRY(tsr_queue_submit(&self->queue, err));
    }
    return TSR_OK;
}

tsr_status tsr_assembler_start(tsr_spool *spool, const tsr_routes *routes, tsr_assembler **out, tsr_error *err) {
    tsr_assembler *self = *out = calloc(1, sizeof *self);
    if (!self)
        return tsr_out_of_memory(err);
    self->spool = spool;
    self->routes = routes;
    self->unsubmitted = settle(routes, (position){0, 0});
    size_t threads = tsr_coding_threads();
    tsr_queue_open(&self->queue, threads, 2 * threads, decode_run, self);
    for (position at = self->unsubmitted; at.route < routes->count; at = after(routes, at)) {
        tsr_leg leg = tsr_route_leg(&routes->items[at.route], at.segment);
        TSR_TRY(tsr_spool_want(spool, leg.whole, leg.whole != NULL, err));
        TSR_TRY(tsr_spool_want(spool, leg.deltas, leg.delta_count, err));
    }
    return tsr_spool_start(spool, err);
}

static tsr_status collect_next_job(tsr_assembler *self, tsr_error *err) {
    TSR_TRY(fill_queue(self, err));
    if (tsr_queue_is_empty(&self->queue))
        return TSR_FAIL(err, TSR_ERR_RANGE, "every part has been assembled");
    size_t slot;
    tsr_queue_collect(&self->queue, &slot, &self->outcome);
    self->current = &self->jobs[slot];
    self->at = self->current->first;
    self->given = self->given_bytes = 0;
    return TSR_OK;
}

tsr_status tsr_assembler_next(void *assembler, const void **data, size_t *size, tsr_error *err) {
    tsr_assembler *self = assembler;
    if (!self->current || self->given == self->current->count)
        TSR_TRY(collect_next_job(self, err));
    if (self->given == self->current->decoded)
        return tsr_pass(err, &self->outcome);
    *data = self->current->bytes + self->given_bytes;
    *size = size_at(self->routes, self->at);
    self->at = after(self->routes, self->at);
    self->given++;
    self->given_bytes += *size;
    return TSR_OK;
}

void tsr_assembler_skip_to(tsr_assembler *assembler, size_t route) {
    while (!tsr_queue_is_empty(&assembler->queue))
        tsr_queue_collect(&assembler->queue, NULL, NULL);
    assembler->current = NULL;
    assembler->unsubmitted = settle(assembler->routes, (position){route, 0});
}

void tsr_assembler_free(tsr_assembler *assembler) {
    if (!assembler)
        return;
    tsr_spool_stop(assembler->spool);
    tsr_queue_close(&assembler->queue);
    for (size_t i = 0; i < TSR_MAX_SLOTS; i++) {
        tsr_block_coder_free(assembler->jobs[i].coder);
        free(assembler->jobs[i].bytes);
    }
    free(assembler);
}
