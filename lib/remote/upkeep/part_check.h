/* Checks a part that goes into no store, which would otherwise do that. */
#ifndef TSR_REMOTE_UPKEEP_PART_CHECK_H
#define TSR_REMOTE_UPKEEP_PART_CHECK_H

#include "remote/pull/assembler.h"

/* Takes the assembler's next part, and appends it to `copy` unless that is NULL. Returns TSR_ERR_CORRUPT, with a
 * message that lacks a subject, unless it has its digest. */
tsr_status tsr_check_next_part(tsr_remote *remote, tsr_assembler *assembler, const tsr_part *part, tsr_encoder *copy,
                               tsr_error *err);

#endif
