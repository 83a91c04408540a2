/* http:// and https:// URLs, taken apart by libcurl. */
#ifndef TSR_REMOTE_TRANSPORT_URL_H
#define TSR_REMOTE_TRANSPORT_URL_H

#include "base/arena.h"

typedef struct {
    const char *scheme;
    const char *authority; /* The host, and the port unless it is the scheme's own. */
    const char *path;      /* Encoded, and never empty. */
    const char *stem;      /* The path without any slash at its end. */
    /* These may be NULL, and are never shown. */
    const char *query;           /* Encoded. */
    const char *user, *password; /* Decoded. */
} tsr_url;

/* Returns TSR_ERR_ARGUMENT for anything else. `what` stands for the text in that message, as in "the endpoint". */
tsr_status tsr_url_parse(const char *text, const char *what, tsr_arena *arena, tsr_url *out, tsr_error *err);

bool tsr_url_same_origin(const tsr_url *a, const tsr_url *b);

/* Percent-encodes all but letters, digits and the characters in `kept`. NULL when out of memory. */
char *tsr_url_encode(tsr_arena *arena, const char *text, const char *kept);

#endif
