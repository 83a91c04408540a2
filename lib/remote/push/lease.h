/* A push's lease, which keeps collectors away from what it has sent and what it builds on, and its commit. */
#ifndef TSR_REMOTE_PUSH_LEASE_H
#define TSR_REMOTE_PUSH_LEASE_H

#include "remote/records.h"

typedef enum {
    TSR_PUSH_CHANGES,    /* Builds on the destination and the latest few collections. */
    TSR_PUSH_EVERYTHING, /* Builds on nothing. */
    TSR_PUSH_ANCHORS,    /* Builds on the destination, which has these contents already, and only shortens histories. */
} tsr_push_kind;

typedef struct {
    tsr_remote *remote;
    tsr_push_kind kind;
    const char *to;
    uint64_t contents;

    /* Set by tsr_take_lease. */
    tsr_lease lease;
    bool resumed; /* An earlier try has sent objects to its folder. */
} tsr_tenancy;

/* The collections that a push would build on, best first. Returns how many. */
size_t tsr_choose_donors(const tsr_tenancy *tenancy, const tsr_catalog *catalog,
                         const tsr_shipped *donors[TSR_MAX_LEASE_DONORS]);

/* Enters a lease in the catalog, or takes over that of an earlier try. Returns TSR_ERR_CONFLICT if anchors come too
 * late. */
tsr_status tsr_take_lease(tsr_tenancy *tenancy, tsr_error *err);

/* Shows that the push is alive, if that is due. Returns TSR_ERR_CONFLICT if the lease has been ended. */
tsr_status tsr_renew_lease(tsr_tenancy *tenancy, tsr_error *err);

/* Lists the collection and ends the lease, in one step, and gives the collection's generation. Returns TSR_ERR_CONFLICT
 * if the lease has been ended, since its objects may then be gone. */
tsr_status tsr_commit_lease(tsr_tenancy *tenancy, const tsr_shipped *collection, bool keep_order, uint64_t *generation,
                            tsr_error *err);

#endif
