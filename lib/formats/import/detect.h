/* Tells which format a file is in. */
#ifndef TSR_FORMATS_IMPORT_DETECT_H
#define TSR_FORMATS_IMPORT_DETECT_H

#include "formats/format.h"

/* The format whose probe is sure of the file, or NULL. */
const tsr_format *tsr_format_by_magic(const tsr_file *file);
/* The reader to run, or a message that says what the file is instead. */
tsr_status tsr_format_detect(const tsr_file *file, const tsr_format **out, tsr_error *err);

#endif
