/* Signed requests to S3, and what their errors mean. */
#ifndef TSR_REMOTE_TRANSPORT_S3_CALL_H
#define TSR_REMOTE_TRANSPORT_S3_CALL_H

#include "remote/transport/call.h"
#include "remote/transport/s3_address.h"
#include "remote/transport/s3_document.h"

/* What a request is signed with. */
typedef struct {
    char region[TSR_REGION_SIZE];
    tsr_aws_keys keys;
    uint64_t edition; /* How often the keys have been looked up. */
} tsr_s3_identity;

typedef struct {
    tsr_aws_settings settings;
    tsr_s3_address address;
    tsr_http_client client;

    pthread_mutex_t mutex; /* Guards the rest. */
    tsr_s3_identity identity;
    int64_t renewal; /* When the keys are to be looked up again, in seconds since 1970. */
} tsr_s3_bucket;

typedef struct {
    tsr_call call; /* The caller sets its request's body and headers. */
    bool lists, conditional;
    const char *page_token;
    tsr_s3_document document;

    tsr_s3_identity identity;
    tsr_signer signer;
    bool changed_region, renewed_keys;
} tsr_s3_call;

/* The transport's state is a tsr_s3_bucket. */
void tsr_s3_call_init(tsr_s3_call *s3, tsr_transport *transport, const char *action, const char *method,
                      const char *key);
tsr_status tsr_s3_call_run(tsr_s3_call *s3, tsr_error *err);
void tsr_s3_call_free(tsr_s3_call *s3);

#endif
