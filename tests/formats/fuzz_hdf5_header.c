/* The input is an HDF5 file, and then two bytes that give the address of an object's header. */
#include "formats/fuzz.h"
#include "formats/hdf5/object_header.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint16_t address = 0;
    if (size < sizeof address)
        return 0;
    const tsr_file file = {.path = "input", .data = data, .size = size - sizeof address};
    memcpy(&address, data + file.size, sizeof address);
    tsr_hdf5_complex found;
    uint8_t sum = 0;
    if (tsr_hdf5_read_complex(&file, address, &found) && found.entry.data)
        (void)fuzz_touch(&sum, found.entry.data, found.entry.size, NULL);
    return 0;
}
