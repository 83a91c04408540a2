/* The input is a catalog from its count of collections on, and then a whole one. */
#include "base/hash.h"
#include "remote/format/catalog.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever decodes must encode to something that decodes to the same. */
static void check(tsr_bytes encoded) {
    tsr_catalog first, second = {0};
    tsr_encoder once = {0}, twice = {0};
    tsr_status status = tsr_catalog_decode(encoded, "there", &first, NULL);
    if (status == TSR_OK && (tsr_catalog_encode(&first, &once, NULL) != TSR_OK ||
                             tsr_catalog_decode(tsr_encoded(&once), "there", &second, NULL) != TSR_OK ||
                             tsr_catalog_encode(&second, &twice, NULL) != TSR_OK ||
                             tsr_bytes_compare(tsr_encoded(&once), tsr_encoded(&twice)) != 0))
        abort();
    if (status != TSR_OK && status != TSR_ERR_CORRUPT && status != TSR_ERR_UNSUPPORTED)
        abort();
    tsr_catalog_free(&first);
    tsr_catalog_free(&second);
    free(once.data);
    free(twice.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tsr_encoder sealed = {0};
    tsr_put_raw(&sealed, "\x89TSRCAT\n", 8);
    tsr_put_raw(&sealed, (const uint64_t[]){0, 1, 0, 0, 0, 0}, 6 * sizeof(uint64_t));
    tsr_put_raw(&sealed, data, size);
    if (sealed.failed)
        abort();
    uint64_t checksum = tsr_hash(sealed.data + 16, sealed.size - 16);
    memcpy(sealed.data + 8, &checksum, sizeof checksum);
    check(tsr_encoded(&sealed));
    check(tsr_bytes_of(data, size));
    free(sealed.data);
    return 0;
}
