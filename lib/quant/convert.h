/* The checks of conversions, for code that does the work itself. They read no values. */
#ifndef TSR_QUANT_CONVERT_H
#define TSR_QUANT_CONVERT_H

#include "tsrdb_quant.h"

/* Refuses what tsr_view_convert would, whatever its output. A view `stands_alone` if no other tensor holds its scales.
 */
tsr_status tsr_check_conversion(tsr_view *view, const tsr_range *ranges, size_t count, tsr_dtype to, bool *stands_alone,
                                tsr_error *err);

/* Refuses what tsr_dequantize would, whatever its input. */
tsr_status tsr_check_dequantizing(size_t count, const tsr_scaling *scaling, tsr_dtype to, const void *out,
                                  size_t capacity, tsr_error *err);

#endif
