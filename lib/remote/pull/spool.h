/* Downloads pieces into files, ahead of the threads that read them. Each object has a sparse file of its own, and
 * nothing in one is believed without its checksum, so the files need no syncing and may come from an earlier try. */
#ifndef TSR_REMOTE_PULL_SPOOL_H
#define TSR_REMOTE_PULL_SPOOL_H

#include "remote/format/inventory.h"
#include "remote/pull/spool_folder.h"

typedef struct tsr_spool tsr_spool;

/* It borrows its arguments. */
tsr_status tsr_spool_new(tsr_remote *remote, const tsr_spool_folder *folder, const tsr_inventory *inventory,
                         tsr_spool **out, tsr_error *err);

/* Asks for some of the inventory's pieces. Objects are fetched in the order in which they are first asked for. */
tsr_status tsr_spool_want(tsr_spool *spool, const tsr_coded_piece *pieces, size_t count, tsr_error *err);

/* Deletes the folder's other files, and starts downloading. */
tsr_status tsr_spool_start(tsr_spool *spool, tsr_error *err);

/* Waits for a piece that was asked for, and copies its verified bytes. Any threads may call it. Returns
 * TSR_ERR_CORRUPT, with a message that lacks a subject, if the remote has no sound copy. */
tsr_status tsr_spool_read(tsr_spool *spool, const tsr_coded_piece *piece, uint8_t *out, tsr_error *err);

/* Ends the downloads, and makes every read fail from now on. Requests stay interrupted until the spool is freed. */
void tsr_spool_stop(tsr_spool *spool);

/* No thread may be reading. */
void tsr_spool_free(tsr_spool *spool);

#endif
