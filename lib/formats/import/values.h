/* Turns a record's raw bytes into packed little-endian values: as a stream, or as the views of the public header. */
#ifndef TSR_FORMATS_IMPORT_VALUES_H
#define TSR_FORMATS_IMPORT_VALUES_H

#include "formats/import/source_state.h"

/* Hands a record's packed values to `sink` in pieces of any size, as `dtype`, which is its own or a cast. */
tsr_status tsr_record_stream(tsr_source *source, const tsr_record *record, tsr_dtype dtype, tsr_sink sink,
                             tsr_error *err);

#endif
