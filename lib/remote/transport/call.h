/* One operation on a server, from its first request through redirects and retries to a status. */
#ifndef TSR_REMOTE_TRANSPORT_CALL_H
#define TSR_REMOTE_TRANSPORT_CALL_H

#include "remote/transport/backend.h"
#include "remote/transport/http.h"

typedef enum { TSR_GIVE_UP, TSR_RETRY_LATER, TSR_RETRY_AT_ONCE } tsr_retry;

typedef struct {
    tsr_transport *transport;
    tsr_http_client *client;
    const char *action, *key; /* For "cannot ACTION URL/KEY". */
    tsr_http_request request;
    tsr_http_reply reply;
    tsr_arena arena;
    tsr_retry retry; /* What may cure the latest failure. */
} tsr_call;

/* Makes the call a GET, as tsr_transport_backend.get describes it. */
void tsr_call_set_download(tsr_call *call, tsr_download *download, tsr_object_range *range, tsr_object_sink sink,
                           bool whole);

/* Repeats `attempt` while that may help. */
tsr_status tsr_call_run(tsr_call *call, tsr_status (*attempt)(tsr_call *call, tsr_error *err), tsr_error *err);
void tsr_call_free(tsr_call *call);

/* ---- For an attempt */

/* Sends the request and follows redirects, with the login only for the origin that it was meant for. Succeeds if there
 * is a usable reply, of any HTTP status. */
tsr_status tsr_call_send(tsr_call *call, tsr_error *err);

/* Judges the reply by its HTTP status. `detail` is added to the message. */
tsr_status tsr_call_judge(tsr_call *call, const char *detail, tsr_error *err);

tsr_status tsr_call_fail(tsr_call *call, tsr_status status, tsr_retry retry, tsr_error *err, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

#endif
