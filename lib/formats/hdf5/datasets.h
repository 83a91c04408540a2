/* An HDF5 dataset as a tensor: its dtype, and its values in slabs of bounded size. */
#ifndef TSR_FORMATS_HDF5_DATASETS_H
#define TSR_FORMATS_HDF5_DATASETS_H

#include <hdf5.h>

#include "formats/format.h"

/* An open file, which lasts as long as its source. */
typedef struct {
    tsr_source *source;
    const tsr_file *mapped;
    hid_t id;
    uint64_t attributes_used; /* Those that named a dtype. */
} tsr_hdf5_file;

/* Adds an open dataset to the source, or reports it as unsupported. */
tsr_status tsr_hdf5_add_dataset(tsr_hdf5_file *file, hid_t id, const char *name, uint64_t tie, tsr_error *err);

#endif
