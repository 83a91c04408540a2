#include "remote/transport/s3.h"

#include <stdio.h>

#include "remote/transport/s3_call.h"

enum { MAX_PAGES = 100000 };

static tsr_status get(tsr_transport *transport, const char *key, tsr_object_range *range, tsr_object_sink sink,
                      tsr_object_tag *tag, tsr_error *err) {
    const tsr_s3_bucket *bucket = transport->state;
    if (!*key && !*bucket->address.prefix)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "%s is a bucket, not an object", transport->name);
    tsr_s3_call s3;
    tsr_download download;
    tsr_s3_call_init(&s3, transport, "read", "GET", key);
    tsr_call_set_download(&s3.call, &download, range, sink, tag != NULL);
    tsr_status status = tsr_s3_call_run(&s3, err);
    if (tag)
        *tag = s3.call.reply.head.etag;
    tsr_s3_call_free(&s3);
    return status;
}

/* MinIO lets If-Match pass when the object is absent, which would bring back a deleted remote's catalog. */
static tsr_status check_present(tsr_transport *transport, const char *key, tsr_error *err) {
    uint64_t size = 0;
    tsr_status status = tsr_transport_size(transport, key, &size, err);
    if (status == TSR_ERR_NOT_FOUND)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "%s/%s has been deleted meanwhile", transport->name, key);
    return status;
}

static tsr_status put(tsr_transport *transport, const char *key, tsr_bytes bytes, const tsr_object_tag *tag,
                      tsr_error *err) {
    char condition[sizeof "If-Match: " + sizeof tag->text] = "If-None-Match: *";
    if (tag && tag->text[0] == TSR_CONTENT_TAG_MARK)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "cannot safely replace %s/%s, since the server gives it no ETag",
                        transport->name, key);
    if (tag && tag->text[0]) {
        TSR_TRY(check_present(transport, key, err));
        (void)snprintf(condition, sizeof condition, "If-Match: %s", tag->text);
    }
    tsr_s3_call s3;
    tsr_s3_call_init(&s3, transport, "write", "PUT", key);
    s3.call.request.body = bytes;
    if (tag) {
        s3.conditional = true;
        s3.call.request.headers[0] = condition;
        s3.call.request.headers[1] = "Cache-Control: no-cache"; /* Kept with the object, for a CDN in front. */
    }
    tsr_status status = tsr_s3_call_run(&s3, err);
    tsr_s3_call_free(&s3);
    return status;
}

static tsr_status remove_object(tsr_transport *transport, const char *key, tsr_error *err) {
    tsr_s3_call s3;
    tsr_error failure;
    tsr_s3_call_init(&s3, transport, "delete", "DELETE", key);
    tsr_status status = tsr_s3_call_run(&s3, &failure);
    tsr_s3_call_free(&s3);
    return status == TSR_OK || status == TSR_ERR_NOT_FOUND ? TSR_OK : tsr_pass(err, &failure);
}

/* Passes over what lies outside the folder, and the empty objects that consoles make to stand for folders. */
static tsr_status visit_page(tsr_s3_call *s3, tsr_object_visitor visit, void *context, tsr_error *err) {
    const tsr_s3_bucket *bucket = s3->call.transport->state;
    const char *folder = tsr_s3_full_key(&bucket->address, s3->call.key, &s3->call.arena);
    if (!folder)
        return tsr_out_of_memory(err);
    size_t prefix_size = strlen(folder) - strlen(s3->call.key);
    for (size_t i = 0; i < s3->document.count; i++) {
        const char *key = s3->document.entries[i].key;
        if (strncmp(key, folder, strlen(folder)) == 0 && key[strlen(key) - 1] != '/')
            TSR_TRY(visit(context, key + prefix_size, s3->document.entries[i].size, err));
    }
    return TSR_OK;
}

/* Replaces `token`, which is on the heap, with that of the next page, or NULL. */
static tsr_status list_page(tsr_transport *transport, const char *folder, char **token, tsr_object_visitor visit,
                            void *context, tsr_error *err) {
    tsr_s3_call s3;
    tsr_s3_call_init(&s3, transport, "list", "GET", folder);
    s3.lists = true;
    s3.page_token = *token;
    tsr_status status = tsr_s3_call_run(&s3, err);
    const char *next = status == TSR_OK ? s3.document.next_page : NULL;
    if (next && *token && strcmp(next, *token) == 0)
        status = tsr_call_fail(&s3.call, TSR_ERR_UNREACHABLE, TSR_GIVE_UP, err, "the server repeats the same page");
    if (status == TSR_OK)
        status = visit_page(&s3, visit, context, err);
    free(*token);
    *token = NULL;
    if (status == TSR_OK && next && !(*token = strdup(next)))
        status = tsr_out_of_memory(err);
    tsr_s3_call_free(&s3);
    return status;
}

static tsr_status list(tsr_transport *transport, const char *folder, tsr_object_visitor visit, void *context,
                       tsr_error *err) {
    char *token = NULL;
    for (unsigned page = 0; page < MAX_PAGES; page++) {
        tsr_status status = list_page(transport, folder, &token, visit, context, err);
        if (!token)
            return status;
    }
    free(token);
    return TSR_FAIL(err, TSR_ERR_LIMIT, "the listing of %s/%s has more than %d pages", transport->name, folder,
                    MAX_PAGES);
}

static void close_bucket(tsr_transport *transport) {
    tsr_s3_bucket *bucket = transport->state;
    tsr_http_client_free(&bucket->client);
    pthread_mutex_destroy(&bucket->mutex);
}

static const tsr_transport_backend backend = {
    .close = close_bucket, .get = get, .put = put, .remove = remove_object, .list = list};

tsr_status tsr_s3_open(tsr_transport *transport, const char *url, tsr_error *err) {
    tsr_arena *arena = &transport->arena;
    tsr_s3_bucket *bucket = transport->state = tsr_arena_alloc(arena, sizeof *bucket);
    if (!bucket)
        return tsr_out_of_memory(err);
    *bucket = (tsr_s3_bucket){.mutex = PTHREAD_MUTEX_INITIALIZER};
    transport->backend = &backend;
    TSR_TRY(tsr_aws_settings_read(&bucket->settings, arena, err));
    TSR_TRY(tsr_s3_address_parse(url, &bucket->settings, arena, &bucket->address, err));
    transport->name = bucket->address.name;
    memcpy(bucket->identity.region, bucket->settings.region, strlen(bucket->settings.region) + 1);
    return tsr_http_client_init(&bucket->client, &transport->options, bucket->settings.ca_bundle, arena, err);
}
