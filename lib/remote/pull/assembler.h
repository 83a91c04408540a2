/* Downloads and decodes the parts that are not local, on several threads, and gives out their segments in order. */
#ifndef TSR_REMOTE_PULL_ASSEMBLER_H
#define TSR_REMOTE_PULL_ASSEMBLER_H

#include "remote/pull/routes.h"
#include "remote/pull/spool.h"

typedef struct tsr_assembler tsr_assembler;

/* Asks the spool for what the routes need, and starts it. Borrows both. `out` must be freed even after a failure. */
tsr_status tsr_assembler_start(tsr_spool *spool, const tsr_routes *routes, tsr_assembler **out, tsr_error *err);

/* A tsr_part_source for an assembler. The bytes have not been checked against the part's digest. After a failure, only
 * the two calls below may follow. */
tsr_status tsr_assembler_next(void *assembler, const void **data, size_t *size, tsr_error *err);

/* Goes on with the route of that number. */
void tsr_assembler_skip_to(tsr_assembler *assembler, size_t route);

/* Stops the spool too. */
void tsr_assembler_free(tsr_assembler *assembler);

#endif
