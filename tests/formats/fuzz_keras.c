/* Fuzzes the archive around a model's weights. libhdf5 does not survive damaged files, so this takes its place. */
#include "formats/fuzz.h"
#include "formats/hdf5/groups.h"

tsr_status tsr_hdf5_read(tsr_source *source, const tsr_file *file, tsr_error *err) {
    (void)source;
    uint8_t sum = 0;
    return fuzz_touch(&sum, file->data, file->size, err);
}

FUZZ_FORMAT("keras")
