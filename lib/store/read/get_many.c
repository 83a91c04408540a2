/* Many lookups at once. Each stage is done for a group of names before the next, so that their waits overlap. A
 * group is small enough for its pages to stay in the TLB from one stage to the next. */
#include "store/format/side_file.h"
#include "store/read/key_sort.h"
#include "store/read/stored_view.h"

#define MIN_READ_AHEAD_BY_FAULTS TSR_HUGE_PAGE /* A payload this big keeps the disk busy by itself. */
#define TINY (4 * TSR_KIB)                     /* No page or block is smaller. */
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

static tsr_status make_keys(batch *work, const char *const *names, tsr_error *err) {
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
    return tsr_sort_keys(work->entries, work->count, err);
}

static tsr_status open_views(tsr_snapshot *snap, batch *work, const char *const *names, tsr_view **out,
                             tsr_error *err) {
    size_t missing = work->count;
    for (size_t done = 0; done < work->count; done += MOST_IN_GROUP) {
        tsr_pair *group = work->entries + done;
        size_t size = tsr_min(MOST_IN_GROUP, work->count - done);
        TSR_TRY(tsr_snapshot_lookup_many(snap, group, size, err));
        for (const tsr_pair *it = group; it < group + size; it++) {
            tsr_pair entry = without_key_kind(*it);
            if (entry.value.size == 0 || tsr_entry_is_side_file(entry))
                missing = tsr_min(missing, place_of(it));
            else
                TSR_TRY(tsr_stored_view_open(snap, entry, false, &out[place_of(it)], err));
        }
    }
    return missing < work->count ? tsr_no_tensor(snap->manifest.name, names[missing], err) : TSR_OK;
}

/* ---- Payloads ---- */

/* The address of a payload that is to be verified, or NULL if there is none, or its file is too short. */
static const uint8_t *address_to_verify(const tsr_stored_view *stored) {
    const tsr_extent *payload = &stored->payload;
    tsr_extent_range range;
    if (payload->size == 0 || atomic_load_explicit(&stored->files[0]->trusted, memory_order_relaxed) ||
        tsr_extent_resolve(stored->files[0]->file, payload, 0, payload->size, TSR_ADDRESS_ONLY, &range, NULL) != TSR_OK)
        return NULL;
    return range.data;
}

static bool starts_verified(const tsr_stored_view *stored) {
    const tsr_extent *payload = &stored->payload;
    uint64_t first_block = tsr_min(payload->size, (uint64_t)1 << payload->block_shift);
    return tsr_data_file_is_verified(stored->files[0]->file, payload->offset, first_block);
}

/* Whether the tensor is one block that lies on at most two pages, with nothing else to verify. */
static bool is_tiny(const tsr_stored_view *stored) {
    return stored->payload.size <= TINY && stored->payload.hash == TSR_HASH_XXH3_64 && !stored->view.tensor.quant;
}

/* Borrows the tiny tensors of a group, with one system call for all in place of one each. Whatever fails here is left
 * without data, to be tried again. Returns whether any of the group is new to this process. */
static bool borrow_tiny(tsr_stored_view *const *group, size_t count) {
    const uint8_t *addresses[MOST_IN_GROUP];
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(addresses[i] = address_to_verify(group[i]));

    const void *probes[TSR_MOST_PROBES];
    size_t waiting[MOST_IN_GROUP], waiting_count = 0, probe_count = 0;
    bool any_new = false;
    for (size_t i = 0; i < count; i++) {
        bool is_new = addresses[i] && !starts_verified(group[i]);
        any_new |= is_new;
        if (!addresses[i] || !is_tiny(group[i]))
            continue;
        if (!is_new) {
            group[i]->view.tensor.data = addresses[i];
            continue;
        }
        waiting[waiting_count++] = i;
        probes[probe_count++] = addresses[i];
        if ((uintptr_t)addresses[i] % TINY + group[i]->payload.size > TINY)
            probes[probe_count++] = addresses[i] + group[i]->payload.size - 1;
    }
    if (!tsr_are_readable(probes, probe_count))
        return any_new;
    for (size_t i = 0; i < waiting_count; i++) {
        tsr_stored_view *stored = group[waiting[i]];
        const tsr_extent *payload = &stored->payload;
        if (tsr_data_file_hash(stored->files[0]->file, payload->offset, payload->size, payload->digest, NULL) == TSR_OK)
            stored->view.tensor.data = addresses[waiting[i]];
    }
    return any_new;
}

static tsr_stored_view *view_at(const batch *work, size_t index, tsr_view *const *out) {
    return (tsr_stored_view *)out[place_of(&work->entries[index])];
}

static void start_reading(const batch *work, size_t first, tsr_view *const *out) {
    for (size_t i = first; i < work->count; i++) {
        const tsr_stored_view *stored = view_at(work, i, out);
        const uint8_t *address = address_to_verify(stored);
        if (address && stored->payload.size < MIN_READ_AHEAD_BY_FAULTS && !starts_verified(stored))
            tsr_start_reading(address, tsr_extent_end(&stored->payload) - stored->payload.offset);
    }
}

/* Asking for pages that are in memory wastes a system call each. So the groups start small, and the disk is asked for
 * all the rest once one of them has had to wait for it. */
static tsr_status borrow_all(const batch *work, tsr_view **out, tsr_error *err) {
    long waits = tsr_count_disk_waits();
    bool reading = false;
    for (size_t done = 0, size = 1; done < work->count; done += size, size = tsr_min(4 * size, MOST_IN_GROUP)) {
        tsr_stored_view *group[MOST_IN_GROUP];
        size = tsr_min(size, work->count - done);
        for (size_t i = 0; i < size; i++)
            group[i] = view_at(work, done + i, out);
        bool touched = borrow_tiny(group, size);
        for (size_t i = 0; i < size; i++)
            if (!group[i]->view.tensor.data)
                TSR_TRY(tsr_stored_view_borrow(&group[i]->view, err));
        if (touched && !reading && (reading = tsr_count_disk_waits() > waits))
            start_reading(work, done + size, out);
    }
    return TSR_OK;
}

static tsr_status get_batch(tsr_snapshot *snap, batch *work, const char *const *names, tsr_view **out, tsr_error *err) {
    TSR_TRY(make_keys(work, names, err));
    TSR_TRY(open_views(snap, work, names, out, err));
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
