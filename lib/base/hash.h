/* XXH3-64, through the widest vectors that the CPU has. */
#ifndef TSR_BASE_HASH_H
#define TSR_BASE_HASH_H

#include <stdint.h>

#ifdef TSR_HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h> /* Redirects the plain names. */
#else
#include <xxhash.h>
#endif

static inline uint64_t tsr_hash(const void *data, size_t size) {
    return XXH3_64bits(data, size);
}

#endif
