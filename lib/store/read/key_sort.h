/* Sorts keys, several times faster than qsort where they differ soon after the start that they all share. */
#ifndef TSR_STORE_READ_KEY_SORT_H
#define TSR_STORE_READ_KEY_SORT_H

#include "base/bytes.h"

/* Sorts some entries, at least one, that have no values. */
tsr_status tsr_sort_keys(tsr_pair *entries, size_t count, tsr_error *err);

#endif
