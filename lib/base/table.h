/* A hash table from byte strings to byte strings, in three allocations however many entries it has. */
#ifndef TSR_BASE_TABLE_H
#define TSR_BASE_TABLE_H

#include "base/bytes.h"

/* Zeroed, it is empty. What it gives out is unaligned and lasts until the next tsr_table_set; keys end in a NUL. */
typedef struct {
    size_t count;
    struct tsr_table_row *rows;
    size_t row_capacity;
    uint64_t *slots;
    size_t slot_count;
    uint8_t *arena;
    size_t arena_size, arena_capacity;
} tsr_table;

/* Copies the key and the value, which must not point into the table. A failure changes nothing. */
tsr_status tsr_table_set(tsr_table *table, tsr_bytes key, tsr_bytes value, tsr_error *err);

/* `value` may be NULL. */
bool tsr_table_get(const tsr_table *table, tsr_bytes key, tsr_bytes *value);

/* Copies a value that is known to have `size` bytes. */
bool tsr_table_read(const tsr_table *table, tsr_bytes key, void *value, size_t size);

/* In order of first insertion. */
tsr_pair tsr_table_at(const tsr_table *table, size_t index);

/* All `count` entries in order of keys, in an array that the caller frees. */
tsr_status tsr_table_sorted(const tsr_table *table, tsr_pair **out, tsr_error *err);

/* Sets each entry of `from` in `table`. */
tsr_status tsr_table_add_all(tsr_table *table, const tsr_table *from, tsr_error *err);

/* Frees the memory, and leaves the table empty. */
void tsr_table_clear(tsr_table *table);

#endif
