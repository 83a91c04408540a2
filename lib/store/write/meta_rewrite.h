/* Metadata is one extent, so an edit stores all of it again. */
#ifndef TSR_STORE_WRITE_META_REWRITE_H
#define TSR_STORE_WRITE_META_REWRITE_H

#include "store/write/dedup.h"

/* Opens metadata in any file that the transaction uses. `copy`, which starts NULL and which the caller frees, holds the
 * bytes if they are not mapped. */
tsr_status tsr_read_staged_meta(tsr_files *files, const tsr_extent *extent, uint8_t **copy, tsr_meta *out,
                                tsr_error *err);

/* Applies edits to the metadata in `extent`, which may be empty, and replaces `extent` with the result. */
tsr_status tsr_rewrite_meta(tsr_dedup *dedup, tsr_purpose purpose, const tsr_table *edits, tsr_extent *extent,
                            tsr_error *err);

#endif
