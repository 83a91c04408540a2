/* Writes NumPy's .npz. */
#ifndef TSR_FORMATS_NUMPY_NPZ_WRITE_H
#define TSR_FORMATS_NUMPY_NPZ_WRITE_H

#include "formats/format.h"

/* As `write` in tsr_format. */
tsr_status tsr_npz_write(tsr_export_job *job, tsr_error *err);

#endif
