/* The keys of an index. */
#ifndef TSR_STORE_FORMAT_KEYS_H
#define TSR_STORE_FORMAT_KEYS_H

#include "base/codec.h"

/* The first byte of a key. */
enum {
    TSR_KEY_TENSOR = 1,  /* Then a name. The value is a header, or empty for a tombstone. */
    TSR_KEY_CONTENT = 2, /* Then a digest and a size. The value is an extent that may hold such bytes. */
};

/* Smaller payloads are shared only under the same name or within a transaction. */
enum { TSR_MIN_CONTENT_KEYED = 4096 };

typedef struct {
    size_t size;
    uint8_t data[1 + TSR_MAX_NAME];
} tsr_key;

/* These two fill `key` and return its bytes. A name has at most TSR_MAX_NAME bytes. */
tsr_bytes tsr_tensor_key(tsr_key *key, tsr_bytes name);
tsr_bytes tsr_content_key(tsr_key *key, uint64_t size, uint64_t digest);

/* tsr_bytes_compare, a word at a time. Keys are short, so a search would spend its time on calling memcmp. */
static inline int tsr_key_compare(tsr_bytes a, tsr_bytes b) {
    size_t common = tsr_min(a.size, b.size);
    if (common < sizeof(uint64_t))
        return tsr_bytes_compare(a, b);
    for (size_t at = 0, last = common - sizeof(uint64_t);; at = tsr_min(at + sizeof(uint64_t), last)) {
        uint64_t x = __builtin_bswap64(tsr_load_word(a.data + at)), y = __builtin_bswap64(tsr_load_word(b.data + at));
        if (x != y)
            return (x > y) - (x < y);
        if (at == last)
            return (a.size > b.size) - (a.size < b.size);
    }
}

#endif
