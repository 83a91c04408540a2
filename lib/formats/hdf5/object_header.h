/* Reads a dataset's header straight from the file, for the complex numbers of HDF5 2: an older libhdf5 cannot even open
 * such a dataset. */
#ifndef TSR_FORMATS_HDF5_OBJECT_HEADER_H
#define TSR_FORMATS_HDF5_OBJECT_HEADER_H

#include "formats/import/entry.h"
#include "formats/syntax/reader.h"

/* The bytes from the superblock on, which are what addresses count in. Empty if the file has no superblock. */
tsr_reader tsr_hdf5_address_space(const tsr_file *file);

typedef struct {
    bool is_dataset;
    uint64_t attributes; /* Those in the header itself. */
    uint64_t shape[TSR_MAX_RANK];
    tsr_entry entry; /* Without a name. `data` is NULL unless the values lie in the file as one plain run. */
} tsr_hdf5_complex;

/* Whether the object at `address` has a type of the complex class. The header's checksums are left to libhdf5. */
bool tsr_hdf5_read_complex(const tsr_file *file, uint64_t address, tsr_hdf5_complex *out);

#endif
