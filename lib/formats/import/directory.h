/* Picks one copy of the model out of a directory, as the Hugging Face libraries lay them out. */
#ifndef TSR_FORMATS_IMPORT_DIRECTORY_H
#define TSR_FORMATS_IMPORT_DIRECTORY_H

#include "base/base.h"
#include "tsrdb_formats.h"

tsr_status tsr_source_read_directory(tsr_source *source, const char *path, tsr_error *err);

#endif
