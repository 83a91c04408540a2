/* Single HTTP exchanges through libcurl, on connections that threads take turns to use. */
#ifndef TSR_REMOTE_TRANSPORT_HTTP_H
#define TSR_REMOTE_TRANSPORT_HTTP_H

#include <pthread.h>

#include "base/arena.h"
#include "remote/transport/download.h"
#include "remote/transport/signature.h"

typedef struct {
    const tsr_transport_options *options; /* NULL until it is set up. */
    const char *ca_file, *ca_directory;
    pthread_mutex_t mutex; /* Guards the rest. */
    struct tsr_http_connection *idle;
} tsr_http_client;

/* `ca_file`, unless NULL, takes the place of the environment's and the system's certificate authorities. */
tsr_status tsr_http_client_init(tsr_http_client *client, const tsr_transport_options *options, const char *ca_file,
                                tsr_arena *arena, tsr_error *err);
void tsr_http_client_free(tsr_http_client *client);

/* Zeroed, it is anonymous. */
typedef struct {
    const char *user, *password; /* For Basic authentication. */
    const tsr_signer *signer;
} tsr_http_login;

typedef struct {
    const char *method, *url;
    tsr_http_login login;
    const char *headers[2]; /* Any may be NULL. */
    tsr_bytes body;         /* Of a PUT. */
    tsr_download *download; /* Unless NULL, takes the body of a reply that has the object. */
    bool to_s3;             /* Where an error can have the status 200. Such a reply is XML, and has no ETag. */
} tsr_http_request;

typedef struct {
    tsr_http_head head;
    bool downloaded;      /* The body went to the request's download. */
    tsr_encoder document; /* Any other body, up to a limit. */
    const char *location; /* Where a redirect leads, as an absolute URL. */
    uint64_t retry_after_ms;
    char fault[400]; /* Unless empty, why there is no usable reply. It has no credential in it. */
    bool fault_lasts;
    tsr_arena arena;
} tsr_http_reply;

/* Follows no redirect. Fails only on our side: cancelled, out of memory, or as the download's sink does. `reply` is
 * zeroed, or holds an earlier one. */
tsr_status tsr_http_exchange(tsr_http_client *client, const tsr_http_request *request, tsr_http_reply *reply,
                             tsr_error *err);
void tsr_http_reply_free(tsr_http_reply *reply);

#endif
