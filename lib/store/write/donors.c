#include "store/write/donors.h"

enum { RECENT_DONORS = 3 };

static tsr_status candidate_in(tsr_snapshot *snap, const tsr_extent *extent, uint64_t size, tsr_candidate *out) {
    tsr_snapshot_file *holder;
    if (!extent || extent->size != size || tsr_snapshot_file_of(snap, extent, &holder, NULL) != TSR_OK)
        return TSR_ERR_NOT_FOUND;
    *out = (tsr_candidate){holder->file, *extent};
    return TSR_OK;
}

static tsr_status look_up(tsr_snapshot *snap, tsr_bytes key, tsr_bytes *value, tsr_error *err) {
    tsr_status status = tsr_snapshot_lookup(snap, key, value, err);
    return status == TSR_ERR_CORRUPT || (status == TSR_OK && value->size == 0) ? TSR_ERR_NOT_FOUND : status;
}

tsr_status tsr_find_by_purpose(tsr_snapshot *snap, const tsr_purpose *purpose, uint64_t size, tsr_candidate *out,
                               tsr_error *err) {
    if (!purpose->tensor)
        return candidate_in(snap, &snap->manifest.meta, size, out);
    tsr_key key;
    tsr_bytes encoded;
    tsr_header header;
    TSR_TRY(look_up(snap, tsr_tensor_key(&key, tsr_string_bytes(purpose->tensor)), &encoded, err));
    return candidate_in(snap, tsr_header_decode(encoded, &header) ? tsr_header_part(&header, purpose->role) : NULL,
                        size, out);
}

tsr_status tsr_find_by_checksums(tsr_snapshot *snap, const tsr_extent *like, tsr_candidate *out, tsr_error *err) {
    if (like->size < TSR_MIN_CONTENT_KEYED)
        return TSR_ERR_NOT_FOUND;
    tsr_key key;
    tsr_bytes encoded;
    TSR_TRY(look_up(snap, tsr_content_key(&key, like->size, like->digest), &encoded, err));
    tsr_decoder in = tsr_decode(encoded);
    tsr_extent extent = tsr_take_extent(&in);
    return candidate_in(snap, in.failed ? NULL : &extent, like->size, out);
}

/* One that is damaged, or needs a later release, is passed over. */
tsr_status tsr_donors_add(tsr_donors *donors, const tsr_listing *listing, tsr_error *err) {
    for (size_t i = 0; i < donors->count; i++)
        if (tsr_bytes_compare(tsr_string_bytes(donors->items[i]->manifest.name), listing->name) == 0)
            return TSR_OK;
    TSR_TRY(tsr_reserve(&donors->items, &donors->capacity, donors->count + 1, sizeof(tsr_snapshot *), err));
    tsr_load_mode mode = {.previous = donors->count ? donors->items[donors->count - 1] : donors->baseline->snap};
    tsr_error failure;
    tsr_status status = tsr_snapshot_load_listed(donors->baseline->store, &donors->baseline->head, listing, mode,
                                                 &donors->items[donors->count], &failure);
    donors->count += status == TSR_OK;
    return status == TSR_ERR_IO || status == TSR_ERR_MEMORY ? tsr_pass(err, &failure) : TSR_OK;
}

tsr_status tsr_donors_open(tsr_donors *donors, const char *target, tsr_error *err) {
    tsr_snapshot *snap;
    tsr_error failure;
    tsr_status status = tsr_baseline_open(donors->baseline, target, &snap, &failure);
    if (status == TSR_ERR_IO || status == TSR_ERR_MEMORY)
        return tsr_pass(err, &failure);
    const tsr_head *head = &donors->baseline->head;
    for (size_t i = 1; !donors->has_recent && i <= tsr_min(RECENT_DONORS, head->count); i++)
        TSR_TRY(tsr_donors_add(donors, &head->listings[head->count - i], err));
    donors->has_recent = true;
    return TSR_OK;
}

tsr_snapshot *tsr_donor_at(const tsr_donors *donors, size_t i) {
    tsr_snapshot *target = donors->baseline->snap;
    if (i == donors->count)
        return target;
    return target && strcmp(donors->items[i]->manifest.name, target->manifest.name) == 0 ? NULL : donors->items[i];
}

void tsr_donors_close(tsr_donors *donors) {
    while (donors->count > 0)
        tsr_snapshot_close(donors->items[--donors->count]);
}

void tsr_donors_free(tsr_donors *donors) {
    tsr_donors_close(donors);
    free(donors->items);
}
