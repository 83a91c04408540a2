#include "formats/ztensor/blob.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <xxhash.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "formats/format.h"
#include "formats/syntax/message.h"

static const struct {
    const char *prefix;
    size_t size;
} algorithms[] = {[TSR_ZT_XXH3] = {"xxh3:", 8}, [TSR_ZT_SHA256] = {"sha256:", 32}, [TSR_ZT_CRC32C] = {"crc32c:", 4}};

tsr_status tsr_zt_parse_digest(tsr_cbor_member member, tsr_zt_digest *out) {
    tsr_text text;
    *out = (tsr_zt_digest){0};
    TSR_TRY(tsr_cbor_optional_text(member, &text));
    for (size_t i = TSR_ZT_XXH3; i < TSR_COUNT_OF(algorithms) && !out->algorithm; i++)
        if (tsr_text_take(&text, algorithms[i].prefix))
            out->algorithm = (tsr_zt_algorithm)i;
    if (!out->algorithm)
        return TSR_OK;
    (void)tsr_text_take(&text, "0x");
    size_t digits = 2 * algorithms[out->algorithm].size;
    bool valid = text.size == digits;
    for (size_t i = 0; valid && i < digits; i++) {
        int digit = (unsigned char)text.data[i];
        valid = isxdigit(digit);
        out->bytes[i / 2] =
            (uint8_t)(out->bytes[i / 2] << 4 | (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10));
    }
    if (!valid)
        return TSR_FAIL_AT(member.at.err, TSR_ERR_FORMAT, member.key, member.at.origin, "is not %zu hex digits",
                           digits);
    return TSR_OK;
}

/* Eight bytes at a step. No library that we link has Castagnoli's polynomial, and only version 1 uses it. */
static uint32_t crc32c(uint32_t crc, const uint8_t *data, size_t size) {
    uint32_t tables[8][256];
    for (uint32_t i = 0; i < 256; i++) {
        tables[0][i] = i;
        for (int bit = 0; bit < 8; bit++)
            tables[0][i] = tables[0][i] >> 1 ^ (tables[0][i] & 1 ? 0x82F63B78 : 0);
    }
    for (size_t k = 1; k < 8; k++)
        for (size_t i = 0; i < 256; i++)
            tables[k][i] = tables[k - 1][i] >> 8 ^ tables[0][tables[k - 1][i] & 0xFF];

    crc = ~crc;
    size_t at = 0;
    for (uint64_t word = 0; size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, data + at, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (size_t k = 0; k < 8; k++)
            crc ^= tables[7 - k][word >> 8 * k & 0xFF];
    }
    for (; at < size; at++)
        crc = crc >> 8 ^ tables[0][(crc ^ data[at]) & 0xFF];
    return ~crc;
}

/* A sink that hashes what passes through it. */
typedef struct {
    tsr_zt_algorithm algorithm;
    XXH3_state_t *xxh3;
    EVP_MD_CTX *sha256;
    uint32_t crc32c;
    tsr_sink next; /* Or none. */
} hasher;

static tsr_status sha256_failed(tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_MEMORY, "libcrypto cannot compute SHA-256");
}

static tsr_status hasher_begin(hasher *hash, tsr_error *err) {
    if (hash->algorithm == TSR_ZT_XXH3 && (!(hash->xxh3 = XXH3_createState()) || XXH3_64bits_reset(hash->xxh3)))
        return tsr_out_of_memory(err);
    if (hash->algorithm == TSR_ZT_SHA256 &&
        (!(hash->sha256 = EVP_MD_CTX_new()) || !EVP_DigestInit_ex(hash->sha256, EVP_sha256(), NULL)))
        return sha256_failed(err);
    return TSR_OK;
}

static tsr_status hasher_write(void *context, const void *data, size_t size, tsr_error *err) {
    hasher *hash = context;
    if (hash->xxh3)
        (void)XXH3_64bits_update(hash->xxh3, data, size);
    else if (hash->algorithm == TSR_ZT_CRC32C)
        hash->crc32c = crc32c(hash->crc32c, data, size);
    else if (hash->sha256 && !EVP_DigestUpdate(hash->sha256, data, size))
        return sha256_failed(err);
    return hash->next.write ? hash->next.write(hash->next.context, data, size, err) : TSR_OK;
}

static void to_hex(const uint8_t *bytes, size_t size, char *out) {
    for (size_t i = 0; i < size; i++)
        (void)snprintf(out + 2 * i, 3, "%02x", bytes[i]);
}

static tsr_status hasher_compare(const hasher *hash, const tsr_zt_blob *blob, tsr_error *err) {
    if (!hash->algorithm)
        return TSR_OK;
    uint8_t found[sizeof blob->digest.bytes] = {0};
    size_t size = algorithms[hash->algorithm].size;
    uint64_t number = hash->xxh3 ? XXH3_64bits_digest(hash->xxh3) : hash->crc32c;
    for (size_t i = 0; size <= sizeof number && i < size; i++)
        found[size - 1 - i] = (uint8_t)(number >> 8 * i);
    if (hash->sha256 && !EVP_DigestFinal_ex(hash->sha256, found, NULL))
        return sha256_failed(err);
    if (memcmp(found, blob->digest.bytes, size) == 0)
        return TSR_OK;
    char found_hex[2 * sizeof found + 1], expected_hex[sizeof found_hex];
    to_hex(found, size, found_hex);
    to_hex(blob->digest.bytes, size, expected_hex);
    return TSR_FAIL_AT(err, TSR_ERR_FORMAT, blob->name.data ? "shard" : "blob", blob->offset,
                       "has the digest %s%s, expected %s", algorithms[hash->algorithm].prefix, found_hex, expected_hex);
}

/* Runs a producer of the blob's bytes through its digest. */
static tsr_status run_hashed(tsr_zt_blob *blob, tsr_producer produce, tsr_sink sink, tsr_error *err) {
    hasher hash = {.algorithm = blob->digest.algorithm, .next = sink};
    tsr_status status = hasher_begin(&hash, err);
    if (status == TSR_OK)
        status = produce(blob, (tsr_sink){hasher_write, &hash}, err);
    if (status == TSR_OK)
        status = hasher_compare(&hash, blob, err);
    (void)XXH3_freeState(hash.xxh3);
    EVP_MD_CTX_free(hash.sha256);
    return status;
}

static tsr_status produce_stored(void *context, tsr_sink sink, tsr_error *err) {
    const tsr_zt_blob *blob = context;
    return sink.write(sink.context, blob->stored, blob->stored_size, err);
}

tsr_status tsr_zt_check(void *context, tsr_error *err) {
    tsr_zt_blob *blob = context;
    if (!blob->digest.algorithm && blob->shard)
        blob = blob->shard;
    if (blob->verified || blob->digest_is_of_decoded)
        return TSR_OK;
    tsr_status status = run_hashed(blob, produce_stored, (tsr_sink){0}, err);
    TSR_TRY(blob->name.data ? tsr_in_context(status, err, "in '%.*s'", TSR_SHOW_TEXT(blob->name)) : status);
    blob->verified = true;
    return TSR_OK;
}

/* Decodes every frame, and stops once more than `limit` bytes have come. A seek table is a frame that zstd skips. */
static tsr_status decode_frames(const tsr_zt_blob *blob, ZSTD_DCtx *decoder, ZSTD_outBuffer out, uint64_t limit,
                                tsr_sink sink, uint64_t *total, tsr_error *err) {
    ZSTD_inBuffer in = {.src = blob->stored, .size = blob->stored_size};
    for (size_t pending = 0; in.pos < in.size || pending != 0; out.pos = 0) {
        size_t before = in.pos;
        pending = ZSTD_decompressStream(decoder, &out, &in);
        if (ZSTD_getErrorCode(pending) == ZSTD_error_memory_allocation)
            return tsr_out_of_memory(err);
        if (ZSTD_isError(pending))
            return TSR_FAIL_AT(err, TSR_ERR_FORMAT, "zstd blob", blob->offset, "does not decode: %s",
                               ZSTD_getErrorName(pending));
        if (pending != 0 && out.pos == 0 && in.pos == before)
            return TSR_FAIL_AT(err, TSR_ERR_TRUNCATED, "zstd blob", blob->offset,
                               "ends inside a frame, after %zu bytes", in.size);
        *total += out.pos;
        if (*total > limit)
            break;
        if (sink.write && out.pos > 0)
            TSR_TRY(sink.write(sink.context, out.dst, out.pos, err));
    }
    return TSR_OK;
}

static tsr_status decode(const tsr_zt_blob *blob, uint64_t limit, tsr_sink sink, uint64_t *total, tsr_error *err) {
    ZSTD_DCtx *decoder = ZSTD_createDCtx();
    ZSTD_outBuffer out = {.size = tsr_min(limit, TSR_MIB - 1) + 1};
    out.dst = malloc(out.size);
    *total = 0;
    tsr_status status =
        decoder && out.dst ? decode_frames(blob, decoder, out, limit, sink, total, err) : tsr_out_of_memory(err);
    free(out.dst);
    ZSTD_freeDCtx(decoder);
    return status;
}

static tsr_status produce_decoded(void *context, tsr_sink sink, tsr_error *err) {
    const tsr_zt_blob *blob = context;
    uint64_t total = 0;
    TSR_TRY(decode(blob, blob->size, sink, &total, err));
    if (total != blob->size)
        return TSR_FAIL_AT(err, TSR_ERR_FORMAT, "zstd blob", blob->offset,
                           "gives %s than the %" PRIu64 " bytes expected", total > blob->size ? "more" : "fewer",
                           blob->size);
    return TSR_OK;
}

tsr_status tsr_zt_produce(void *context, tsr_sink sink, tsr_error *err) {
    tsr_zt_blob *blob = context;
    return blob->digest_is_of_decoded ? run_hashed(blob, produce_decoded, sink, err) : produce_decoded(blob, sink, err);
}

tsr_status tsr_zt_measure(tsr_zt_blob *blob, uint64_t limit, tsr_error *err) {
    TSR_TRY(decode(blob, limit, (tsr_sink){0}, &blob->size, err));
    if (blob->size > limit)
        return TSR_FAIL_AT(err, TSR_ERR_LIMIT, "zstd blob", blob->offset,
                           "expands past the limit of %" PRIu64 " bytes; save it without compression", limit);
    return TSR_OK;
}
