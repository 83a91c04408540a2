/* Giving space back, for gc itself and after collections are dropped. */
#ifndef TSR_STORE_UPKEEP_GC_H
#define TSR_STORE_UPKEEP_GC_H

#include "base/table.h"
#include "store/io/store.h"

typedef struct {
    tsr_store *store;
    tsr_gc_options options;
    tsr_observer observer;
    tsr_table dropping; /* The names of the collections that are dropped, or in a dry run would be. */
    bool confined;      /* Whether to compact only `files`. */
    tsr_table files;    /* The ids of data files. */
    uint64_t size_before;
    tsr_gc_result result;
} tsr_collector;

/* Reads the caller's arguments. Unless it fails, tsr_collector_finish must follow. */
tsr_status tsr_collector_start(tsr_collector *work, tsr_store *store, const tsr_gc_options *options,
                               const tsr_gc_result *result, tsr_error *err);

/* Compacts and sweeps, or in a dry run works out what that would do. */
tsr_status tsr_collect(tsr_collector *work, int64_t patience_ms, tsr_error *err);

/* Fills `result`, frees the collector and returns `status`. */
tsr_status tsr_collector_finish(tsr_collector *work, tsr_status status, tsr_gc_result *result);

#endif
