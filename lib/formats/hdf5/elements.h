/* HDF5's datatypes as dtypes. For use inside tsr_hdf5_run. */
#ifndef TSR_FORMATS_HDF5_ELEMENTS_H
#define TSR_FORMATS_HDF5_ELEMENTS_H

#include "formats/hdf5/library.h"

/* How a dataset's elements are read. */
typedef struct {
    const char *unsupported; /* Or NULL. */
    tsr_dtype dtype;
    hid_t memory_type;
    bool big_endian, was_enum;
    uint32_t rank; /* An element may itself be an array. */
    hsize_t shape[H5S_MAX_RANK];
} tsr_hdf5_element;

/* The caller closes memory_type, which is negative if the library failed. */
tsr_hdf5_element tsr_hdf5_choose_element(hid_t type);

/* Keras saves bfloat16 as opaque items, and names the dtype in an attribute. Returns whether that settled `element`. */
bool tsr_hdf5_name_opaque(hid_t dataset, hid_t type, tsr_hdf5_element *element);

#endif
