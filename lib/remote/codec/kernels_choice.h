/* Picks the codecs' kernels for this CPU. */
#ifndef TSR_REMOTE_CODEC_KERNELS_CHOICE_H
#define TSR_REMOTE_CODEC_KERNELS_CHOICE_H

#include "remote/codec/kernels.h"

static inline const tsr_codec_kernels *tsr_best_codec_kernels(void) {
#if defined(__x86_64__)
    return tsr_codec_kernels_avx2.available() ? &tsr_codec_kernels_avx2 : &tsr_codec_kernels_reference;
#elif defined(__aarch64__)
    return &tsr_codec_kernels_neon;
#else
    return &tsr_codec_kernels_reference;
#endif
}

#endif
