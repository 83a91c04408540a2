/* How often each byte occurs, judged from a few. A misleading sample costs space or time, and nothing else. */
#ifndef TSR_REMOTE_CODEC_SAMPLE_H
#define TSR_REMOTE_CODEC_SAMPLE_H

#include <math.h>

#include "base/bytes.h"

typedef struct {
    uint32_t counts[UINT8_MAX + 1], total;
} tsr_sample;

/* Takes about 1,500 of `count` items. Odd, so as not to fall in step with a tensor's rows. */
static inline size_t tsr_sample_stride(size_t count) {
    return count / 1500 | 1;
}

static inline tsr_sample tsr_sample_of(tsr_bytes bytes) {
    tsr_sample sample = {0};
    for (size_t at = 0, stride = tsr_sample_stride(bytes.size); at < bytes.size; at += stride, sample.total++)
        sample.counts[bytes.data[at]]++;
    return sample;
}

/* The bits that a byte would take if coded by its frequency. */
static inline float tsr_sample_entropy(const tsr_sample *sample) {
    float bits = 0;
    for (size_t byte = 0; byte <= UINT8_MAX; byte++) {
        float share = (float)sample->counts[byte] / (float)sample->total;
        bits -= sample->counts[byte] ? share * log2f(share) : 0;
    }
    return bits;
}

#endif
