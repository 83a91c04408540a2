/* A transaction: payloads already on their way to disk, and a draft of the changes to each collection. */
#ifndef TSR_STORE_WRITE_TXN_H
#define TSR_STORE_WRITE_TXN_H

#include "store/format/meta.h"
#include "store/io/extent_writer.h"
#include "store/io/lock.h"
#include "store/read/snapshot.h"
#include "store/write/dedup.h"

typedef struct {
    tsr_name name;
    bool creates; /* The collection exists afterwards, even if it does not before. */
    bool cleared; /* Nothing that was committed remains. */
    bool dropped; /* Nor does the collection. */
    bool expects;
    uint64_t expected_generation;
    tsr_table tensors; /* A name to its header, or to no bytes for a removal. */
    tsr_table meta;    /* A key to its value, or to no bytes for a removal. */

    /* For upkeep, which no token carries. */
    bool keeps_generation; /* Bytes move, but the contents stay. */
    bool flatten;          /* Merge the whole stack. */
    uint64_t only_over;    /* Unless 0, the draft is forgotten if the top index is by then another. */
    bool replaces_meta;
    tsr_extent meta_extent;
} tsr_draft;

typedef enum { TSR_TXN_OPEN, TSR_TXN_PUTTING, TSR_TXN_FAILED, TSR_TXN_ENDED } tsr_txn_state;

/* A put between its beginning and its end. */
typedef struct {
    tsr_draft *draft;
    tsr_name name;
    tsr_header header;
    tsr_intake payload;
    uint8_t last_byte_mask;
    bool sharded;
    uint64_t global_shape[TSR_MAX_RANK], offset[TSR_MAX_RANK];
    uint8_t fields[TSR_MAX_HEADER];
} tsr_put;

struct tsr_txn {
    tsr_store *store;
    tsr_txn_state state;
    tsr_lock lock;
    tsr_head head; /* As of the beginning, then as of the commit. The lock keeps its files in place. */
    tsr_progress progress;
    uint64_t bytes_taken, unreported;

    tsr_draft **drafts;
    size_t draft_count, draft_capacity;
    tsr_put put;

    tsr_extent_writer writer;
    tsr_table files;   /* The id of each finished data file that a draft may use, to its size and mapping. */
    tsr_table created; /* The names of the finished files that are ours to delete if we fail. */
    tsr_table written; /* The content key of each extent in the writer's file, to that extent. */
    tsr_table moved;   /* The file and offset of each extent that was copied, to its copy. */

    tsr_snapshot *base;    /* The collection last looked at. */
    tsr_snapshot **donors; /* Collections whose payloads may be shared. */
    size_t donor_count, donor_capacity;
    bool has_recent_donors;
    tsr_workers workers; /* Compares their payloads with ours. */
};

/* Checks that the transaction takes calls, which needs it to be in `state`. */
tsr_status tsr_txn_require(const tsr_txn *txn, tsr_txn_state state, tsr_error *err);

/* Returns `status`, having failed the transaction if a change may be half made. */
tsr_status tsr_txn_settle(tsr_txn *txn, tsr_status status);

/* Requires an open transaction, checks the caller's name, and finds or starts its draft. */
tsr_status tsr_txn_draft(tsr_txn *txn, const char *collection, tsr_draft **out, tsr_error *err);

void tsr_draft_clear(tsr_draft *draft);

/* Forgets the changes so far and removes the collection. */
void tsr_draft_drop(tsr_draft *draft);

/* Makes sure that the collection exists afterwards. */
void tsr_draft_create(tsr_draft *draft);

tsr_status tsr_draft_expect(tsr_draft *draft, uint64_t generation, tsr_error *err);

/* Stages a header, whose files the transaction knows. */
tsr_status tsr_draft_stage(tsr_draft *draft, tsr_bytes name, const tsr_header *header, tsr_error *err);

/* A collection as txn->head has it, or NULL if it has none. Borrowed until another is asked for. */
tsr_status tsr_txn_base(tsr_txn *txn, const char *collection, tsr_snapshot **out, tsr_error *err);

/* Lets drafts use a finished data file. `mapped` may be NULL. */
tsr_status tsr_txn_know_file(tsr_txn *txn, uint64_t id, uint64_t size, tsr_data_file *mapped, tsr_error *err);

/* The same for each file that a header of `snap` uses. */
tsr_status tsr_txn_know_parts(tsr_txn *txn, tsr_snapshot *snap, const tsr_header *header, tsr_error *err);

/* Returns false for a file that is not known. */
bool tsr_txn_file_size(const tsr_txn *txn, uint64_t id, uint64_t *size);

/* NULL unless the file is known and has been mapped. */
tsr_data_file *tsr_txn_mapped_file(const tsr_txn *txn, uint64_t id);

/* A known file, mapped, and borrowed from the transaction. */
tsr_status tsr_txn_map_file(tsr_txn *txn, uint64_t id, tsr_data_file **out, tsr_error *err);

/* Makes the writer's file durable and known, and starts another. */
tsr_status tsr_txn_seal_file(tsr_txn *txn, tsr_error *err);

/* Applies sorted edits to the metadata in `extent`, which may be empty, and takes in the result. */
tsr_status tsr_txn_edit_meta(tsr_txn *txn, tsr_purpose purpose, const tsr_pair *edits, size_t count, tsr_extent *extent,
                             tsr_error *err);

/* Counts work, and now and then reports it. */
tsr_status tsr_txn_advance(tsr_txn *txn, uint64_t bytes, tsr_error *err);

/* Deletes the files that the transaction made and still owns, and drops its locks. */
void tsr_txn_end(tsr_txn *txn);

#endif
