#include "remote/push/anchors.h"

#include <math.h>

enum {
    MAX_AGE = 100,
    DELTAS_BEFORE_ANCHOR = 4, /* Kept for followers that lag. */
    SMALL_PUSH = 41,          /* Anchors beside changes keep a push under this fraction of the raw bytes. */
};

/* What some segments cost a new host. */
typedef struct {
    uint64_t raw, whole, deltas;
    uint64_t allowed; /* For the deltas: up to 108% of `raw` in all, but some room even if that does not compress. */
    uint64_t
        charged;  /* Of them. A lone delta is let through, or f32 weights, whose deltas are large, would have none. */
    uint64_t age; /* The highest. */
} account;

static void charge(account *total, const tsr_history *history, size_t index) {
    const tsr_segment_history *segment = &history->segments[index];
    uint64_t raw = tsr_size_of_segment(history->size, index), whole = segment->whole.size, ceiling = raw + raw * 2 / 25;
    uint64_t deltas = tsr_cost_of_deltas(segment, segment->age);
    uint64_t allowed = tsr_max(ceiling - tsr_min(whole, ceiling), whole / 4 + 1);
    total->raw += raw;
    total->whole += whole;
    total->deltas += deltas;
    total->allowed += allowed;
    total->charged += segment->age == 1 ? tsr_min(deltas, allowed) : deltas;
    total->age = tsr_max(total->age, segment->age);
}

static account account_of(const tsr_history *histories, size_t count) {
    account total = {0};
    for (size_t i = 0; i < count; i++)
        for (size_t segment = 0; segment < tsr_count_segments(histories[i].size); segment++)
            charge(&total, &histories[i], segment);
    return total;
}

/* A small delta pays even if an anchor must follow it, since followers are spared that. */
bool tsr_delta_pays(const tsr_history *history, uint64_t delta, uint64_t whole) {
    if (history->count == TSR_MAX_VERSIONS || delta > whole / 5 * 3)
        return false;
    account total = account_of(history, 1);
    return delta <= whole / 4 || total.age == 0 || total.deltas + delta <= total.allowed;
}

bool tsr_inventory_needs_anchors(const tsr_inventory *inventory) {
    account total = account_of(inventory->histories, inventory->history_count);
    return total.charged > total.allowed || total.age >= MAX_AGE;
}

uint64_t tsr_inventory_cold_cost(const tsr_inventory *inventory) {
    account total = account_of(inventory->histories, inventory->history_count);
    return inventory->encoded.size + total.whole + total.deltas;
}

typedef struct {
    size_t history, segment;
    double urgency; /* 1 where the segment has used up its allowance, or its age. */
    bool old;
} candidate;

typedef struct {
    size_t count, capacity;
    candidate *items;
} candidate_list;

/* Lists the segments that are old, or have used more than `share` of their allowance. */
static tsr_status list_candidates(const tsr_inventory *inventory, double share, candidate_list *out, tsr_error *err) {
    for (size_t i = 0; i < inventory->history_count; i++) {
        for (size_t segment = 0; segment < tsr_count_segments(inventory->histories[i].size); segment++) {
            account own = {0};
            charge(&own, &inventory->histories[i], segment);
            double used = (double)own.charged / (double)own.allowed, aged = (double)own.age / MAX_AGE;
            candidate found = {i, segment, fmax(used, aged), own.age >= MAX_AGE / 2};
            if (!found.old && (own.age < 2 || used <= share))
                continue;
            TSR_TRY(tsr_reserve(&out->items, &out->capacity, out->count + 1, sizeof found, err));
            out->items[out->count++] = found;
        }
    }
    return TSR_OK;
}

static int in_order(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->history != b->history)
        return a->history < b->history ? -1 : 1;
    return (a->segment > b->segment) - (a->segment < b->segment);
}

static int most_urgent_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->urgency > b->urgency ? -1 : a->urgency < b->urgency ? 1 : in_order(a, b);
}

/* Keeps the most urgent that fit. Anchors of as many bytes as the deltas hold a new host's cost steady. */
static void keep_few(const tsr_inventory *inventory, const tsr_parcels *changes, candidate_list *list) {
    account total = account_of(inventory->histories, inventory->history_count);
    uint64_t sent = 2 * inventory->encoded.size, wanted = 0;
    for (size_t i = 0; i < changes->count; i++) {
        sent += changes->items[i].piece->size;
        wanted += changes->items[i].as_delta && total.charged > total.allowed / 4 ? changes->items[i].piece->size : 0;
    }
    qsort(list->items, list->count, sizeof *list->items, most_urgent_first);
    size_t kept = 0;
    for (const candidate *it = list->items; it < list->items + list->count; it++) {
        uint64_t size = inventory->histories[it->history].segments[it->segment].whole.size;
        if (sent + size > total.raw / SMALL_PUSH || (wanted == 0 && !it->old))
            continue;
        sent += size;
        wanted -= tsr_min(wanted, size);
        list->items[kept++] = *it;
    }
    list->count = kept;
    qsort(list->items, list->count, sizeof *list->items, in_order);
}

static tsr_status cut_history(tsr_inventory *inventory, const tsr_cargo *cargo, const candidate *chosen,
                              tsr_parcels *out, tsr_error *err) {
    tsr_segment_history *segment = &inventory->histories[chosen->history].segments[chosen->segment];
    uint32_t kept = (uint32_t)tsr_min(segment->delta_count, DELTAS_BEFORE_ANCHOR);
    *segment = (tsr_segment_history){.delta_count = kept, .deltas = tsr_last_deltas(segment, kept)};
    return tsr_parcels_add(out, (tsr_parcel){&cargo->items[chosen->history], chosen->segment, false, &segment->whole},
                           err);
}

tsr_status tsr_plan_anchors(tsr_inventory *inventory, const tsr_cargo *cargo, const tsr_parcels *beside,
                            tsr_parcels *out, tsr_error *err) {
    candidate_list list = {0};
    tsr_status status = list_candidates(inventory, beside ? 0.25 : 0.1, &list, err);
    if (status == TSR_OK && beside && list.count > 0)
        keep_few(inventory, beside, &list);
    for (size_t i = 0; status == TSR_OK && i < list.count; i++)
        status = cut_history(inventory, cargo, &list.items[i], out, err);
    free(list.items);
    return status;
}
