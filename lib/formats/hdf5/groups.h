/* Opens an HDF5 file from its mapping, and follows every link that stays inside it. */
#ifndef TSR_FORMATS_HDF5_GROUPS_H
#define TSR_FORMATS_HDF5_GROUPS_H

#include "formats/format.h"

/* As `read` in tsr_format. */
tsr_status tsr_hdf5_read(tsr_source *source, const tsr_file *file, tsr_error *err);

#endif
