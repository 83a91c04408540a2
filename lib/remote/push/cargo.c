#include "remote/push/cargo.h"

#define SMALL_PART (64 * TSR_KIB)

typedef struct {
    tsr_cargo *cargo;
    tsr_table seen;
} cargo_walk;

static tsr_status add_item(tsr_cargo *cargo, const char *name, const tsr_part *part, tsr_error *err) {
    TSR_TRY(tsr_reserve(&cargo->items, &cargo->capacity, cargo->count + 1, sizeof(tsr_cargo_item), err));
    if (name && !(name = tsr_arena_copy(&cargo->storage, name, strlen(name))))
        return tsr_out_of_memory(err);
    cargo->items[cargo->count++] = (tsr_cargo_item){.part = *part, .name = name};
    return TSR_OK;
}

static tsr_status add_entry(void *context, const tsr_entry *entry, tsr_error *err) {
    cargo_walk *walk = context;
    for (uint32_t i = 0; i < entry->part_count; i++) {
        tsr_part_id id = tsr_id_of(&entry->parts[i]);
        if (tsr_table_get(&walk->seen, TSR_BYTES_OF(id), NULL))
            continue;
        TSR_TRY(tsr_table_set(&walk->seen, TSR_BYTES_OF(id), TSR_NO_BYTES, err));
        TSR_TRY(add_item(walk->cargo, entry->name, &entry->parts[i], err));
    }
    return tsr_contents_add(&walk->cargo->contents, entry, err);
}

tsr_status tsr_cargo_list(tsr_cargo *cargo, tsr_snapshot *snap, tsr_error *err) {
    *cargo = (tsr_cargo){.snap = snap};
    cargo_walk walk = {.cargo = cargo};
    tsr_status status = tsr_snapshot_entries(snap, add_entry, &walk, err);
    tsr_table_clear(&walk.seen);
    return status == TSR_OK ? tsr_contents_finish(&cargo->contents, &cargo->checksum, err) : status;
}

void tsr_cargo_free(tsr_cargo *cargo) {
    tsr_contents_writer_free(&cargo->contents);
    free(cargo->items);
    tsr_arena_free(&cargo->storage);
}

void tsr_cargo_reset(tsr_cargo *cargo) {
    for (size_t i = 0; i < cargo->count; i++)
        cargo->items[i] = (tsr_cargo_item){.part = cargo->items[i].part, .name = cargo->items[i].name};
}

uint64_t tsr_cargo_bytes(const tsr_cargo *cargo, tsr_sending sending) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < cargo->count; i++)
        bytes += cargo->items[i].sending == sending ? cargo->items[i].part.size : 0;
    return bytes;
}

tsr_status tsr_parcels_add(tsr_parcels *parcels, tsr_parcel parcel, tsr_error *err) {
    TSR_TRY(tsr_reserve(&parcels->items, &parcels->capacity, parcels->count + 1, sizeof parcel, err));
    parcels->items[parcels->count++] = parcel;
    return TSR_OK;
}

static tsr_status add_parcels(tsr_cargo *cargo, bool small, tsr_parcels *out, tsr_error *err) {
    for (size_t i = 0; i < cargo->count; i++) {
        tsr_cargo_item *item = &cargo->items[i];
        if (item->sending == TSR_SEND_NOTHING || (item->part.size < SMALL_PART) != small)
            continue;
        size_t count = tsr_count_segments(item->part.size);
        if (!(item->pieces = tsr_arena_alloc(&cargo->storage, count * sizeof(tsr_coded_piece))))
            return tsr_out_of_memory(err);
        for (size_t at = 0; at < count; at++)
            TSR_TRY(
                tsr_parcels_add(out, (tsr_parcel){item, at, item->sending == TSR_SEND_DELTA, &item->pieces[at]}, err));
    }
    return TSR_OK;
}

/* Small parts, such as a model's norms, often stay as they are while the others change. They go first and together, or
 * they would keep every object alive. */
tsr_status tsr_cargo_parcels(tsr_cargo *cargo, tsr_parcels *out, tsr_error *err) {
    TSR_TRY(add_parcels(cargo, true, out, err));
    return add_parcels(cargo, false, out, err);
}

static tsr_status add_history(tsr_cargo *cargo, tsr_inventory_writer *writer, const tsr_cargo_item *item,
                              tsr_error *err) {
    if (item->sending == TSR_SEND_NOTHING)
        return tsr_inventory_add(writer, item->history, NULL, err);
    if (item->sending == TSR_SEND_DELTA)
        return tsr_inventory_add(writer, item->history, &(tsr_next_version){item->part.digest, item->pieces}, err);
    size_t count = tsr_count_segments(item->part.size);
    tsr_history history = {item->part.size, 1, &item->part.digest,
                           tsr_arena_alloc(&cargo->storage, count * sizeof(tsr_segment_history))};
    if (!history.segments)
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        history.segments[i] = (tsr_segment_history){.whole = item->pieces[i]};
    return tsr_inventory_add(writer, &history, NULL, err);
}

tsr_status tsr_cargo_inventory(tsr_cargo *cargo, tsr_encoder *out, tsr_error *err) {
    tsr_inventory_writer writer = {0};
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < cargo->count; i++)
        status = add_history(cargo, &writer, &cargo->items[i], err);
    if (status == TSR_OK)
        status = tsr_inventory_encode(&writer, tsr_encoded(&cargo->contents.encoded), out, err);
    tsr_inventory_writer_free(&writer);
    return status;
}
