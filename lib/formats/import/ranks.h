/* Puts together the files that the ranks of one job saved, each with its own part of the tensors. */
#ifndef TSR_FORMATS_IMPORT_RANKS_H
#define TSR_FORMATS_IMPORT_RANKS_H

#include "base/base.h"
#include "tsrdb_formats.h"

/* Once the readers have run, leaves one record for each name that such files hold, or fails. */
tsr_status tsr_source_join_ranks(tsr_source *source, tsr_error *err);

#endif
