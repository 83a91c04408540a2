#include "seeded.h"

#include <stdatomic.h>
#include <sys/random.h>

#include "trial.h"

static atomic_uint_least64_t random_state;

void seed_random(uint64_t seed) {
    random_state = seed;
}

/* SplitMix64. */
uint64_t random_word(void) {
    uint64_t word = atomic_fetch_add_explicit(&random_state, 0x9E3779B97F4A7C15, memory_order_relaxed);
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

uint32_t random_below(uint64_t limit) {
    REQUIRE(limit > 0);
    return (uint32_t)(random_word() % limit);
}

/* Stands in for libc's, so that a seed also fixes the names and the order of a store's files. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
ssize_t getrandom(void *buffer, size_t length, unsigned flags) {
    (void)flags;
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)buffer)[i] = (uint8_t)random_word();
    return (ssize_t)length;
}
