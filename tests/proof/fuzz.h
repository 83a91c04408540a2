/* What the fuzzers of the store's records share. Where there is a checksum they mend it, to reach the parser. */
#ifndef PROOF_FUZZ_H
#define PROOF_FUZZ_H

#include "base/codec.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void hold(bool condition) {
    if (!condition)
        abort();
}

static inline void hold_equal(const tsr_encoder *a, const tsr_encoder *b) {
    hold(!a->failed && !b->failed && tsr_bytes_compare(tsr_encoded(a), tsr_encoded(b)) == 0);
}

#endif
