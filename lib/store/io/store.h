/* A store handle: only a path and options, since everything else can change under it. */
#ifndef TSR_STORE_IO_STORE_H
#define TSR_STORE_IO_STORE_H

#include <stdatomic.h>

#include "store/format/head.h"

struct tsr_store {
    atomic_size_t references;
    bool collect_on_network;
    char path[];
};

tsr_store *tsr_store_retain(tsr_store *store);

/* Whether HEAD is no longer `head`, which excuses a file that it named for being gone. */
bool tsr_head_has_moved(const tsr_store *store, const tsr_head *head);

tsr_status tsr_no_collection(const tsr_store *store, const char *collection, tsr_error *err);

/* Tells an observer, read with TSR_READ_SIZED, of a finding. The rest of the arguments make its message. */
void tsr_notify(const tsr_observer *observer, tsr_finding finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
