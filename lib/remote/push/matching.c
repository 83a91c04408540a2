#include "remote/push/matching.h"

#include "remote/push/anchors.h"
#include "remote/queue.h"

enum { SAMPLE_WINDOWS = 16, WINDOW = 2048, SAMPLE = SAMPLE_WINDOWS * WINDOW };

/* A role in an entry. */
typedef struct {
    uint8_t bytes[8 + TSR_MAX_NAME];
} role_key;

static tsr_bytes key_of(role_key *key, const char *name, uint32_t role) {
    tsr_encoder out = tsr_encoder_into(key->bytes, sizeof key->bytes);
    tsr_put_number(&out, name ? (uint64_t)role + 1 : 0);
    tsr_put_raw(&out, name, name ? strlen(name) : 0);
    return tsr_encoded(&out);
}

typedef struct {
    tsr_cargo *cargo;
    const tsr_inventory *donor;
    const tsr_holdings *holdings;
    tsr_table lacking; /* The key of each item that could use a base, to its place. */
} base_search;

static tsr_status offer_bases(void *context, const tsr_entry *entry, tsr_error *err) {
    (void)err;
    base_search *search = context;
    for (const tsr_part *part = entry->parts; part < entry->parts + entry->part_count; part++) {
        role_key key;
        size_t place;
        if (!tsr_table_read(&search->lacking, key_of(&key, entry->name, part->role), &place, sizeof place))
            continue;
        tsr_cargo_item *item = &search->cargo->items[place];
        if (item->part.size == part->size &&
            tsr_holdings_find(search->holdings, entry->name, *part, false, &item->base)) {
            item->sending = TSR_SEND_DELTA;
            item->history = tsr_inventory_find(search->donor, tsr_id_of(part));
        }
    }
    return TSR_OK;
}

tsr_status tsr_match_donor(tsr_cargo *cargo, const tsr_inventory *donor, const tsr_holdings *holdings, tsr_error *err) {
    base_search search = {.cargo = cargo, .donor = donor, .holdings = holdings};
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < cargo->count; i++) {
        tsr_cargo_item *item = &cargo->items[i];
        const tsr_history *own = tsr_inventory_find(donor, tsr_id_of(&item->part));
        role_key key;
        if (own && item->sending != TSR_SEND_NOTHING) {
            item->sending = TSR_SEND_NOTHING;
            item->history = own;
        } else if (item->sending == TSR_SEND_WHOLE && item->part.size >= TSR_LEAST_FOR_DELTA) {
            status = tsr_table_set(&search.lacking, key_of(&key, item->name, item->part.role), TSR_BYTES_OF(i), err);
        }
    }
    if (status == TSR_OK && search.lacking.count > 0)
        status = tsr_contents_walk(donor->contents, offer_bases, &search, err);
    tsr_table_clear(&search.lacking);
    return status;
}

typedef struct {
    tsr_cargo_item *item;
    tsr_block_coder *coder;
    tsr_encoder coded;
} weighing;

typedef struct {
    tsr_snapshot *snap;
    weighing slots[TSR_MAX_SLOTS];
} scales;

/* Windows from all over a part, or all of a small one. */
static tsr_status take_sample(tsr_snapshot *snap, const char *name, const tsr_part *part, uint8_t *out,
                              tsr_error *err) {
    uint64_t stride = tsr_max(part->size / SAMPLE_WINDOWS / TSR_ALIGNMENT * TSR_ALIGNMENT, WINDOW);
    for (uint64_t i = 0; i < SAMPLE_WINDOWS && i * stride < part->size; i++) {
        uint64_t begin = i * stride, end = tsr_min(begin + WINDOW, part->size);
        const void *window;
        TSR_TRY(tsr_part_read(snap, name, part, begin, end, &window, err));
        memcpy(out + i * WINDOW, window, end - begin);
    }
    return TSR_OK;
}

/* What all of the item would take, going by its sample. */
static tsr_status estimate(weighing *job, const uint8_t *sample, const uint8_t *base, uint64_t *out, tsr_error *err) {
    const tsr_part *part = &job->item->part;
    size_t size = tsr_min(part->size, SAMPLE);
    job->coded.size = 0;
    TSR_TRY(tsr_block_encode(job->coder, part->dtype, tsr_bytes_of(sample, size), base, &job->coded, err));
    *out = (uint64_t)((double)job->coded.size / (double)size * (double)part->size);
    return TSR_OK;
}

static tsr_status weigh(void *context, size_t slot, tsr_error *err) {
    weighing *job = &((scales *)context)->slots[slot];
    tsr_cargo_item *item = job->item;
    _Alignas(TSR_ALIGNMENT) uint8_t ours[SAMPLE], theirs[SAMPLE];
    uint64_t delta = UINT64_MAX, whole = 0;
    if (!job->coder)
        TSR_TRY(tsr_block_coder_new(&job->coder, err));
    TSR_TRY(take_sample(((scales *)context)->snap, item->name, &item->part, ours, err));
    if (take_sample(item->base.snap, item->name, &item->base.part, theirs, NULL) == TSR_OK) {
        TSR_TRY(estimate(job, ours, theirs, &delta, err));
        TSR_TRY(estimate(job, ours, NULL, &whole, err));
    }
    if (!tsr_delta_pays(item->history, delta, whole))
        item->sending = TSR_SEND_WHOLE;
    return TSR_OK;
}

static tsr_status weigh_all(tsr_remote *remote, tsr_cargo *cargo, scales *work, tsr_queue *queue, tsr_error *err) {
    for (size_t i = 0; i < cargo->count; i++) {
        if (cargo->items[i].sending != TSR_SEND_DELTA)
            continue;
        TSR_TRY(tsr_check_stop(remote, err));
        if (tsr_queue_is_full(queue))
            TSR_TRY(tsr_queue_collect(queue, NULL, err));
        work->slots[tsr_queue_next_slot(queue)].item = &cargo->items[i];
        TSR_TRY(tsr_queue_submit(queue, err));
    }
    while (!tsr_queue_is_empty(queue))
        TSR_TRY(tsr_queue_collect(queue, NULL, err));
    return TSR_OK;
}

tsr_status tsr_weigh_deltas(tsr_remote *remote, tsr_cargo *cargo, tsr_error *err) {
    scales work = {.snap = cargo->snap};
    tsr_queue queue;
    tsr_queue_open(&queue, tsr_coding_threads(), TSR_MAX_SLOTS, weigh, &work);
    tsr_status status = weigh_all(remote, cargo, &work, &queue, err);
    tsr_queue_close(&queue);
    for (size_t i = 0; i < TSR_MAX_SLOTS; i++) {
        tsr_block_coder_free(work.slots[i].coder);
        free(work.slots[i].coded.data);
    }
    return status;
}
