/* A store handle: only a path and options, since everything else can change under it. */
#ifndef TSR_STORE_IO_STORE_H
#define TSR_STORE_IO_STORE_H

#include <stdatomic.h>

#include "store/io/head_file.h"

struct tsr_store {
    atomic_size_t references;
    bool collect_on_network;
    char path[];
};

tsr_store *tsr_store_retain(tsr_store *store);

tsr_status tsr_no_collection(const tsr_store *store, const char *collection, tsr_error *err);

#endif
