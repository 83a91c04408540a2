#include <xxhash.h>

#include "formats/fuzz.h"
#include "formats/ztensor/types.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A changed manifest would never get past its digest, so the footer is made to agree with it first. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tsr_zt_footer footer;
    uint8_t *copy = size >= sizeof footer ? malloc(size) : NULL;
    if (copy) {
        size_t end = size - sizeof footer;
        memcpy(copy, data, size);
        memcpy(&footer, copy + end, sizeof footer);
        if (footer.version == TSR_ZT_VERSION && footer.manifest_offset <= end &&
            footer.manifest_size <= end - footer.manifest_offset)
            footer.manifest_hash = XXH3_64bits(copy + footer.manifest_offset, footer.manifest_size);
        memcpy(copy + end, &footer, sizeof footer);
    }
    fuzz_format("ztensor", copy ? copy : data, size);
    free(copy);
    return 0;
}
