/* The view of a whole tensor or side file in a snapshot. */
#ifndef TSR_STORE_READ_STORED_VIEW_H
#define TSR_STORE_READ_STORED_VIEW_H

#include "store/read/snapshot.h"
#include "tensor/view.h"

typedef struct {
    tsr_view view;
    tsr_snapshot *snap;     /* For finding its siblings. NULL once detached. */
    const char *entry_name; /* The view's name, after the prefix if it is a side file. */
    tsr_bytes header;       /* Encoded. */
    uint32_t part_count;
    tsr_snapshot_file **files; /* One for each part. The payload's, if there is one, is the first. */
    tsr_extent payload;
    uint64_t tie_group, scale, zero_point;
    tsr_quant quant;
    tsr_shard shard;
    uint64_t space[]; /* The files, the shape, the block and the shard's arrays, then the name and the header. */
} tsr_stored_view;

/* A header-only view of one of the snapshot's entries, whose name is followed by a NUL. */
tsr_status tsr_stored_view_open(tsr_snapshot *snap, tsr_pair entry, bool values_next, tsr_view **out, tsr_error *err);

/* Turns such a view, before it is shared, into one of the verified values. After a failure it must be released. */
tsr_status tsr_stored_view_borrow(tsr_view *view, tsr_error *err);

/* The stored tensor behind a view or a slice, or NULL if it is wrapped memory. */
const tsr_stored_view *tsr_stored(const tsr_view *view);

/* Decodes the view's header again. */
void tsr_stored_header(const tsr_stored_view *stored, tsr_header *out);

/* Adds the tensor's name to a damage error. Returns `status`. */
tsr_status tsr_stored_blame(const tsr_stored_view *stored, tsr_status status, tsr_error *err);

/* Where a stored view's bytes lie, from the lowest to the highest. Returns false if it has none that can be reached. */
bool tsr_stored_span(const tsr_view *view, tsr_snapshot_file **holder, tsr_extent_range *span, uint64_t *size);

#endif
