#include "formats/hdf5/lzf.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Decodes into exactly the room that the first pass asked for. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const tsr_reader in = tsr_reader_over(data, size, NULL);
    size_t needed = 0, decoded = 0;
    if (tsr_lzf_decode(in, NULL, &needed) != TSR_OK || needed == 0)
        return 0;
    uint8_t *out = malloc(needed);
    if (out && (tsr_lzf_decode(in, out, &decoded) != TSR_OK || decoded != needed))
        abort();
    free(out);
    return 0;
}
