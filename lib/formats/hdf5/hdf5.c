/* HDF5: recognized in every build, and read where the build has libhdf5. */
#include "formats/hdf5/groups.h"

#define SIGNATURE "\x89HDF\r\n\x1a\n"
#define SIGNATURE_SIZE (sizeof SIGNATURE - 1)

/* The signature follows a user block, such as MATLAB's, of no bytes or a power of two from 512. */
static tsr_match probe_hdf5(const tsr_file *file) {
    for (size_t at = 0; at + SIGNATURE_SIZE <= file->size && at <= 16 * TSR_MIB; at = tsr_max(2 * at, 512))
        if (memcmp(file->data + at, SIGNATURE, SIGNATURE_SIZE) == 0)
            return at == 0 ? TSR_MATCH_SURE : TSR_MATCH_PERHAPS;
    return TSR_MATCH_NO;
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
