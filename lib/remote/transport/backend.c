/* Hands each call to the transport's back end. */
#include "remote/transport/backend.h"

#include <stdio.h>

#include "base/hash.h"
#include "remote/transport/pacing.h"

void tsr_transport_close(tsr_transport *transport) {
    if (!transport)
        return;
    if (transport->backend && transport->backend->close)
        transport->backend->close(transport);
    tsr_arena_free(&transport->arena);
    free(transport);
}

const char *tsr_transport_name(const tsr_transport *transport) {
    return transport->name;
}

bool tsr_transport_is_writable(const tsr_transport *transport) {
    return transport->backend->put != NULL;
}

typedef struct {
    const char *name, *key;
    tsr_encoder *out;
    size_t start, limit;
} collector;

static tsr_status collect(void *context, uint64_t offset, tsr_bytes bytes, tsr_error *err) {
    collector *c = context;
    if (offset + bytes.size > c->limit)
        return TSR_FAIL(err, TSR_ERR_LIMIT, "%s%s%s is longer than the limit of %zu bytes", c->name,
                        tsr_key_separator(c->key), c->key, c->limit);
    c->out->size = c->start + offset;
    tsr_put_raw(c->out, bytes.data, bytes.size);
    return tsr_encoder_status(c->out, err);
}

tsr_status tsr_transport_get(tsr_transport *transport, const char *key, size_t limit, tsr_encoder *out,
                             tsr_object_tag *tag, tsr_error *err) {
    collector c = {.name = transport->name, .key = key, .out = out, .start = out->size, .limit = limit};
    tsr_object_range whole = {.end = UINT64_MAX, .useful_end = UINT64_MAX, .object_size = UINT64_MAX};
    tsr_object_tag found = {0};
    tsr_status status = tsr_heed_stop(&transport->options, err);
    if (status == TSR_OK)
        status = transport->backend->get(transport, key, &whole, (tsr_object_sink){collect, &c}, &found, err);
    out->size = c.start + (status == TSR_OK ? whole.got_end : 0);
    if (tag && status == TSR_OK && !found.text[0])
        (void)snprintf(found.text, sizeof found.text, "%c%016" PRIx64, TSR_CONTENT_TAG_MARK,
                       tsr_hash(whole.got_end ? out->data + c.start : NULL, whole.got_end));
    if (tag)
        *tag = status == TSR_OK ? found : (tsr_object_tag){0};
    return status;
}

tsr_status tsr_transport_get_range(tsr_transport *transport, const char *key, tsr_object_range *range,
                                   tsr_object_sink sink, tsr_error *err) {
    range->got_end = range->begin;
    range->object_size = UINT64_MAX;
    range->from_start = false;
    TSR_TRY(tsr_heed_stop(&transport->options, err));
    return range->begin < range->end ? transport->backend->get(transport, key, range, sink, NULL, err) : TSR_OK;
}

static tsr_status discard(void *context, uint64_t offset, tsr_bytes bytes, tsr_error *err) {
    (void)context, (void)offset, (void)bytes, (void)err;
    return TSR_OK;
}

/* Asks for one byte, since a presigned URL refuses HEAD, and the reply to a HEAD does not say why it failed. */
tsr_status tsr_transport_size(tsr_transport *transport, const char *key, uint64_t *size, tsr_error *err) {
    tsr_object_range range = {.end = 1};
    *size = 0;
    TSR_TRY(tsr_transport_get_range(transport, key, &range, (tsr_object_sink){.write = discard}, err));
    if (range.object_size == UINT64_MAX) {
        range.end = UINT64_MAX;
        TSR_TRY(tsr_transport_get_range(transport, key, &range, (tsr_object_sink){.write = discard}, err));
        range.object_size = range.got_end;
    }
    *size = range.object_size;
    return TSR_OK;
}

static tsr_status check_writable(const tsr_transport *transport, tsr_error *err) {
    if (!tsr_transport_is_writable(transport))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                        "%s is a web server, which can only be read: use the s3:// or file:// URL of what it serves",
                        transport->name);
    return tsr_heed_stop(&transport->options, err);
}

tsr_status tsr_transport_put(tsr_transport *transport, const char *key, tsr_bytes bytes, tsr_error *err) {
    TSR_TRY(check_writable(transport, err));
    return transport->backend->put(transport, key, bytes, NULL, err);
}

tsr_status tsr_transport_replace(tsr_transport *transport, const char *key, tsr_bytes bytes, const tsr_object_tag *tag,
                                 tsr_error *err) {
    TSR_TRY(check_writable(transport, err));
    return transport->backend->put(transport, key, bytes, tag, err);
}

tsr_status tsr_transport_remove(tsr_transport *transport, const char *key, tsr_error *err) {
    TSR_TRY(check_writable(transport, err));
    return transport->backend->remove(transport, key, err);
}

tsr_status tsr_transport_list(tsr_transport *transport, const char *folder, tsr_object_visitor visit, void *context,
                              tsr_error *err) {
    TSR_TRY(check_writable(transport, err));
    return transport->backend->list(transport, folder, visit, context, err);
}
