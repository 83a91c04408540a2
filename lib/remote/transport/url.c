#include "remote/transport/url.h"

#include <stdio.h>
#include <strings.h>

#include "remote/transport/libcurl.h"

static CURLUcode copy_part(CURLU *url, CURLUPart part, unsigned flags, tsr_arena *arena, const char **out) {
    char *text = NULL;
    CURLUcode result = tsr_curl.url_get(url, part, &text, flags);
    if (result >= CURLUE_NO_SCHEME && result <= CURLUE_NO_FRAGMENT)
        return CURLUE_OK;
    if (result == CURLUE_OK && !(*out = tsr_arena_copy(arena, text, strlen(text))))
        result = CURLUE_OUT_OF_MEMORY;
    tsr_curl.free(text);
    return result;
}

static CURLUcode take_apart(CURLU *url, const char *text, tsr_arena *arena, tsr_url *out) {
    const char *host = "", *port = NULL;
    const struct {
        CURLUPart part;
        unsigned flags;
        const char **out;
    } parts[] = {
        {CURLUPART_SCHEME, 0, &out->scheme},
        {CURLUPART_USER, CURLU_URLDECODE, &out->user},
        {CURLUPART_PASSWORD, CURLU_URLDECODE, &out->password},
        {CURLUPART_HOST, 0, &host},
        {CURLUPART_PORT, CURLU_NO_DEFAULT_PORT, &port},
        {CURLUPART_PATH, 0, &out->path},
        {CURLUPART_QUERY, 0, &out->query},
    };
    CURLUcode result = tsr_curl.url_set(url, CURLUPART_URL, text, CURLU_PATH_AS_IS);
    for (size_t i = 0; result == CURLUE_OK && i < TSR_COUNT_OF(parts); i++)
        result = copy_part(url, parts[i].part, parts[i].flags, arena, parts[i].out);
    size_t length = strlen(out->path);
    while (length > 0 && out->path[length - 1] == '/')
        length--;
    out->authority = tsr_arena_printf(arena, "%s%s%s", host, port ? ":" : "", port ? port : "");
    out->stem = tsr_arena_copy(arena, out->path, length);
    return out->authority && out->stem ? result : CURLUE_OUT_OF_MEMORY;
}

tsr_status tsr_url_parse(const char *text, const char *what, tsr_arena *arena, tsr_url *out, tsr_error *err) {
    *out = (tsr_url){.scheme = "", .authority = "", .path = "/", .stem = ""};
    if (strncasecmp(text, "http://", strlen("http://")) != 0 && strncasecmp(text, "https://", strlen("https://")) != 0)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "%s does not start with http:// or https://", what);
    TSR_TRY(tsr_curl_load(err));
    CURLU *url = tsr_curl.url();
    CURLUcode result = url ? take_apart(url, text, arena, out) : CURLUE_OUT_OF_MEMORY;
    tsr_curl.url_cleanup(url);
    if (result == CURLUE_OUT_OF_MEMORY)
        return tsr_out_of_memory(err);
    if (result != CURLUE_OK)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT,
                        "%s is malformed (%s). Spaces, and a password's punctuation, must be percent-encoded", what,
                        tsr_curl.url_strerror(result));
    return TSR_OK;
}

bool tsr_url_same_origin(const tsr_url *a, const tsr_url *b) {
    return strcmp(a->scheme, b->scheme) == 0 && strcasecmp(a->authority, b->authority) == 0;
}

/* curl_easy_escape cannot spare the slashes of a path. */
char *tsr_url_encode(tsr_arena *arena, const char *text, const char *kept) {
    char *encoded = tsr_arena_alloc(arena, 3 * strlen(text) + 1), *next = encoded;
    if (!encoded)
        return NULL;
    for (; *text; text++) {
        bool is_letter = (*text | 0x20) >= 'a' && (*text | 0x20) <= 'z';
        if (is_letter || (*text >= '0' && *text <= '9') || strchr(kept, *text))
            *next++ = *text;
        else
            next += snprintf(next, 4, "%%%02X", (unsigned char)*text);
    }
    *next = '\0';
    return encoded;
}
