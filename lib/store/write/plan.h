/* How one draft lands on its collection: the new manifest, and the index that goes on top of its stack. */
#ifndef TSR_STORE_WRITE_PLAN_H
#define TSR_STORE_WRITE_PLAN_H

#include "store/read/stack.h"
#include "store/write/txn.h"

typedef struct {
    tsr_draft *original;
    tsr_draft *draft;           /* The original, or else `compacted`, which a failed compaction can give up. */
    tsr_draft compacted;        /* Owns only its table of tensors. */
    const tsr_listing *listing; /* The collection as it stands, or NULL. */
    tsr_manifest manifest;      /* As it will be, but still with the old stack. */
    tsr_pair *staged;           /* The draft's tensors, sorted. */
    size_t depth;               /* How many old indexes the new one absorbs. */
    bool frugal;                /* The disk is full: write as small an index as can be. */
    bool outdated;              /* Compaction has staged more since the tally. */
    tsr_encoder result;         /* The final manifest. */
} tsr_plan;

typedef struct {
    tsr_plan *items;
    size_t count;
    bool frees_space; /* The files that the commit empties can be deleted. */
} tsr_plans;

/* Applies the draft's edits of the collection's metadata, which may add to the writer's file. */
tsr_status tsr_plan_meta(tsr_txn *txn, tsr_plan *plan, tsr_error *err);

/* Whether the draft, with its metadata applied, leaves the collection as it is. */
tsr_status tsr_plan_is_idle(tsr_txn *txn, const tsr_plan *plan, bool *idle, tsr_error *err);

/* Forgets all that was worked out, and any compaction. */
void tsr_plan_reset(tsr_plan *plan);

/* Works out the counts, the files and the depth. The writer's file has been sealed. */
tsr_status tsr_plan_tally(tsr_txn *txn, tsr_plan *plan, tsr_error *err);

/* What the new index is made from. Borrowed until the transaction looks at another collection. */
tsr_status tsr_plan_stack(tsr_txn *txn, const tsr_plan *plan, tsr_stack *out, tsr_error *err);

/* Writes the new index, durably, and encodes the result. */
tsr_status tsr_plan_build(tsr_txn *txn, tsr_plan *plan, uint64_t generation, size_t siblings, tsr_error *err);

#endif
