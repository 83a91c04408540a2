#include "remote/transport/signature.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "remote/transport/url.h"

static tsr_sha256_text in_hex(const uint8_t digest[SHA256_DIGEST_LENGTH]) {
    tsr_sha256_text text;
    for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
        (void)snprintf(text.hex + 2 * i, 3, "%02x", digest[i]);
    return text;
}

tsr_status tsr_sha256_of(tsr_bytes bytes, tsr_sha256_text *out, tsr_error *err) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256(bytes.data, bytes.size, digest))
        return tsr_out_of_memory(err);
    *out = in_hex(digest);
    return TSR_OK;
}

/* The digest of each text is the key for the next. */
static tsr_status chain_hmacs(const char *secret, const char *const *texts, tsr_sha256_text *out, tsr_error *err) {
    uint8_t digests[2][SHA256_DIGEST_LENGTH];
    tsr_bytes key = tsr_string_bytes(secret);
    for (size_t i = 0; texts[i]; i++) {
        tsr_bytes text = tsr_string_bytes(texts[i]);
        if (!HMAC(EVP_sha256(), key.data, (int)key.size, text.data, text.size, digests[i % 2], NULL))
            return tsr_out_of_memory(err);
        key = TSR_BYTES_OF(digests[i % 2]);
    }
    *out = in_hex(key.data);
    return TSR_OK;
}

tsr_status tsr_sign(const tsr_signer *signer, const char *method, const char *url, time_t now, tsr_arena *arena,
                    tsr_signature *out, tsr_error *err) {
    const tsr_aws_keys *keys = signer->keys;
    bool has_token = keys->token[0] != '\0';
    char moment[sizeof "20130524T000000Z"], day[sizeof "20130524"];
    struct tm fields;
    (void)strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &fields));
    (void)strftime(day, sizeof day, "%Y%m%d", &fields);
    tsr_url parts;
    TSR_TRY(tsr_url_parse(url, "the URL", arena, &parts, err));

    const char *names = has_token ? "host;x-amz-content-sha256;x-amz-date;x-amz-security-token"
                                  : "host;x-amz-content-sha256;x-amz-date";
    const char *request = tsr_arena_printf(
        arena, "%s\n%s\n%s\nhost:%s\nx-amz-content-sha256:%s\nx-amz-date:%s\n%s%s%s\n%s\n%s", method, parts.path,
        parts.query ? parts.query : "", parts.authority, signer->payload.hex, moment,
        has_token ? "x-amz-security-token:" : "", keys->token, has_token ? "\n" : "", names, signer->payload.hex);
    const char *scope = tsr_arena_printf(arena, "%s/%s/s3/aws4_request", day, signer->region);
    const char *secret = tsr_arena_printf(arena, "AWS4%s", keys->secret);
    if (!request || !scope || !secret)
        return tsr_out_of_memory(err);

    tsr_sha256_text digest, signature;
    TSR_TRY(tsr_sha256_of(tsr_string_bytes(request), &digest, err));
    const char *statement = tsr_arena_printf(arena, "AWS4-HMAC-SHA256\n%s\n%s\n%s", moment, scope, digest.hex);
    const char *const texts[] = {day, signer->region, "s3", "aws4_request", statement, NULL};
    TSR_TRY(statement ? chain_hmacs(secret, texts, &signature, err) : tsr_out_of_memory(err));

    *out = (tsr_signature){{
        tsr_arena_printf(arena, "Authorization: AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                         keys->id, scope, names, signature.hex),
        tsr_arena_printf(arena, "x-amz-content-sha256: %s", signer->payload.hex),
        tsr_arena_printf(arena, "x-amz-date: %s", moment),
        has_token ? tsr_arena_printf(arena, "x-amz-security-token: %s", keys->token) : NULL,
    }};
    bool complete = out->lines[0] && out->lines[1] && out->lines[2] && (out->lines[3] || !has_token);
    return complete ? TSR_OK : tsr_out_of_memory(err);
}
