#include "remote/codec/run.h"

#include <math.h>

#define ZSTD_STATIC_LINKING_ONLY /* For the name of one parameter, on which only the size of a frame depends. */
#include <zstd.h>

/* Stored: never change or reuse one. */
typedef enum { RUN_RAW = 0, RUN_REPEATED = 1, RUN_ZSTD = 2 } run_kind;

enum {
    SAMPLES = 2048,
    SHORTEST_FRAMED = 32, /* Fewer bytes cannot pay for a frame's headers. */
    PROBE_LEVEL = -1,     /* Finds recurring strings and does nothing else. It skips quickly over noise. */
    FAST_LEVEL = 1,
    THOROUGH_LEVEL = 3,
    ALWAYS_HUFFMAN = 1 /* Its name differs between releases of zstd. */
};

/* Above this many bits a byte, a frame saves too little for the time that it takes to decode. */
static const float NOISE = 7.6F;
/* A Huffman code spends a whole bit on a byte, however sure it is. Below this, matching long strings does better. */
static const float MONOTONOUS = 0.5F;

struct tsr_run_coder {
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    uint8_t frame[];
};

tsr_run_coder *tsr_run_coder_new(size_t longest) {
    tsr_run_coder *coder = malloc(sizeof *coder + ZSTD_compressBound(longest));
    if (!coder)
        return NULL;
    coder->compressor = ZSTD_createCCtx();
    coder->decompressor = ZSTD_createDCtx();
    if (coder->compressor && coder->decompressor)
        return coder;
    tsr_run_coder_free(coder);
    return NULL;
}

void tsr_run_coder_free(tsr_run_coder *coder) {
    if (!coder)
        return;
    ZSTD_freeCCtx(coder->compressor);
    ZSTD_freeDCtx(coder->decompressor);
    free(coder);
}

float tsr_sample_entropy(tsr_bytes bytes) {
    uint32_t counts[256] = {0};
    size_t stride = bytes.size / SAMPLES | 1, taken = 0; /* Odd, so as not to fall in step with a tensor's rows. */
    for (size_t at = 0; at < bytes.size; at += stride, taken++)
        counts[bytes.data[at]]++;
    float bits = 0;
    for (size_t byte = 0; byte < TSR_COUNT_OF(counts); byte++) {
        float share = (float)counts[byte] / (float)taken;
        bits -= counts[byte] ? share * log2f(share) : 0;
    }
    return bits;
}

/* Returns the size of coder->frame, or one of zstd's errors. */
static size_t compress(tsr_run_coder *coder, tsr_bytes bytes, int level) {
    ZSTD_CCtx_reset(coder->compressor, ZSTD_reset_session_and_parameters);
    ZSTD_CCtx_setParameter(coder->compressor, ZSTD_c_compressionLevel, level);
    /* At its lowest level zstd looks for no strings, which leaves its Huffman coder, in an ordinary frame. */
    if (level == ZSTD_minCLevel())
        ZSTD_CCtx_setParameter(coder->compressor, ZSTD_c_literalCompressionMode, ALWAYS_HUFFMAN);
    return ZSTD_compress2(coder->compressor, coder->frame, ZSTD_compressBound(bytes.size), bytes.data, bytes.size);
}

bool tsr_is_repetitive(tsr_run_coder *coder, tsr_bytes bytes) {
    return compress(coder, bytes, PROBE_LEVEL) < bytes.size - bytes.size / 16;
}

void tsr_put_raw_run(tsr_bytes bytes, tsr_encoder *out) {
    tsr_put_number(out, RUN_RAW);
    tsr_put_raw(out, bytes.data, bytes.size);
}

static void put_framed(tsr_run_coder *coder, tsr_bytes bytes, int level, tsr_encoder *out) {
    enum { LONGEST_SIZE = 3 };
    size_t size = bytes.size < SHORTEST_FRAMED ? bytes.size : compress(coder, bytes, level);
    if (ZSTD_isError(size)) {
        out->failed = true;
    } else if (size + LONGEST_SIZE >= bytes.size) {
        tsr_put_raw_run(bytes, out);
    } else {
        tsr_put_number(out, RUN_ZSTD);
        tsr_put_bytes(out, tsr_bytes_of(coder->frame, size));
    }
}

static bool put_if_repeated(tsr_bytes bytes, tsr_encoder *out) {
    if (memcmp(bytes.data, bytes.data + 1, bytes.size - 1) != 0)
        return false;
    tsr_put_number(out, RUN_REPEATED);
    tsr_put_raw(out, bytes.data, 1);
    return true;
}

void tsr_put_run(tsr_run_coder *coder, tsr_bytes bytes, tsr_encoder *out) {
    if (put_if_repeated(bytes, out))
        return;
    float entropy = tsr_sample_entropy(bytes);
    if (entropy > NOISE)
        tsr_put_raw_run(bytes, out);
    else
        put_framed(coder, bytes, entropy < MONOTONOUS ? FAST_LEVEL : ZSTD_minCLevel(), out);
}

void tsr_put_repetitive_run(tsr_run_coder *coder, tsr_bytes bytes, tsr_encoder *out) {
    if (!put_if_repeated(bytes, out))
        put_framed(coder, bytes, THOROUGH_LEVEL, out);
}

/* libzstd would also take several frames, skippable ones, and the formats from before its version 1. */
static bool is_one_frame(tsr_bytes frame) {
    const uint32_t magic = ZSTD_MAGICNUMBER;
    return tsr_bytes_start_with(frame, TSR_BYTES_OF(magic)) &&
           ZSTD_findFrameCompressedSize(frame.data, frame.size) == frame.size;
}

const uint8_t *tsr_take_run(tsr_run_coder *coder, tsr_decoder *in, size_t size, uint8_t *room) {
    uint64_t kind = tsr_take_at_most(in, RUN_ZSTD);
    if (kind == RUN_RAW)
        return tsr_take_raw(in, size).data;
    if (kind == RUN_REPEATED) {
        memset(room, *tsr_take_raw(in, 1).data, size);
        return room;
    }
    /* In one call, zstd allocates nothing and stops at the end of `room`, whatever the frame claims. */
    tsr_bytes frame = tsr_take_bytes(in);
    tsr_require(in, is_one_frame(frame) &&
                        ZSTD_decompressDCtx(coder->decompressor, room, size, frame.data, frame.size) == size);
    return room;
}
