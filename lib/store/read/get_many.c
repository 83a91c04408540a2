/* Many lookups at once. Each stage is done for all names before the next, so that their waits overlap. */
#include "store/format/side_file.h"
#include "store/read/stored_view.h"

#define MIN_READ_AHEAD_BY_FAULTS TSR_HUGE_PAGE /* A payload this big keeps the disk busy by itself. */
enum { MOST_IN_GROUP = TSR_MOST_PROBES / 2 };

/* ---- Headers ---- */

typedef struct {
    size_t count;
    tsr_pair *entries; /* In order of keys. */
    uint8_t *keys;     /* Each is its place among the names, then the key itself, then a NUL. */
} batch;

static size_t place_of(const tsr_pair *entry) {
    return tsr_load_word(entry->key.data - sizeof(uint64_t));
}

static tsr_pair without_key_kind(tsr_pair entry) {
    return (tsr_pair){tsr_bytes_of(entry.key.data + 1, entry.key.size - 1), entry.value};
}

static int by_key(const void *a, const void *b) {
    return tsr_key_compare(((const tsr_pair *)a)->key, ((const tsr_pair *)b)->key);
}

static tsr_status sort_keys(batch *work, const char *const *names, tsr_error *err) {
    size_t size = 0;
    for (size_t i = 0; i < work->count; i++) {
        TSR_NEED(names[i], err);
        size += sizeof(uint64_t) + 1 + strlen(names[i]) + 1;
    }
    work->entries = calloc(work->count, sizeof *work->entries);
    uint8_t *next = work->keys = malloc(size);
    if (!work->entries || !work->keys)
        return tsr_out_of_memory(err);
    for (uint64_t i = 0; i < work->count; i++) {
        uint8_t *key = mempcpy(next, &i, sizeof i);
        key[0] = TSR_KEY_TENSOR;
        next = (uint8_t *)stpcpy((char *)key + 1, names[i]) + 1;
        work->entries[i].key = tsr_bytes_of(key, (size_t)(next - key) - 1);
    }
    qsort(work->entries, work->count, sizeof *work->entries, by_key);
    return TSR_OK;
}

static tsr_status find_headers(tsr_snapshot *snap, batch *work, const char *const *names, tsr_error *err) {
    TSR_TRY(tsr_snapshot_lookup_many(snap, work->entries, work->count, err));
    size_t missing = work->count;
    for (const tsr_pair *it = work->entries; it < work->entries + work->count; it++)
        if (it->value.size == 0 || tsr_entry_is_side_file(without_key_kind(*it)))
            missing = tsr_min(missing, place_of(it));
    return missing < work->count ? tsr_no_tensor(snap->manifest.name, names[missing], err) : TSR_OK;
}

/* ---- Payloads ---- */

/* The bytes of a view's payload, unless it is known to need no reading. */
static bool find_unverified(const tsr_view *view, tsr_data_file **file, tsr_extent_range *range) {
    const tsr_stored_view *stored = (const tsr_stored_view *)view;
    const tsr_extent *payload = &stored->payload;
    if (payload->size == 0 || atomic_load_explicit(&stored->files[0]->trusted, memory_order_relaxed))
        return false;
    *file = stored->files[0]->file;
    uint64_t first_block = tsr_min(payload->size, (uint64_t)1 << payload->block_shift);
    return tsr_extent_resolve(*file, payload, 0, payload->size, TSR_ADDRESS_ONLY, range, NULL) == TSR_OK &&
           !tsr_data_file_is_verified(*file, payload->offset, first_block);
}

static const tsr_extent *payload_of(const tsr_view *view) {
    return &((const tsr_stored_view *)view)->payload;
}

/* Verifies the tiny payloads of a group, with one system call for all in place of one each. Whatever fails here is left
 * to be found again. Returns whether any of the group was unverified. */
static bool verify_tiny(tsr_view *const *views, size_t count) {
    const void *probes[TSR_MOST_PROBES];
    const tsr_stored_view *tiny[MOST_IN_GROUP];
    size_t probe_count = 0, tiny_count = 0, page_size = tsr_page_size();
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        tsr_data_file *file;
        tsr_extent_range range;
        const tsr_extent *payload = payload_of(views[i]);
        if (!find_unverified(views[i], &file, &range))
            continue;
        any = true;
        if (payload->size > page_size || tsr_extent_blocks(payload) > 1 || payload->hash != TSR_HASH_XXH3_64)
            continue;
        tiny[tiny_count++] = (const tsr_stored_view *)views[i];
        probes[probe_count++] = range.data;
        if (((uintptr_t)range.data & (page_size - 1)) + payload->size > page_size)
            probes[probe_count++] = range.data + payload->size - 1;
    }
    if (!tsr_are_readable(probes, probe_count))
        return any;
    for (size_t i = 0; i < tiny_count; i++) {
        const tsr_extent *payload = &tiny[i]->payload;
        tsr_data_file_hash(tiny[i]->files[0]->file, payload->offset, payload->size, payload->digest, NULL);
    }
    return any;
}

static void start_reading(const batch *work, size_t first, tsr_view *const *out) {
    for (size_t i = first; i < work->count; i++) {
        tsr_data_file *file;
        tsr_extent_range range;
        const tsr_view *view = out[place_of(&work->entries[i])];
        const tsr_extent *payload = payload_of(view);
        if (payload->size < MIN_READ_AHEAD_BY_FAULTS && find_unverified(view, &file, &range))
            tsr_start_reading(range.data, tsr_extent_end(payload) - payload->offset);
    }
}

/* Asking for pages that are in memory would double the time. So the groups start small, and the disk is asked for all
 * the rest once one of them has had to wait for it. */
static tsr_status borrow_all(const batch *work, tsr_view **out, tsr_error *err) {
    long waits = tsr_count_disk_waits();
    bool reading = false;
    for (size_t done = 0, size = 1; done < work->count; done += size, size = tsr_min(4 * size, MOST_IN_GROUP)) {
        tsr_view *group[MOST_IN_GROUP];
        size = tsr_min(size, work->count - done);
        for (size_t i = 0; i < size; i++)
            group[i] = out[place_of(&work->entries[done + i])];
        bool touched = verify_tiny(group, size);
        for (size_t i = 0; i < size; i++)
            TSR_TRY(tsr_stored_view_borrow(group[i], err));
        if (touched && !reading && (reading = tsr_count_disk_waits() > waits))
            start_reading(work, done + size, out);
    }
    return TSR_OK;
}

static tsr_status get_batch(tsr_snapshot *snap, batch *work, const char *const *names, tsr_view **out, tsr_error *err) {
    TSR_TRY(sort_keys(work, names, err));
    TSR_TRY(find_headers(snap, work, names, err));
    for (const tsr_pair *it = work->entries; it < work->entries + work->count; it++)
        TSR_TRY(tsr_stored_view_open(snap, without_key_kind(*it), true, &out[place_of(it)], err));
    return borrow_all(work, out, err);
}

tsr_status tsr_snapshot_get_many(tsr_snapshot *snap, const char *const *names, size_t count, tsr_view **out,
                                 tsr_error *err) {
    TSR_NEED(out || count == 0, err);
    for (size_t i = 0; i < count; i++)
        out[i] = NULL;
    TSR_NEED(snap && (names || count == 0), err);
    batch work = {.count = count};
    tsr_status status = count > 0 ? get_batch(snap, &work, names, out, err) : TSR_OK;
    for (size_t i = 0; status != TSR_OK && i < count; i++) {
        tsr_view_release(out[i]);
        out[i] = NULL;
    }
    free(work.entries);
    free(work.keys);
    return status;
}
