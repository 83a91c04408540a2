/* Codes segments and sends them: some threads code, the caller packs the pieces into objects in a fixed order, and
 * other threads send those. So a second try makes the same objects, and can skip those that arrived. */
#ifndef TSR_REMOTE_PUSH_UPLOAD_H
#define TSR_REMOTE_PUSH_UPLOAD_H

#include "remote/push/cargo.h"
#include "remote/push/lease.h"

/* The pieces borrow from the cargo. */
tsr_status tsr_upload_parcels(tsr_tenancy *tenancy, tsr_cargo *cargo, const tsr_parcels *parcels, tsr_error *err);

/* Sends one object, unless an earlier try did, and says what it is called. */
tsr_status tsr_upload_object(const tsr_tenancy *tenancy, tsr_bytes bytes, tsr_object *out, tsr_error *err);

#endif
