/* Turns an input that is cut short or rewritten while it is being read into an error. */
#ifndef TSR_FORMATS_IMPORT_GUARD_H
#define TSR_FORMATS_IMPORT_GUARD_H

#include "formats/import/source_state.h"

/* Judges work that read the source's files under its guard, and ended with `status`. If a read faulted or a file has
 * changed, that is the outcome, since it would explain any other failure. A model may have thousands of files, so after
 * a success with one `record`, not NULL, only the file that declares it is examined, unless it is joined
 * from pieces. */
tsr_status tsr_source_judge(const tsr_source *source, const tsr_record *record, tsr_status status, tsr_error *err);

#endif
