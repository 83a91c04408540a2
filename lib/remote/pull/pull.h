/* One pull, for tsr_pull and tsr_follow. */
#ifndef TSR_REMOTE_PULL_PULL_H
#define TSR_REMOTE_PULL_PULL_H

#include "remote/handle.h"

typedef struct {
    const char *path;
    tsr_remote *remote;
    const char *from;
    tsr_pull_options options;
    bool will_retry; /* So that downloads are kept after any failure. */

    /* Set by tsr_pull_once. */
    tsr_transfer_result result;
    uint64_t contents; /* The checksum of the remote collection's. */
} tsr_pull_request;

/* Checks a caller's arguments, and fills in defaults. */
tsr_status tsr_pull_prepare(tsr_pull_request *request, const tsr_pull_options *options, tsr_error *err);

tsr_status tsr_pull_once(tsr_pull_request *request, tsr_error *err);

#endif
