/* libhdf5 brings dozens of shared libraries with it, so it is loaded when the first HDF5 file is met. */
#ifndef TSR_FORMATS_HDF5_LIBRARY_H
#define TSR_FORMATS_HDF5_LIBRARY_H

#include <hdf5.h>

#include "base/base.h"

#if H5_VERSION_GE(1, 12, 0)
#define TSR_H5O_GET_INFO H5Oget_info3
#define TSR_H5O_IDENTITY token
#else
#define TSR_H5O_GET_INFO H5Oget_info2
#define TSR_H5O_IDENTITY addr
#endif

// clang-format off
#define TSR_H5_SYMBOLS(X) \
    X(H5open) X(H5dont_atexit) X(H5allocate_memory) X(H5free_memory) X(H5Idec_ref) \
    X(H5Eget_auto2) X(H5Eset_auto2) X(H5Ewalk2) X(H5Zfilter_avail) X(H5Zregister) \
    X(H5P_CLS_FILE_ACCESS_ID_g) X(H5P_CLS_DATASET_ACCESS_ID_g) X(H5Pcreate) X(H5Pset_fapl_core) X(H5Pset_file_image) \
    X(H5Pset_file_image_callbacks) X(H5Pset_elink_cb) X(H5Pset_chunk_cache) X(H5Pget_layout) X(H5Pget_chunk) \
    X(H5Pget_external_count) X(H5Pget_nfilters) X(H5Pget_filter2) \
    X(H5Fopen) X(H5Literate) X(H5Oopen) X(TSR_H5O_GET_INFO) \
    X(H5Dopen2) X(H5Dget_create_plist) X(H5Dget_type) X(H5Dget_space) X(H5Dget_offset) X(H5Dget_storage_size) \
    X(H5Dread) X(H5Sget_simple_extent_type) X(H5Sget_simple_extent_dims) X(H5Screate_simple) X(H5Sselect_hyperslab) \
    X(H5Tget_class) X(H5Tget_size) X(H5Tget_sign) X(H5Tget_super) X(H5Tget_fields) X(H5Tget_ebias) X(H5Tget_order) \
    X(H5Tget_nmembers) X(H5Tget_member_index) X(H5Tget_member_type) X(H5Tget_array_ndims) X(H5Tget_array_dims2) \
    X(H5Tcopy) X(H5Tcreate) X(H5Tinsert) X(H5Tarray_create2) X(H5Tset_order) X(H5Tset_offset) X(H5Tset_precision) \
    X(H5Tequal) X(H5Tis_variable_str) X(H5Sget_simple_extent_npoints) X(H5Fget_file_image) \
    X(H5Aopen) X(H5Aget_type) X(H5Aget_space) X(H5Aread)
// clang-format on

#define TSR_AS_MEMBER(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses): it is a declarator.
typedef struct {
    TSR_H5_SYMBOLS(TSR_AS_MEMBER)
} tsr_hdf5_api;
#undef TSR_AS_MEMBER

/* For use inside tsr_hdf5_run. */
extern tsr_hdf5_api tsr_h5;

/* Runs `work` with the library loaded, silenced, and locked against our other threads. */
tsr_status tsr_hdf5_run(tsr_status (*work)(void *context, tsr_error *err), void *context, tsr_error *err);

/* "cannot read <what> '<name>': <the library's reason>", right after the call that failed. */
void tsr_hdf5_describe_failure(const char *what, const char *name, tsr_error *err);

static inline tsr_status tsr_hdf5_fail(const char *what, const char *name, tsr_error *err) {
    tsr_hdf5_describe_failure(what, name, err);
    return TSR_ERR_FORMAT;
}

/* Closes an identifier of any kind, unless it is negative. */
static inline void tsr_hdf5_close(hid_t id) {
    if (id >= 0)
        (void)tsr_h5.H5Idec_ref(id);
}

#endif
