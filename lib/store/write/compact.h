/* Moves live extents out of data files that are largely dead or too small to be worth a mapping. */
#ifndef TSR_STORE_WRITE_COMPACT_H
#define TSR_STORE_WRITE_COMPACT_H

#include "store/write/plan.h"

/* Stages, with new places, the tensors of `stack` and the metadata `meta` that use a file whose id is a key of
 * `sparse_files`. The transaction knows those files. A damaged extent stays where it is. */
tsr_status tsr_relocate(tsr_txn *txn, tsr_draft *draft, tsr_stack stack, tsr_extent meta, const tsr_table *sparse_files,
                        tsr_error *err);

/* The little compaction that every commit does, in proportion to its own work. `all` the plans of the commit have been
 * tallied; this one may be outdated afterwards. */
tsr_status tsr_plan_compact(tsr_txn *txn, tsr_plan *plan, tsr_plans all, tsr_error *err);

#endif
