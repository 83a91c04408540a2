/* file:// URLs: each object is a plain file, which a web server can serve. */
#ifndef TSR_REMOTE_TRANSPORT_FOLDER_H
#define TSR_REMOTE_TRANSPORT_FOLDER_H

#include "remote/transport/backend.h"

tsr_status tsr_folder_open(tsr_transport *transport, const char *url, tsr_error *err);

#endif
