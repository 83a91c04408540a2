/* s3:// URLs: a prefix in a bucket, at AWS or at any server that speaks its protocol. */
#ifndef TSR_REMOTE_TRANSPORT_S3_H
#define TSR_REMOTE_TRANSPORT_S3_H

#include "remote/transport/backend.h"

tsr_status tsr_s3_open(tsr_transport *transport, const char *url, tsr_error *err);

#endif
