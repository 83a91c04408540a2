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

#endif
