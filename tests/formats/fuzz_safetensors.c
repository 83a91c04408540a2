/* The input is a header, then a NUL, then the data. Its size is filled in here, so that edits keep it right. */
#include "formats/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_format("safetensors", data, size);

    const uint8_t *nul = memchr(data, '\0', size);
    uint64_t header_size = nul ? (uint64_t)(nul - data) : size, data_size = nul ? size - header_size - 1 : 0;
    uint8_t *file = malloc(sizeof header_size + header_size + data_size);
    if (!file)
        return 0;
    memcpy(file, &header_size, sizeof header_size);
    memcpy(file + sizeof header_size, data, header_size);
    memcpy(file + sizeof header_size + header_size, data + size - data_size, data_size);
    fuzz_format("safetensors", file, sizeof header_size + header_size + data_size);
    free(file);
    return 0;
}
