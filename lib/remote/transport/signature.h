/* AWS Signature Version 4, for S3.
 *
 * libcurl has it too, but that of Ubuntu 22.04 (7.81) makes signatures that servers reject, and the latest refuse to
 * sign a path as it is. */
#ifndef TSR_REMOTE_TRANSPORT_SIGNATURE_H
#define TSR_REMOTE_TRANSPORT_SIGNATURE_H

#include "base/arena.h"
#include "remote/transport/aws_keys.h"

typedef struct {
    char hex[65];
} tsr_sha256_text;

tsr_status tsr_sha256_of(tsr_bytes bytes, tsr_sha256_text *out, tsr_error *err);

typedef struct {
    const tsr_aws_keys *keys;
    const char *region;
    tsr_sha256_text payload; /* With this, the server also refuses an upload that was damaged on the way. */
} tsr_signer;

/* The headers to add to a request. Any may be NULL. */
typedef struct {
    const char *lines[4];
} tsr_signature;

/* The URL is signed as it is, so its query must be sorted, and all but unreserved characters encoded. */
tsr_status tsr_sign(const tsr_signer *signer, const char *method, const char *url, time_t now, tsr_arena *arena,
                    tsr_signature *out, tsr_error *err);

#endif
