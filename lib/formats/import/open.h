/* From the caller's paths to an open source. tsr_source_open is in the public header. */
#ifndef TSR_FORMATS_IMPORT_OPEN_H
#define TSR_FORMATS_IMPORT_OPEN_H

#include "base/base.h"
#include "tsrdb_formats.h"

/* For fuzzers and tests: reads `data`, which must outlast the source, skipping what is unsupported. No siblings. */
tsr_status tsr_source_open_memory(const char *format, const void *data, size_t size, tsr_source **out, tsr_error *err);

#endif
