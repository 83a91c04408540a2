/* The headers of a reply that matter here. */
#ifndef TSR_REMOTE_TRANSPORT_HTTP_HEAD_H
#define TSR_REMOTE_TRANSPORT_HTTP_HEAD_H

#include "remote/transport/transport.h"

#define TSR_UNSTATED UINT64_MAX

/* A header that is malformed or too long counts as absent. */
typedef struct {
    long status;
    uint64_t length;            /* Of the body. */
    uint64_t begin, end, total; /* From Content-Range, where `end` is one past the last byte. */
    tsr_object_tag etag;
    char bucket_region[64];
} tsr_http_head;

#define TSR_NO_HEAD \
    ((tsr_http_head){.length = TSR_UNSTATED, .begin = TSR_UNSTATED, .end = TSR_UNSTATED, .total = TSR_UNSTATED})

/* Takes each line in turn. The status and the length are left to libcurl. */
void tsr_http_head_add(tsr_http_head *head, tsr_bytes line);

/* Reads a decimal number below 2^63 and moves past it. Gives TSR_UNSTATED if there is none. */
uint64_t tsr_take_decimal(const char **text);

#endif
