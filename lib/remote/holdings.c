#include "remote/holdings.h"

#include <stdio.h>

#include "base/series.h"

enum { LATEST = 3 };

tsr_snapshot *tsr_hold_collection(tsr_holdings *holdings, tsr_store *store, const char *collection) {
    for (size_t i = 0; i < holdings->count; i++)
        if (strcmp(tsr_snapshot_info(holdings->snaps[i])->name, collection) == 0 &&
            strcmp(tsr_snapshot_path(holdings->snaps[i]), tsr_store_path(store)) == 0)
            return holdings->snaps[i];
    if (holdings->count == TSR_MAX_HOLDINGS ||
        tsr_snapshot_open(store, collection, NULL, &holdings->snaps[holdings->count], NULL) != TSR_OK)
        return NULL;
    return holdings->snaps[holdings->count++];
}

typedef struct {
    size_t seen;
    char names[LATEST][TSR_MAX_NAME + 1];
} name_ring;

typedef struct {
    uint64_t series;
    name_ring of_series, of_any;
} latest_names;

static void note_name(name_ring *ring, const char *name) {
    (void)snprintf(ring->names[ring->seen++ % LATEST], sizeof ring->names[0], "%s", name);
}

static bool note_collection(void *context, const tsr_collection_info *info) {
    latest_names *latest = context;
    note_name(&latest->of_any, info->name);
    if (tsr_series_of(tsr_string_bytes(info->name)) == latest->series)
        note_name(&latest->of_series, info->name);
    return true;
}

static void hold_ring(tsr_holdings *holdings, tsr_store *store, const name_ring *ring) {
    for (size_t back = 1; back <= tsr_min(ring->seen, LATEST); back++)
        tsr_hold_collection(holdings, store, ring->names[(ring->seen - back) % LATEST]);
}

void tsr_hold_latest(tsr_holdings *holdings, tsr_store *store, const char *like) {
    latest_names latest = {.series = tsr_series_of(tsr_string_bytes(like))};
    tsr_store_collections(store, false, note_collection, &latest, NULL);
    hold_ring(holdings, store, &latest.of_series);
    hold_ring(holdings, store, &latest.of_any);
}

bool tsr_holdings_find(const tsr_holdings *holdings, const char *name, tsr_part wanted, bool sound,
                       tsr_local_part *out) {
    for (size_t i = 0; i < holdings->count; i++) {
        const void *bytes;
        if (tsr_snapshot_find_part(holdings->snaps[i], name, &wanted) &&
            (!sound || tsr_part_read(holdings->snaps[i], name, &wanted, 0, wanted.size, &bytes, NULL) == TSR_OK)) {
            *out = (tsr_local_part){holdings->snaps[i], wanted};
            return true;
        }
    }
    return false;
}

void tsr_holdings_close(tsr_holdings *holdings) {
    while (holdings->count > 0)
        tsr_snapshot_close(holdings->snaps[--holdings->count]);
}
