/* Follows one range of an object through the replies that it takes: partial ones, cut ones, and those of a server that
 * ignores ranges. */
#ifndef TSR_REMOTE_TRANSPORT_DOWNLOAD_H
#define TSR_REMOTE_TRANSPORT_DOWNLOAD_H

#include "remote/transport/http_head.h"

/* The caller sets the first three fields. */
typedef struct {
    tsr_object_range *range;
    tsr_object_sink sink;
    bool restarts; /* The object may change, so two replies cannot be joined. */

    char asked[48];    /* The value for "Range: bytes=", or empty. */
    uint64_t limit;    /* Where we stop taking them. */
    uint64_t furthest; /* The end of all that has ever come. */
    bool finished;
} tsr_download;

/* Sets `asked` for the next request. */
void tsr_download_prepare(tsr_download *download);

/* Meets a reply with the status 200, 206 or 416. Returns false if that does not answer the request. */
bool tsr_download_begin(tsr_download *download, const tsr_http_head *head);

/* Passes on as many of the next bytes as are of use. */
tsr_status tsr_download_take(tsr_download *download, tsr_bytes bytes, tsr_error *err);

/* Sets `finished`. A reply is `complete` if it ended in good order. */
void tsr_download_end(tsr_download *download, const tsr_http_head *head, bool complete);

#endif
