#include "base/table.h"

#include "base/codec.h"
#include "base/hash.h"

struct tsr_table_row {
    size_t at, key_size, value_size;
};

/* A slot holds half of the key's hash above the row's number plus 1, so probing and growing seldom read a key. */
#define HASH_BITS 0xFFFFFFFF00000000

tsr_pair tsr_table_at(const tsr_table *table, size_t index) {
    const struct tsr_table_row *row = &table->rows[index];
    const uint8_t *key = table->arena + row->at;
    return (tsr_pair){{key, row->key_size}, {key + row->key_size + 1, row->value_size}};
}

static size_t row_in(uint64_t slot) {
    return (slot & ~HASH_BITS) - 1;
}

/* The key's slot, or else the empty one where it belongs. */
static uint64_t *find_slot(const tsr_table *table, tsr_bytes key, uint64_t hash) {
    for (size_t i = hash >> 32;; i++) {
        uint64_t *slot = &table->slots[i & (table->slot_count - 1)];
        if (*slot == 0 ||
            (((*slot ^ hash) & HASH_BITS) == 0 && tsr_bytes_compare(tsr_table_at(table, row_in(*slot)).key, key) == 0))
            return slot;
    }
}

static tsr_status grow_slots(tsr_table *table, tsr_error *err) {
    size_t count = tsr_max(16, table->slot_count * 2);
    uint64_t *slots = count <= UINT32_MAX ? calloc(count, sizeof *slots) : NULL;
    if (!slots)
        return tsr_out_of_memory(err);
    for (size_t from = 0; from < table->slot_count; from++) {
        if (table->slots[from] == 0)
            continue;
        size_t to = table->slots[from] >> 32;
        while (slots[to & (count - 1)] != 0)
            to++;
        slots[to & (count - 1)] = table->slots[from];
    }
    free(table->slots);
    table->slots = slots;
    table->slot_count = count;
    return TSR_OK;
}

tsr_status tsr_table_set(tsr_table *table, tsr_bytes key, tsr_bytes value, tsr_error *err) {
    size_t at = table->arena_size, size = key.size + 1 + value.size;
    if (table->count * 4 >= table->slot_count * 3)
        TSR_TRY(grow_slots(table, err));
    TSR_TRY(tsr_reserve(&table->rows, &table->row_capacity, table->count + 1, sizeof *table->rows, err));
    TSR_TRY(tsr_reserve(&table->arena, &table->arena_capacity, at + size, 1, err));
    tsr_encoder room = tsr_encoder_into(table->arena + at, size);
    tsr_put_raw(&room, key.data, key.size);
    tsr_put_raw(&room, NULL, 1);
    tsr_put_raw(&room, value.data, value.size);
    table->arena_size += size;

    uint64_t hash = tsr_hash(key.data, key.size), *slot = find_slot(table, key, hash);
    if (*slot == 0)
        *slot = (hash & HASH_BITS) | ++table->count;
    table->rows[row_in(*slot)] = (struct tsr_table_row){at, key.size, value.size};
    return TSR_OK;
}

bool tsr_table_get(const tsr_table *table, tsr_bytes key, tsr_bytes *value) {
    uint64_t slot = table->count ? *find_slot(table, key, tsr_hash(key.data, key.size)) : 0;
    if (slot && value)
        *value = tsr_table_at(table, row_in(slot)).value;
    return slot != 0;
}

bool tsr_table_read(const tsr_table *table, tsr_bytes key, void *value, size_t size) {
    tsr_bytes found;
    if (!tsr_table_get(table, key, &found))
        return false;
    memcpy(value, found.data, size);
    return true;
}

static int by_key(const void *a, const void *b) {
    return tsr_bytes_compare(((const tsr_pair *)a)->key, ((const tsr_pair *)b)->key);
}

tsr_status tsr_table_sorted(const tsr_table *table, tsr_pair **out, tsr_error *err) {
    tsr_pair *entries = *out = malloc((table->count + 1) * sizeof *entries);
    if (!entries)
        return tsr_out_of_memory(err);
    bool in_order = true;
    for (size_t i = 0; i < table->count; i++) {
        entries[i] = tsr_table_at(table, i);
        in_order = in_order && (i == 0 || by_key(&entries[i - 1], &entries[i]) < 0);
    }
    if (!in_order)
        qsort(entries, table->count, sizeof *entries, by_key);
    return TSR_OK;
}

tsr_status tsr_table_add_all(tsr_table *table, const tsr_table *from, tsr_error *err) {
    for (size_t i = 0; from->arena && i < from->count; i++) {
        tsr_pair entry = tsr_table_at(from, i);
        TSR_TRY(tsr_table_set(table, entry.key, entry.value, err));
    }
    return TSR_OK;
}

void tsr_table_clear(tsr_table *table) {
    free(table->rows);
    free(table->slots);
    free(table->arena);
    *table = (tsr_table){0};
}
