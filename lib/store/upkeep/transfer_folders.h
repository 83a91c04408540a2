/* Gives back the space that pushes and pulls keep in a store. */
#ifndef TSR_STORE_UPKEEP_TRANSFER_FOLDERS_H
#define TSR_STORE_UPKEEP_TRANSFER_FOLDERS_H

#include "store/io/store.h"

/* Deletes each pushed version of which the store has no successor: no collection of its series. With `all`, deletes
 * every one, and the downloads of pulls that are not running. What cannot be deleted stays. */
void tsr_tidy_transfer_folders(const tsr_store *store, bool all);

#endif
