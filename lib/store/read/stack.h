/* Walks the tensors of a stack of indexes in order of names, the newest entry of each name hiding the older ones. */
#ifndef TSR_STORE_READ_STACK_H
#define TSR_STORE_READ_STACK_H

#include "store/read/snapshot.h"

/* The top `depth` layers of a snapshot, which may be NULL if that is 0, beneath some sorted entries. */
typedef struct {
    tsr_snapshot *snap;
    size_t depth;
    const tsr_pair *staged;
    size_t staged_count;
} tsr_stack;

static inline tsr_stack tsr_whole_stack(tsr_snapshot *snap) {
    return (tsr_stack){.snap = snap, .depth = snap->manifest.layer_count};
}

typedef struct {
    tsr_stack stack;
    tsr_key prefix;
    tsr_index_cursor layers[TSR_MAX_LAYERS];
} tsr_stack_cursor;

/* The prefix has at most TSR_MAX_NAME bytes, and applies to the layers. Close the cursor even after a failure. */
tsr_status tsr_stack_open(tsr_stack_cursor *cursor, tsr_stack stack, tsr_bytes prefix, tsr_error *err);

/* A name with its header, or with no bytes for a tombstone. At the end the name has NULL data. */
tsr_status tsr_stack_next(tsr_stack_cursor *cursor, tsr_pair *out, tsr_error *err);

void tsr_stack_close(tsr_stack_cursor *cursor);

typedef tsr_status (*tsr_tensor_visitor)(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err);

/* Visits every tensor, and returns the first failure. */
tsr_status tsr_stack_walk(tsr_stack stack, tsr_tensor_visitor visit, void *context, tsr_error *err);

/* The same for a snapshot with damaged indexes, in no order: visits the newest readable header of each name. Whether
 * that is the name's true header, tsr_snapshot_header tells by succeeding. */
tsr_status tsr_stack_salvage(tsr_snapshot *snap, tsr_tensor_visitor visit, void *context, tsr_error *err);

#endif
