/* Keeps what a repair is about to give up, so that nothing is lost for good. */
#ifndef TSR_STORE_UPKEEP_SET_ASIDE_H
#define TSR_STORE_UPKEEP_SET_ASIDE_H

#include "store/io/store.h"

/* Keeps a file, if it is there, under damaged/ as well, so that it outlives its collection. */
tsr_status tsr_set_aside(const tsr_store *store, const char *name, const tsr_observer *observer, tsr_error *err);

#endif
