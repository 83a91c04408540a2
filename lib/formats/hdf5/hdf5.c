/* HDF5: recognized in every build, and read where the build has libhdf5. */
#include "formats/hdf5/groups.h"
#include "formats/hdf5/object_header.h"

static tsr_match probe_hdf5(const tsr_file *file) {
    tsr_reader space = tsr_hdf5_address_space(file);
    return space.size == 0 ? TSR_MATCH_NO : space.origin == 0 ? TSR_MATCH_SURE : TSR_MATCH_PERHAPS;
}

#ifndef TSR_HDF5_SONAME
tsr_status tsr_hdf5_read(tsr_source *source, const tsr_file *file, tsr_error *err) {
    (void)source;
    (void)file;
    return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "this tsrdb was built without HDF5");
}
#endif

const tsr_format tsr_format_hdf5 = {
    .info = {.name = "hdf5", .suffixes = ".h5 .hdf5 .hdf"},
    .probe = probe_hdf5,
    .read = tsr_hdf5_read,
};
