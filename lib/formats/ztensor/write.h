/* Writes ztensor version 2: a raw blob with an XXH3 digest for each tensor. */
#ifndef TSR_FORMATS_ZTENSOR_WRITE_H
#define TSR_FORMATS_ZTENSOR_WRITE_H

#include "formats/format.h"

/* As `accepts` and `write` in tsr_format. */
tsr_status tsr_zt_accepts(const char *name, const tsr_tensor *header, tsr_error *err);
tsr_status tsr_zt_write(tsr_export_job *job, tsr_error *err);

#endif
