/* A source's beginning and end. tsr_source_close is in the public header. */
#ifndef TSR_FORMATS_IMPORT_SOURCE_H
#define TSR_FORMATS_IMPORT_SOURCE_H

#include "base/base.h"
#include "tsrdb_formats.h"

/* An empty source. `options` may be NULL. */
tsr_status tsr_source_new(const tsr_source_options *options, tsr_source **out, tsr_error *err);

#endif
