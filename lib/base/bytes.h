/* Borrowed runs of bytes. */
#ifndef TSR_BASE_BYTES_H
#define TSR_BASE_BYTES_H

#include "base/base.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} tsr_bytes;

typedef struct {
    tsr_bytes key, value;
} tsr_pair;

static inline tsr_bytes tsr_bytes_of(const void *data, size_t size) {
    return (tsr_bytes){data, size};
}

static inline tsr_bytes tsr_string_bytes(const char *text) {
    return tsr_bytes_of(text, strlen(text));
}

static inline int tsr_bytes_compare(tsr_bytes a, tsr_bytes b) {
    size_t common = tsr_min(a.size, b.size);
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static inline bool tsr_bytes_start_with(tsr_bytes bytes, tsr_bytes prefix) {
    return bytes.size >= prefix.size && tsr_bytes_compare(tsr_bytes_of(bytes.data, prefix.size), prefix) == 0;
}

static inline uint64_t tsr_load_word(const void *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* The bytes of a variable without padding, as a key or a value. */
#define TSR_BYTES_OF(variable) tsr_bytes_of(&(variable), sizeof(variable))
#define TSR_NO_BYTES tsr_bytes_of("", 0)

#endif
