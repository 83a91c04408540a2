/* Reads and replaces HEAD, the only file of a store that ever changes. */
#ifndef TSR_STORE_IO_HEAD_FILE_H
#define TSR_STORE_IO_HEAD_FILE_H

#include "store/format/head.h"

/* Reads whichever copy is sound. A failure leaves nothing to free. */
tsr_status tsr_head_read(const char *directory, tsr_head *out, tsr_error *err);

/* Returns TSR_ERR_CORRUPT unless every byte of both copies is as it was written. */
tsr_status tsr_head_check_copies(const char *directory, tsr_error *err);

/* What the first copy claims as its checksum, unverified: enough to tell that HEAD has not changed. */
tsr_status tsr_head_peek(const char *directory, uint64_t *checksum, tsr_error *err);

/* Whether HEAD is no longer `head`. If so, a file that `head` names may have been deleted, which is no damage. */
bool tsr_head_has_moved(const char *directory, const tsr_head *head);

/* Replaces HEAD durably, after making the directory's new entries durable. Sorts the listings. The caller holds the
 * right to publish. Only after TSR_ERR_OUTCOME_UNKNOWN may the new HEAD be in place despite a failure. */
tsr_status tsr_head_publish(const char *directory, tsr_head *head, tsr_error *err);

/* The same in place, for a disk with no free block, and a HEAD that has not grown and names no new file. */
tsr_status tsr_head_overwrite(const char *directory, tsr_head *head, tsr_error *err);

/* Makes the current HEAD durable, which a writer that died may not have. */
tsr_status tsr_head_sync(const char *directory, tsr_error *err);

#endif
