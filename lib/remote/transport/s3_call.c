#include "remote/transport/s3_call.h"

#include <stdio.h>

enum { RENEW_AHEAD_S = 300, MAX_CODE = 64 };

static tsr_s3_bucket *bucket_of(const tsr_s3_call *s3) {
    return s3->call.transport->state;
}

/* ---- Signing */

static tsr_status renew_keys(tsr_s3_bucket *bucket, const tsr_transport_options *options, tsr_error *err) {
    tsr_aws_keys keys;
    tsr_status status = tsr_aws_find_keys(&bucket->settings, options, &keys, err);
    int64_t now = time(NULL);
    if (status == TSR_OK) {
        bucket->identity.keys = keys;
        bucket->identity.edition++;
    } else if (status == TSR_ERR_CANCELLED || bucket->identity.keys.expiry <= now) {
        return status;
    } /* Otherwise the old keys still serve, and a later renewal may succeed. */
    int64_t expiry = bucket->identity.keys.expiry;
    bucket->renewal = expiry ? expiry - (int64_t)tsr_min(RENEW_AHEAD_S, (expiry - now) / 2) : INT64_MAX;
    return TSR_OK;
}

/* Of the threads whose keys were rejected together, only the first looks for new ones. */
static tsr_status take_identity(tsr_s3_call *s3, bool rejected, tsr_error *err) {
    tsr_s3_bucket *bucket = bucket_of(s3);
    tsr_status status = TSR_OK;
    pthread_mutex_lock(&bucket->mutex);
    if (time(NULL) >= bucket->renewal || (rejected && bucket->identity.edition == s3->identity.edition))
        status = renew_keys(bucket, &s3->call.transport->options, err);
    s3->identity = bucket->identity;
    pthread_mutex_unlock(&bucket->mutex);
    return status;
}

static tsr_status prepare_request(tsr_s3_call *s3, tsr_error *err) {
    tsr_call *call = &s3->call;
    const tsr_s3_address *address = &bucket_of(s3)->address;
    const char *region = s3->identity.region;
    TSR_TRY(take_identity(s3, false, err));
    call->request.url = s3->lists ? tsr_s3_listing_url(address, region, call->key, s3->page_token, &call->arena)
                                  : tsr_s3_object_url(address, region, call->key, &call->arena);
    call->request.login.signer = s3->identity.keys.id[0] ? &s3->signer : NULL;
    return call->request.url ? TSR_OK : tsr_out_of_memory(err);
}

/* ---- Errors */

static bool has_code(const tsr_s3_call *s3, const char *const *codes) {
    while (*codes && strcmp(s3->document.code, *codes) != 0)
        codes++;
    return *codes != NULL;
}

#define HAS_CODE(s3, ...) has_code((s3), (const char *const[]){__VA_ARGS__, NULL})

/* The code is the server's text, so it is shown only if it looks like one and echoes no credential. */
static const char *shown_code(const tsr_s3_call *s3) {
    const char *code = s3->document.code;
    const tsr_aws_keys *keys = &s3->identity.keys;
    const char *const secrets[] = {keys->id, keys->secret, keys->token};
    for (size_t i = 0; i < TSR_COUNT_OF(secrets); i++)
        if (secrets[i][0] && strstr(code, secrets[i]))
            return "";
    size_t size = strspn(code, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789");
    return size < MAX_CODE && code[size] == '\0' ? code : "";
}

static const char *advice(const tsr_s3_call *s3) {
    long status = s3->call.reply.head.status;
    if (HAS_CODE(s3, "NoSuchBucket"))
        return ". There is no such bucket";
    if (HAS_CODE(s3, "RequestTimeTooSkewed"))
        return ". This machine's clock is wrong";
    if (status == 501 && s3->conditional)
        return ". A remote needs conditional writes";
    if (status != 401 && status != 403)
        return "";
    if (!s3->identity.keys.id[0])
        return ". No credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";
    if (HAS_CODE(s3, "AccessDenied") && s3->call.request.download)
        return ". Without s3:ListBucket, that is also the answer for what does not exist";
    return "";
}

/* A server that is asked in the wrong region names the right one. */
static bool learn_region(tsr_s3_call *s3) {
    const tsr_http_head *head = &s3->call.reply.head;
    const char *region = head->bucket_region[0] ? head->bucket_region : s3->document.region;
    if (s3->changed_region || head->status < 300 || head->status > 400 || !tsr_s3_is_region(region) ||
        strcmp(region, s3->identity.region) == 0)
        return false;
    tsr_s3_bucket *bucket = bucket_of(s3);
    pthread_mutex_lock(&bucket->mutex);
    memcpy(bucket->identity.region, region, strlen(region) + 1);
    pthread_mutex_unlock(&bucket->mutex);
    return s3->changed_region = true;
}

/* A long-lived process outlasts its keys, and finds their successors in the same place. */
static bool find_newer_keys(tsr_s3_call *s3) {
    const tsr_aws_keys rejected = s3->identity.keys, *keys = &s3->identity.keys;
    if (s3->renewed_keys || !HAS_CODE(s3, "ExpiredToken", "TokenRefreshRequired", "InvalidToken", "InvalidTokenId",
                                      "InvalidAccessKeyId", "SignatureDoesNotMatch"))
        return false;
    s3->renewed_keys = true;
    return take_identity(s3, true, NULL) == TSR_OK &&
           (strcmp(rejected.id, keys->id) != 0 || strcmp(rejected.secret, keys->secret) != 0 ||
            strcmp(rejected.token, keys->token) != 0);
}

static bool is_false_success(const tsr_s3_call *s3) {
    const tsr_http_reply *reply = &s3->call.reply;
    if (reply->head.status < 200 || reply->head.status > 299 || reply->downloaded)
        return false;
    if (s3->lists)
        return s3->document.kind != TSR_S3_LISTING;
    return s3->document.kind == TSR_S3_ERROR || (reply->document.size > 0 && !reply->head.etag.text[0]);
}

static tsr_status judge(tsr_s3_call *s3, tsr_error *err) {
    tsr_call *call = &s3->call;
    long status = call->reply.head.status;
    const char *code = shown_code(s3);
    char detail[256];
    (void)snprintf(detail, sizeof detail, "%s%.64s%s", *code ? ": " : "", code, advice(s3));
    if (learn_region(s3) || find_newer_keys(s3))
        return tsr_call_fail(call, TSR_ERR_REFUSED, TSR_RETRY_AT_ONCE, err, "refused%s", detail);
    if (is_false_success(s3))
        return tsr_call_fail(call, TSR_ERR_UNREACHABLE, TSR_RETRY_LATER, err,
                             "the server sent HTTP %ld with something other than the result%s", status, detail);
    if (HAS_CODE(s3, "RequestTimeout", "IncompleteBody", "XAmzContentSHA256Mismatch", "BadDigest", "SlowDown"))
        return tsr_call_fail(call, TSR_ERR_UNREACHABLE, TSR_RETRY_LATER, err, "the request failed (HTTP %ld)%s", status,
                             detail);
    if (status == 409)
        return tsr_call_fail(call, TSR_ERR_CONFLICT, TSR_RETRY_LATER, err, "another writer is in the way%s", detail);
    if (s3->conditional && (status == 412 || HAS_CODE(s3, "NoSuchKey")))
        return tsr_call_fail(call, TSR_ERR_CONFLICT, TSR_GIVE_UP, err, "another writer has changed it");
    tsr_status verdict = tsr_call_judge(call, detail, err);
    if (verdict == TSR_ERR_NOT_FOUND && HAS_CODE(s3, "NoSuchBucket"))
        err->system_error = ENXIO;
    return verdict;
}

/* ---- Running */

static tsr_status attempt(tsr_call *call, tsr_error *err) {
    tsr_s3_call *s3 = (tsr_s3_call *)call;
    TSR_TRY(prepare_request(s3, err));
    TSR_TRY(tsr_call_send(call, err));
    TSR_TRY(tsr_s3_document_parse(tsr_encoded(&call->reply.document), &s3->document, err));
    return judge(s3, err);
}

void tsr_s3_call_init(tsr_s3_call *s3, tsr_transport *transport, const char *action, const char *method,
                      const char *key) {
    tsr_s3_bucket *bucket = transport->state;
    *s3 = (tsr_s3_call){.call = {.transport = transport, .client = &bucket->client, .action = action, .key = key}};
    s3->call.request = (tsr_http_request){.method = method, .to_s3 = true};
    s3->signer = (tsr_signer){.keys = &s3->identity.keys, .region = s3->identity.region};
}

tsr_status tsr_s3_call_run(tsr_s3_call *s3, tsr_error *err) {
    TSR_TRY(tsr_sha256_of(s3->call.request.body, &s3->signer.payload, err));
    return tsr_call_run(&s3->call, attempt, err);
}

void tsr_s3_call_free(tsr_s3_call *s3) {
    tsr_s3_document_free(&s3->document);
    tsr_call_free(&s3->call);
}
