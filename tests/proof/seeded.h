/* Random numbers that follow from a seed. The store's file ids come from them too. */
#ifndef PROOF_SEEDED_H
#define PROOF_SEEDED_H

#include <stdint.h>

void seed_random(uint64_t seed);
uint64_t random_word(void);
uint32_t random_below(uint64_t limit);

#endif
