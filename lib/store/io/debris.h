/* Finds the files that HEAD does not reach. */
#ifndef TSR_STORE_IO_DEBRIS_H
#define TSR_STORE_IO_DEBRIS_H

#include "base/table.h"
#include "store/io/store.h"

/* Lists the names of the store's own files that no collection uses, counting those in `ignored`, which may be NULL, as
 * dropped; and in `holds`, unless NULL, the name of each hold with its file's id. Returns TSR_ERR_CORRUPT if a file
 * that is used is absent, as then HEAD may not belong here. */
tsr_status tsr_list_debris(const tsr_store *store, const tsr_head *head, const tsr_table *ignored, tsr_table *debris,
                           tsr_table *holds, tsr_error *err);

#endif
