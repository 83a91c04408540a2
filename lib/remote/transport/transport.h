/* A tree of objects under a URL: in a directory, in S3, or behind a static web server.
 *
 * A transport serves any number of threads at once. Keys are relative paths of lower-case letters, digits, dots and
 * slashes; the empty key is the URL itself. Each call retries what may pass by itself, and then returns
 * TSR_ERR_UNREACHABLE. A denial is TSR_ERR_REFUSED, and an absent object TSR_ERR_NOT_FOUND, as is an absent bucket,
 * with ENXIO. No message holds a credential. */
#ifndef TSR_REMOTE_TRANSPORT_TRANSPORT_H
#define TSR_REMOTE_TRANSPORT_TRANSPORT_H

#include <stdatomic.h>

#include "base/codec.h"

typedef struct tsr_transport tsr_transport;

typedef struct {
    uint32_t timeout_ms; /* For connecting, and for a transfer that stands still. */
    uint32_t attempts;   /* At each request. */
    /* These outlast the transport. */
    const atomic_bool *stop;      /* Once set, calls soon return TSR_ERR_CANCELLED. */
    atomic_uint_least64_t *moved; /* Gains every byte of an object that is sent or received, wasted or not. */
} tsr_transport_options;

/* Contacts nothing. Returns TSR_ERR_ARGUMENT for a URL of another kind. */
tsr_status tsr_transport_open(const char *url, const tsr_transport_options *options, tsr_transport **out,
                              tsr_error *err);
void tsr_transport_close(tsr_transport *transport);

/* The URL as messages may show it, without any password or query. */
const char *tsr_transport_name(const tsr_transport *transport);

/* False for a web server, which refuses everything below but the two ways to get, with TSR_ERR_UNSUPPORTED. */
bool tsr_transport_is_writable(const tsr_transport *transport);

/* Tells one state of a replaced object from another. Empty stands for an absent object. */
typedef struct {
    char text[128];
} tsr_object_tag;

/* Appends a whole object to `out`, past any cache. `tag` may be NULL. Returns TSR_ERR_LIMIT beyond `limit` bytes. */
tsr_status tsr_transport_get(tsr_transport *transport, const char *key, size_t limit, tsr_encoder *out,
                             tsr_object_tag *tag, tsr_error *err);

/* Takes bytes that start at `offset` of an object, in order. After a retry, the same ones may come again. */
typedef struct {
    tsr_status (*write)(void *context, uint64_t offset, tsr_bytes bytes, tsr_error *err);
    void *context;
} tsr_object_sink;

typedef struct {
    uint64_t begin, end;  /* What is wanted. An `end` of UINT64_MAX is the object's own. */
    uint64_t useful_end;  /* A server that ignores ranges sends all from byte 0, which is taken up to here. */
    uint64_t got_end;     /* Out: where the bytes ended. Short of `end` only if the object does. */
    uint64_t object_size; /* Out: UINT64_MAX if the server did not say. */
    bool from_start;      /* Out: the server ignored the range. */
} tsr_object_range;

tsr_status tsr_transport_get_range(tsr_transport *transport, const char *key, tsr_object_range *range,
                                   tsr_object_sink sink, tsr_error *err);

tsr_status tsr_transport_size(tsr_transport *transport, const char *key, uint64_t *size, tsr_error *err);

/* Stores an object of at most 5 GiB, whole or not at all, over any of that key. It is durable before any later
 * tsr_transport_replace takes effect. */
tsr_status tsr_transport_put(tsr_transport *transport, const char *key, tsr_bytes bytes, tsr_error *err);

/* Stores an object durably if it is still as `tag` says, or else returns TSR_ERR_CONFLICT. A retry after a lost reply
 * can meet its own success, so the caller reads the object back before it believes any failure. */
tsr_status tsr_transport_replace(tsr_transport *transport, const char *key, tsr_bytes bytes, const tsr_object_tag *tag,
                                 tsr_error *err);

/* An absent object is no error. */
tsr_status tsr_transport_remove(tsr_transport *transport, const char *key, tsr_error *err);

typedef tsr_status (*tsr_object_visitor)(void *context, const char *key, uint64_t size, tsr_error *err);

/* Visits, in any order, all objects beneath `folder`, which ends in a slash and may be absent. What a killed put left
 * behind is among them, under a key that starts with the one it was meant for. */
tsr_status tsr_transport_list(tsr_transport *transport, const char *folder, tsr_object_visitor visit, void *context,
                              tsr_error *err);

#endif
