#include "remote/transport/call.h"

#include <stdarg.h>
#include <stdio.h>

#include "remote/transport/pacing.h"
#include "remote/transport/url.h"

#define HEADWAY (64 * TSR_KIB) /* A download that gains this much has its earlier failures forgiven. */

enum { FIRST_BACKOFF_MS = 100, MAX_REDIRECTS = 10 };

void tsr_call_set_download(tsr_call *call, tsr_download *download, tsr_object_range *range, tsr_object_sink sink,
                           bool whole) {
    *download = (tsr_download){.range = range, .sink = sink, .restarts = whole};
    call->action = "read";
    call->request.method = "GET";
    call->request.download = download;
    call->request.headers[0] = whole ? "Cache-Control: no-cache" : NULL;
}

tsr_status tsr_call_fail(tsr_call *call, tsr_status status, tsr_retry retry, tsr_error *err, const char *format, ...) {
    char reason[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    call->retry = retry;
    return TSR_FAIL(err, status, "cannot %s %.900s%s%s: %s", call->action, call->transport->name,
                    tsr_key_separator(call->key), call->key, reason);
}

static bool only_reads(const tsr_http_request *request) {
    return strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
}

static bool is_redirect(const tsr_call *call) {
    long status = call->reply.head.status;
    /* After a 301, 302 or 303 a write would have to become a GET, and would seem to have succeeded. */
    return call->reply.location &&
           (status == 307 || status == 308 || (status >= 301 && status <= 303 && only_reads(&call->request)));
}

/* A redirect's target is never shown: it may hold a signature. */
static tsr_status follow_redirect(tsr_call *call, tsr_http_request *request, tsr_error *err) {
    tsr_url from, to;
    TSR_TRY(tsr_url_parse(request->url, "the URL", &call->arena, &from, err));
    tsr_status status = tsr_url_parse(call->reply.location, "", &call->arena, &to, NULL);
    if (status == TSR_ERR_MEMORY ||
        !(request->url = tsr_arena_copy(&call->arena, call->reply.location, strlen(call->reply.location))))
        return tsr_out_of_memory(err);
    if (status != TSR_OK)
        return tsr_call_fail(call, TSR_ERR_REFUSED, TSR_GIVE_UP, err, "it redirects to something other than HTTP");
    if (strcmp(from.scheme, "https") == 0 && strcmp(to.scheme, "https") != 0)
        return tsr_call_fail(call, TSR_ERR_REFUSED, TSR_GIVE_UP, err, "it redirects from HTTPS to plain HTTP");
    if (tsr_url_same_origin(&from, &to))
        return TSR_OK;
    if (!only_reads(request))
        return tsr_call_fail(call, TSR_ERR_REFUSED, TSR_GIVE_UP, err,
                             "it redirects to another host, which is given no credentials. Use that host's endpoint");
    request->login = (tsr_http_login){0};
    return TSR_OK;
}

tsr_status tsr_call_send(tsr_call *call, tsr_error *err) {
    tsr_http_request request = call->request;
    tsr_http_reply *reply = &call->reply;
    for (unsigned redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        TSR_TRY(tsr_http_exchange(call->client, &request, reply, err));
        if (request.download && request.download->finished)
            return TSR_OK;
        if (reply->fault[0])
            return tsr_call_fail(call, TSR_ERR_UNREACHABLE, reply->fault_lasts ? TSR_GIVE_UP : TSR_RETRY_LATER, err,
                                 "%s", reply->fault);
        /* A bucket in another region needs another signature, which the caller makes. */
        if (!is_redirect(call) || (request.login.signer && reply->head.bucket_region[0]))
            return TSR_OK;
        TSR_TRY(follow_redirect(call, &request, err));
    }
    return tsr_call_fail(call, TSR_ERR_UNREACHABLE, TSR_GIVE_UP, err, "it redirects more than %d times", MAX_REDIRECTS);
}

tsr_status tsr_call_judge(tsr_call *call, const char *detail, tsr_error *err) {
    const tsr_download *download = call->request.download;
    long code = call->reply.head.status;
    if (download ? download->finished : code >= 200 && code <= 299)
        return TSR_OK;
    if (code == 404 || code == 410)
        return tsr_call_fail(call, TSR_ERR_NOT_FOUND, TSR_GIVE_UP, err, "not found (HTTP %ld)%s", code, detail);
    if (code == 501)
        return tsr_call_fail(call, TSR_ERR_UNSUPPORTED, TSR_GIVE_UP, err, "the server cannot do that (HTTP 501)%s",
                             detail);
    if ((code >= 300 && code <= 499 && code != 408 && code != 429) || code == 507)
        return tsr_call_fail(call, TSR_ERR_REFUSED, TSR_GIVE_UP, err, "refused (HTTP %ld)%s", code, detail);
    if (call->reply.downloaded)
        return tsr_call_fail(call, TSR_ERR_UNREACHABLE, TSR_RETRY_LATER, err, "the server sent only a part of it");
    return tsr_call_fail(call, TSR_ERR_UNREACHABLE, TSR_RETRY_LATER, err, "the server failed (HTTP %ld)%s", code,
                         detail);
}

tsr_status tsr_call_run(tsr_call *call, tsr_status (*attempt)(tsr_call *call, tsr_error *err), tsr_error *err) {
    const tsr_transport_options *options = &call->transport->options;
    const tsr_download *download = call->request.download;
    for (uint32_t failures = 0;;) {
        uint64_t before = download ? tsr_max(download->furthest, download->range->begin) : 0;
        tsr_error failure = {0};
        call->retry = TSR_GIVE_UP;
        if ((failure.status = attempt(call, &failure)) == TSR_OK)
            return TSR_OK;
        if (call->retry == TSR_GIVE_UP)
            return tsr_pass(err, &failure);
        if (download && !download->restarts && download->furthest >= before + HEADWAY)
            failures = 0;
        else if (call->retry == TSR_RETRY_LATER && ++failures >= options->attempts)
            return TSR_FAIL(err, failure.status, "%.2000s, after %" PRIu32 " attempt%s", failure.message, failures,
                            failures == 1 ? "" : "s");
        uint64_t pause = call->retry == TSR_RETRY_LATER && failures ? tsr_backoff_ms(FIRST_BACKOFF_MS, failures) : 0;
        TSR_TRY(tsr_pause(options, tsr_max(pause, call->reply.retry_after_ms), err));
    }
}

void tsr_call_free(tsr_call *call) {
    tsr_http_reply_free(&call->reply);
    tsr_arena_free(&call->arena);
}
