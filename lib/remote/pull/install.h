/* Puts a collection's contents into a store, in one commit, from local parts and downloaded ones. */
#ifndef TSR_REMOTE_PULL_INSTALL_H
#define TSR_REMOTE_PULL_INSTALL_H

#include "remote/pull/assembler.h"

typedef struct {
    tsr_remote *remote;
    const tsr_spool_folder *folder;
    tsr_store *store;
    const char *from, *to;
    tsr_bytes contents;
    const tsr_inventory *inventory; /* Or NULL, if the holdings have every part. */
    const tsr_holdings *holdings;
} tsr_installation;

/* Gives the collection's new generation. */
tsr_status tsr_install(const tsr_installation *job, uint64_t *generation, tsr_error *err);

#endif
