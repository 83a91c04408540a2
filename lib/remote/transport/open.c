/* Picks the back end for a URL. */
#include <strings.h>

#include "remote/transport/folder.h"
#include "remote/transport/s3.h"
#include "remote/transport/web.h"

enum { DEFAULT_TIMEOUT_MS = 30000, DEFAULT_ATTEMPTS = 6 };

static const struct {
    const char *prefix;
    tsr_status (*open)(tsr_transport *transport, const char *url, tsr_error *err);
} schemes[] = {
    {"file:", tsr_folder_open},
    {"s3://", tsr_s3_open},
    {"http://", tsr_web_open},
    {"https://", tsr_web_open},
};

static tsr_status open_backend(tsr_transport *transport, const char *url, tsr_error *err) {
    for (size_t i = 0; i < TSR_COUNT_OF(schemes); i++)
        if (strncasecmp(url, schemes[i].prefix, strlen(schemes[i].prefix)) == 0)
            return schemes[i].open(transport, url, err);
    size_t shown = strcspn(url, ":?"); /* What follows may be a password. */
    return TSR_FAIL(
        err, TSR_ERR_ARGUMENT,
        "'%.*s%s' is not the URL of a remote: expected s3://bucket/prefix, file:///path, http:// or https://",
        (int)tsr_min(shown, 200), url, url[shown] ? ":..." : "");
}

tsr_status tsr_transport_open(const char *url, const tsr_transport_options *options, tsr_transport **out,
                              tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(url && options, err);
    tsr_transport *transport = calloc(1, sizeof *transport);
    if (!transport)
        return tsr_out_of_memory(err);
    transport->options = *options;
    if (options->timeout_ms == 0)
        transport->options.timeout_ms = DEFAULT_TIMEOUT_MS;
    if (options->attempts == 0)
        transport->options.attempts = DEFAULT_ATTEMPTS;
    tsr_status status = open_backend(transport, url, err);
    if (status == TSR_OK)
        *out = transport;
    else
        tsr_transport_close(transport);
    return status;
}
