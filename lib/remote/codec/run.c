#include "remote/codec/run.h"

#define ZSTD_STATIC_LINKING_ONLY /* For the name of one parameter, on which only the size of a frame depends. */
#include <zstd.h>

#include "remote/codec/sample.h"

/* Stored: never change or reuse one. */
typedef enum { RUN_RAW = 0, RUN_REPEATED = 1, RUN_ZSTD = 2, RUN_PAIRED = 3 } run_kind;

enum {
    SHORTEST_FRAMED = 32,   /* Fewer bytes cannot pay for a frame's headers. */
    SHORTEST_PAIRED = 8192, /* Nor these for the longer table of a Huffman code for pairs. */
    NIBBLES = 16,
    BYTES_AN_OUTLIER = 128, /* At least. Each costs two or three. */
    PROBE_LEVEL = -1,       /* Finds recurring strings and does nothing else. It skips quickly over noise. */
    FAST_LEVEL = 1,
    THOROUGH_LEVEL = 3,
    ALWAYS_HUFFMAN = 1 /* Its name differs between releases of zstd. */
};

/* Above this many bits a byte, a frame saves too little for the time that it takes to decode. */
static const float NOISE = 7.6F;
/* A Huffman code spends a whole bit on a byte, however sure it is. Below this, matching long strings does better. */
static const float MONOTONOUS = 0.5F;

struct tsr_run_coder {
    const tsr_codec_kernels *kernels;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    uint64_t outliers[TSR_LONGEST_RUN / TSR_MARKS_A_WORD];
    uint8_t pairs[TSR_LONGEST_RUN / 2], frame[ZSTD_COMPRESSBOUND(TSR_LONGEST_RUN)];
};

tsr_run_coder *tsr_run_coder_new(const tsr_codec_kernels *kernels) {
    tsr_run_coder *coder = malloc(sizeof *coder);
    if (!coder)
        return NULL;
    coder->kernels = kernels;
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

/* Returns the size of coder->frame, or one of zstd's errors. */
static size_t compress(tsr_run_coder *coder, tsr_bytes bytes, int level) {
    ZSTD_CCtx_reset(coder->compressor, ZSTD_reset_session_and_parameters);
    ZSTD_CCtx_setParameter(coder->compressor, ZSTD_c_compressionLevel, level);
    /* At its lowest level zstd looks for no strings, which leaves its Huffman coder, in an ordinary frame. */
    if (level == ZSTD_minCLevel())
        ZSTD_CCtx_setParameter(coder->compressor, ZSTD_c_literalCompressionMode, ALWAYS_HUFFMAN);
    return ZSTD_compress2(coder->compressor, coder->frame, sizeof coder->frame, bytes.data, bytes.size);
}

bool tsr_is_repetitive(tsr_run_coder *coder, tsr_bytes bytes) {
    return compress(coder, bytes, PROBE_LEVEL) < bytes.size - bytes.size / 16;
}

void tsr_put_raw_run(tsr_bytes bytes, tsr_encoder *out) {
    tsr_put_number(out, RUN_RAW);
    tsr_put_raw(out, bytes.data, bytes.size);
}

static void put_framed(tsr_run_coder *coder, tsr_bytes bytes, int level, tsr_encoder *out) {
    enum { LONGEST_NUMBER = 3 };
    size_t size = bytes.size < SHORTEST_FRAMED ? bytes.size : compress(coder, bytes, level);
    if (ZSTD_isError(size)) {
        out->failed = true;
    } else if (size + LONGEST_NUMBER >= bytes.size) {
        tsr_put_raw_run(bytes, out);
    } else {
        tsr_put_number(out, RUN_ZSTD);
        tsr_put_bytes(out, tsr_bytes_of(coder->frame, size));
    }
}

/* Returns false, having put nothing, unless the bytes are all the same. */
static bool put_uniform(tsr_bytes bytes, tsr_encoder *out) {
    if (bytes.size == 0)
        return true;
    if (memcmp(bytes.data, bytes.data + 1, bytes.size - 1) != 0)
        return false;
    tsr_put_number(out, RUN_REPEATED);
    tsr_put_raw(out, bytes.data, 1);
    return true;
}

/* The first of the 16 neighbours that hold most of a sample. Among equals, the middle one leaves room on both sides. */
static uint8_t likeliest_nibbles(const tsr_sample *sample) {
    size_t held = 0, most = 0, first = 0, last = 0;
    for (size_t byte = 0; byte < NIBBLES - 1; byte++)
        held += sample->counts[byte];
    for (size_t lowest = 0; lowest + NIBBLES - 1 <= UINT8_MAX; held -= sample->counts[lowest++]) {
        held += sample->counts[lowest + NIBBLES - 1];
        first = held > most ? lowest : first;
        last = held >= most ? lowest : last;
        most = tsr_max(most, held);
    }
    return (uint8_t)((first + last) / 2);
}

/* Returns false, having put nothing, if there would be many outliers. */
static bool put_paired(tsr_run_coder *coder, tsr_bytes bytes, uint8_t lowest, tsr_encoder *out) {
    size_t outliers = coder->kernels->mark_within(bytes.data, bytes.size, 1, (uint8_t)(lowest + NIBBLES),
                                                  UINT8_MAX + 1 - NIBBLES, coder->outliers);
    if (outliers > bytes.size / BYTES_AN_OUTLIER)
        return false;
    coder->kernels->pair(bytes.data, bytes.size, lowest, coder->pairs);
    tsr_put_number(out, RUN_PAIRED);
    tsr_put_raw(out, &lowest, 1);
    put_framed(coder, tsr_bytes_of(coder->pairs, tsr_ceil_div(bytes.size, 2)), ZSTD_minCLevel(), out);
    tsr_put_number(out, outliers);
    size_t next = 0;
    TSR_EACH_MARK (place, coder->outliers, bytes.size) {
        tsr_put_number(out, place - next);
        tsr_put_raw(out, bytes.data + place, 1);
        next = place + 1;
    }
    return true;
}

void tsr_put_run(tsr_run_coder *coder, tsr_bytes bytes, tsr_encoder *out) {
    if (put_uniform(bytes, out))
        return;
    tsr_sample sample = tsr_sample_of(bytes);
    float entropy = tsr_sample_entropy(&sample);
    if (entropy > NOISE)
        tsr_put_raw_run(bytes, out);
    else if (entropy < MONOTONOUS)
        put_framed(coder, bytes, FAST_LEVEL, out);
    else if (bytes.size < SHORTEST_PAIRED || !put_paired(coder, bytes, likeliest_nibbles(&sample), out))
        put_framed(coder, bytes, ZSTD_minCLevel(), out);
}

void tsr_put_repetitive_run(tsr_run_coder *coder, tsr_bytes bytes, tsr_encoder *out) {
    if (!put_uniform(bytes, out))
        put_framed(coder, bytes, THOROUGH_LEVEL, out);
}

/* libzstd would also take several frames, skippable ones, and the formats from before its version 1. */
static bool is_one_frame(tsr_bytes frame) {
    const uint32_t magic = ZSTD_MAGICNUMBER;
    return tsr_bytes_start_with(frame, TSR_BYTES_OF(magic)) &&
           ZSTD_findFrameCompressedSize(frame.data, frame.size) == frame.size;
}

static uint8_t take_byte(tsr_decoder *in) {
    return *tsr_take_raw(in, 1).data;
}

static const uint8_t *take_unpaired(tsr_run_coder *coder, tsr_decoder *in, uint64_t kind, size_t size, uint8_t *room) {
    if (kind == RUN_RAW)
        return tsr_take_raw(in, size).data;
    if (kind == RUN_REPEATED)
        return memset(room, take_byte(in), size);
    /* In one call, zstd allocates nothing and stops at the end of `room`, whatever the frame claims. */
    tsr_bytes frame = tsr_take_bytes(in);
    tsr_require(in, kind == RUN_ZSTD && is_one_frame(frame) &&
                        ZSTD_decompressDCtx(coder->decompressor, room, size, frame.data, frame.size) == size);
    return room;
}

static const uint8_t *take_paired(tsr_run_coder *coder, tsr_decoder *in, size_t size, uint8_t *room) {
    uint8_t lowest = take_byte(in);
    const uint8_t *pairs = take_unpaired(coder, in, tsr_take_number(in), tsr_ceil_div(size, 2), coder->pairs);
    if (!in->failed)
        coder->kernels->unpair(pairs, size, lowest, room);
    for (size_t outliers = tsr_take_at_most(in, size), place = 0; outliers > 0; outliers--, place++) {
        place += tsr_take_at_most(in, size);
        if (!tsr_require(in, place < size))
            break;
        room[place] = take_byte(in);
    }
    return room;
}

const uint8_t *tsr_take_run(tsr_run_coder *coder, tsr_decoder *in, size_t size, uint8_t *room) {
    if (size == 0)
        return room;
    uint64_t kind = tsr_take_number(in);
    return kind == RUN_PAIRED ? take_paired(coder, in, size, room) : take_unpaired(coder, in, kind, size, room);
}
