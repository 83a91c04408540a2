#include "remote/transport/web.h"

#include "remote/transport/call.h"
#include "remote/transport/url.h"

typedef struct {
    tsr_url url;
    tsr_http_client client;
} web_site;

static tsr_status attempt(tsr_call *call, tsr_error *err) {
    TSR_TRY(tsr_call_send(call, err));
    return tsr_call_judge(call, "", err);
}

/* Gives no tag. A web server makes its own from the second and the size, which two catalogs can share. */
static tsr_status get(tsr_transport *transport, const char *key, tsr_object_range *range, tsr_object_sink sink,
                      tsr_object_tag *tag, tsr_error *err) {
    web_site *site = transport->state;
    const char *query = site->url.query; /* It may be a token for the whole tree, so each object gets it. */
    tsr_call call = {.transport = transport, .client = &site->client, .key = key};
    tsr_download download;
    tsr_call_set_download(&call, &download, range, sink, tag != NULL);
    call.request.login = (tsr_http_login){.user = site->url.user, .password = site->url.password};
    call.request.url = tsr_arena_printf(&call.arena, "%s%s%s%s%s", transport->name, tsr_key_separator(key), key,
                                        query ? "?" : "", query ? query : "");
    tsr_status status = call.request.url ? tsr_call_run(&call, attempt, err) : tsr_out_of_memory(err);
    tsr_call_free(&call);
    return status;
}

static void close_site(tsr_transport *transport) {
    tsr_http_client_free(&((web_site *)transport->state)->client);
}

static const tsr_transport_backend backend = {.close = close_site, .get = get};

tsr_status tsr_web_open(tsr_transport *transport, const char *url, tsr_error *err) {
    web_site *site = transport->state = tsr_arena_alloc(&transport->arena, sizeof *site);
    if (!site)
        return tsr_out_of_memory(err);
    *site = (web_site){0};
    transport->backend = &backend;
    TSR_TRY(tsr_url_parse(url, "the URL", &transport->arena, &site->url, err));
    transport->name =
        tsr_arena_printf(&transport->arena, "%s://%s%s", site->url.scheme, site->url.authority, site->url.stem);
    if (!transport->name)
        return tsr_out_of_memory(err);
    return tsr_http_client_init(&site->client, &transport->options, NULL, &transport->arena, err);
}
