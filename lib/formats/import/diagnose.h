/* Recognizes files that people mistake for weights: archives, error pages, Git LFS pointers. */
#ifndef TSR_FORMATS_IMPORT_DIAGNOSE_H
#define TSR_FORMATS_IMPORT_DIAGNOSE_H

#include "formats/format.h"

/* Fails if the file is one of those, and says what to do about it. */
tsr_status tsr_diagnose(const tsr_file *file, tsr_error *err);

#endif
