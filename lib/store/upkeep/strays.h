/* Strays: whole states of collections that are in a store's directory, but not in its HEAD. A copy that skipped HEAD,
 * or took it at another moment than the other files, leaves them. */
#ifndef TSR_STORE_UPKEEP_STRAYS_H
#define TSR_STORE_UPKEEP_STRAYS_H

#include "base/table.h"
#include "store/io/store.h"

/* Puts strays into `head`, and tells the observer of each. A newer one takes its collection's place. An older one, for
 * a collection that lacks files, becomes "<collection>.earlier". The new listings point into `storage`, an empty table
 * that the caller clears. Unless `keep_identity`, a HEAD none of whose indexes is here gives way to another store's. */
tsr_status tsr_adopt_strays(tsr_store *store, tsr_head *head, bool keep_identity, tsr_table *storage,
                            const tsr_observer *observer, tsr_error *err);

#endif
