/* The changes that a transaction has staged for each collection. Payloads are on disk by then; a draft has headers. */
#ifndef TSR_STORE_WRITE_DRAFT_H
#define TSR_STORE_WRITE_DRAFT_H

#include "base/table.h"
#include "store/format/header.h"
#include "store/format/names.h"

typedef struct {
    tsr_name name;
    bool creates; /* The collection exists afterwards, even if it does not before. */
    bool cleared; /* Nothing that was committed remains. */
    bool dropped; /* Nor does the collection. */
    bool expects;
    uint64_t expected_generation;
    tsr_table tensors; /* A name to its header, or to no bytes for a removal. */
    tsr_table meta;    /* A key to its value, or to no bytes for a removal. */
    tsr_table merges;  /* A key of `meta` to the tsr_meta_merge that must join it to the committed value, or to NULL. */
    /* Edits of tensors' metadata wait here, so that each tensor's is written once however many keys are set. */
    tsr_encoder edit_log; /* For each: where the tensor's previous edit is, its key and its value. */
    tsr_table last_edits; /* A tensor's name to where its latest edit is. Places count from 1, and 0 is none. */

    /* Set by gc and repair only, and left out of tokens. */
    bool keeps_generation; /* Bytes move, but the contents stay. */
    bool heals;            /* Readers must be told, even so. */
    bool flatten;          /* Merge the whole stack. */
    uint64_t only_over;    /* Unless 0, the commit skips this draft if the collection's top index has another id. */
    bool replaces_meta;
    tsr_extent meta_extent;
} tsr_draft;

/* Starts zeroed. Drafts never move. */
typedef struct {
    tsr_draft **items;
    size_t count, capacity;
    tsr_table by_name;
} tsr_drafts;

/* Finds or starts the draft of a collection, whose name has been checked. */
tsr_status tsr_drafts_get(tsr_drafts *drafts, const char *collection, tsr_draft **out, tsr_error *err);
void tsr_drafts_free(tsr_drafts *drafts);

void tsr_draft_clear(tsr_draft *draft);

/* Forgets the changes so far and removes the collection. */
void tsr_draft_drop(tsr_draft *draft);

/* Makes sure that the collection exists afterwards. */
void tsr_draft_create(tsr_draft *draft);

tsr_status tsr_draft_expect(tsr_draft *draft, uint64_t generation, tsr_error *err);

/* Stages an encoded header, or no bytes for a removal, and forgets the waiting edits of that name. */
tsr_status tsr_draft_set(tsr_draft *draft, tsr_bytes name, tsr_bytes header, tsr_error *err);

/* Stages a key of the collection, or no bytes for a removal, in place of any merge that was asked for. */
tsr_status tsr_draft_set_meta(tsr_draft *draft, tsr_bytes key, tsr_bytes value, tsr_error *err);

tsr_status tsr_draft_add_edit(tsr_draft *draft, tsr_bytes name, tsr_pair edit, tsr_error *err);

/* Moves a tensor's waiting edits into an empty table, from each key to its latest value. */
tsr_status tsr_draft_take_edits(tsr_draft *draft, tsr_bytes name, tsr_table *edits, tsr_error *err);

/* Stages a header, whose files the transaction knows. */
tsr_status tsr_draft_stage(tsr_draft *draft, tsr_bytes name, const tsr_header *header, tsr_error *err);

#endif
