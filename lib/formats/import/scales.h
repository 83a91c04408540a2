/* Keeps the tensors of a quantized weight together, and as they are. */
#ifndef TSR_FORMATS_IMPORT_SCALES_H
#define TSR_FORMATS_IMPORT_SCALES_H

#include "formats/import/source_state.h"

/* Drops the records that the glob does not match, except the scales of those that it does. The records must be in order
 * of names. */
tsr_status tsr_source_drop_unasked(tsr_source *source, tsr_error *err);

/* The dtype that a record gets from a cast to `to`. */
tsr_status tsr_record_cast(tsr_source *source, const tsr_record *record, tsr_dtype to, tsr_dtype *out, tsr_error *err);

/* Keeps the config.json beside a quantized model as metadata, if dequantizing needs it. The records must be in order.
 */
tsr_status tsr_source_keep_config(tsr_source *source, tsr_error *err);

#endif
