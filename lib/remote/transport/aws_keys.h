/* One set of credentials. */
#ifndef TSR_REMOTE_TRANSPORT_AWS_KEYS_H
#define TSR_REMOTE_TRANSPORT_AWS_KEYS_H

#include "base/bytes.h"

/* Zeroed, it is anonymous. */
typedef struct {
    char id[256], secret[256], token[8192];
    int64_t expiry; /* In seconds since 1970, or 0 for none. */
} tsr_aws_keys;

/* Any value may be NULL, but one of the first two needs the other. `source` names where they are from, for a message.
 */
tsr_status tsr_aws_keys_set(tsr_aws_keys *keys, const char *id, const char *secret, const char *token,
                            const char *source, tsr_error *err);

/* Reads what a credential_process prints. */
tsr_status tsr_aws_keys_from_json(tsr_aws_keys *keys, tsr_bytes json, const char *source, tsr_error *err);

#endif
