/* http:// and https:// URLs: any server of static files, which is only read. */
#ifndef TSR_REMOTE_TRANSPORT_WEB_H
#define TSR_REMOTE_TRANSPORT_WEB_H

#include "remote/transport/backend.h"

tsr_status tsr_web_open(tsr_transport *transport, const char *url, tsr_error *err);

#endif
