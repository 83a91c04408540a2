/* From s3://bucket/prefix to the URLs of requests. */
#ifndef TSR_REMOTE_TRANSPORT_S3_ADDRESS_H
#define TSR_REMOTE_TRANSPORT_S3_ADDRESS_H

#include "remote/transport/aws_settings.h"
#include "remote/transport/url.h"

enum { TSR_REGION_SIZE = 64 };

typedef struct {
    const char *name; /* The s3:// URL, without a slash at its end. */
    const char *bucket;
    const char *prefix; /* Likewise. It is taken letter for letter, as the AWS tools do, and may be empty. */
    tsr_url endpoint;   /* Zeroed for AWS itself. */
    bool bucket_in_host;
} tsr_s3_address;

tsr_status tsr_s3_address_parse(const char *url, const tsr_aws_settings *settings, tsr_arena *arena,
                                tsr_s3_address *out, tsr_error *err);

/* Whether the text is fit to go into a host's name and a signature. */
bool tsr_s3_is_region(const char *text);

/* These return NULL when out of memory. */

/* An object's name in the bucket. */
char *tsr_s3_full_key(const tsr_s3_address *address, const char *key, tsr_arena *arena);
char *tsr_s3_object_url(const tsr_s3_address *address, const char *region, const char *key, tsr_arena *arena);
/* `token` is NULL for the first page. */
char *tsr_s3_listing_url(const tsr_s3_address *address, const char *region, const char *folder, const char *token,
                         tsr_arena *arena);

#endif
