/* A radix sort on the first eight bytes in which the keys differ. Only the ties are compared whole. */
#include "store/read/key_sort.h"

#include "store/format/keys.h"

enum { FEWEST_FOR_RADIX = 32 };

typedef struct {
    uint64_t word; /* Big-endian, and padded with zeros. */
    tsr_bytes key;
} ranked_key;

static int by_key(const void *a, const void *b) {
    return tsr_key_compare(((const tsr_pair *)a)->key, ((const tsr_pair *)b)->key);
}

static size_t shared_start(const tsr_pair *entries, size_t count) {
    tsr_bytes start = entries->key;
    for (size_t i = 1; i < count; i++)
        while (!tsr_bytes_start_with(entries[i].key, start))
            start.size--;
    return start.size;
}

static uint64_t word_at(tsr_bytes key, size_t at) {
    uint64_t word = 0;
    for (size_t i = 0; i < tsr_min(key.size - at, sizeof word); i++)
        word |= (uint64_t)key.data[at + i] << (56 - 8 * i);
    return word;
}

static void distribute(const ranked_key *from, size_t count, unsigned shift, ranked_key *to) {
    size_t starts[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++)
        starts[(uint8_t)(from[i].word >> shift) + 1]++;
    for (size_t byte = 1; byte <= UINT8_MAX; byte++)
        starts[byte] += starts[byte - 1];
    for (size_t i = 0; i < count; i++)
        to[starts[(uint8_t)(from[i].word >> shift)]++] = from[i];
}

/* Returns whichever of the two arrays holds the result. */
static const ranked_key *sort_by_word(ranked_key *keys, ranked_key *spare, size_t count) {
    uint64_t differences = 0;
    for (size_t i = 1; i < count; i++)
        differences |= keys[i].word ^ keys->word;
    for (unsigned shift = 0; shift < 64; shift += 8) {
        if ((uint8_t)(differences >> shift) == 0)
            continue;
        ranked_key *sorted = spare;
        distribute(keys, count, shift, sorted);
        spare = keys;
        keys = sorted;
    }
    return keys;
}

tsr_status tsr_sort_keys(tsr_pair *entries, size_t count, tsr_error *err) {
    if (count < FEWEST_FOR_RADIX) {
        qsort(entries, count, sizeof *entries, by_key);
        return TSR_OK;
    }
    ranked_key *keys = reallocarray(NULL, count, 2 * sizeof *keys);
    if (!keys)
        return tsr_out_of_memory(err);
    size_t shared = shared_start(entries, count);
    for (size_t i = 0; i < count; i++)
        keys[i] = (ranked_key){word_at(entries[i].key, shared), entries[i].key};
    const ranked_key *sorted = sort_by_word(keys, keys + count, count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (; end < count && sorted[end].word == sorted[first].word; end++)
            entries[end].key = sorted[end].key;
        if (end - first > 1)
            qsort(entries + first, end - first, sizeof *entries, by_key);
    }
    free(keys);
    return TSR_OK;
}
