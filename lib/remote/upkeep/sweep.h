/* Deletes a remote's objects that nothing needs.
 *
 * It lists the objects first, and reads the catalog after. An object on that list was written under a lease that is
 * older than the list. So either the lease is still in the catalog, or its push is over. And a push builds only on what
 * its lease names, which the catalog reached at that time. So what the catalog does not reach now, it never will. */
#ifndef TSR_REMOTE_UPKEEP_SWEEP_H
#define TSR_REMOTE_UPKEEP_SWEEP_H

#include "remote/records.h"

/* Fills an empty table: from the folder and checksum of each finished object, to its size. */
tsr_status tsr_list_objects(tsr_remote *remote, tsr_table *out, tsr_error *err);
bool tsr_is_listed(const tsr_table *objects, const tsr_object *object);

/* Adds to the result's freed_bytes, and to deferred_bytes what unfinished pushes hold. A dry run takes the collections
 * that are keys of `dropped` for gone. */
tsr_status tsr_sweep_remote(tsr_remote *remote, const tsr_gc_options *options, const tsr_table *dropped,
                            tsr_gc_result *result, tsr_error *err);

#endif
