/* Detection, diagnosis and the shard index: all that sees a file before its format is known. */
#include "base/base.h"
#include "formats/import/open.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tsr_source *source = NULL;
    (void)tsr_source_open_memory(NULL, data, size, &source, NULL);
    tsr_source_close(source);
    return 0;
}
