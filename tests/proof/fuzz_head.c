/* The input is HEAD from its count of collections on, and then a whole HEAD. */
#include "base/hash.h"
#include "fuzz.h"
#include "store/format/head.h"

enum { CHECKSUM_AT = 8, LENGTH_AT = 16, PREFIX_WORDS_AFTER_VERSION = 4 };

/* Whatever decodes must encode to something that decodes to the same. */
static void check_manifest(const tsr_listing *record) {
    tsr_manifest first, second;
    if (tsr_manifest_decode(record->encoded, &first, NULL) == TSR_OK) {
        hold(tsr_bytes_compare(tsr_string_bytes(first.name), record->name) == 0 &&
             first.generation == record->generation);
        for (size_t i = 0; i < first.file_count; i++)
            hold(tsr_manifest_file(&first, first.files[i].id) == &first.files[i]);
        tsr_encoder once = {0}, twice = {0};
        tsr_manifest_encode(&once, &first);
        hold(tsr_manifest_decode(tsr_encoded(&once), &second, NULL) == TSR_OK);
        tsr_manifest_encode(&twice, &second);
        hold_equal(&once, &twice);
        tsr_manifest_free(&second);
        free(once.data);
        free(twice.data);
    }
    tsr_manifest_free(&first);
}

static void check_head(tsr_bytes copy) {
    tsr_head head;
    tsr_error err;
    tsr_status status = tsr_head_decode(copy, "HEAD", &head, &err);
    hold(status == TSR_OK || status == TSR_ERR_CORRUPT || status == TSR_ERR_UNSUPPORTED);
    for (size_t i = 0; i < head.count; i++)
        check_manifest(&head.listings[i]);
    tsr_head_free(&head);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tsr_encoder copy = {0};
    tsr_put_raw(&copy, "\x89TSRDB\r\n", CHECKSUM_AT);
    tsr_put_raw(&copy, NULL, 2 * sizeof(uint64_t));
    tsr_put_word(&copy, TSR_FORMAT_VERSION);
    tsr_put_raw(&copy, NULL, PREFIX_WORDS_AFTER_VERSION * sizeof(uint64_t));
    tsr_put_raw(&copy, data, size);
    hold(!copy.failed);
    uint64_t length = copy.size;
    memcpy(copy.data + LENGTH_AT, &length, sizeof length);
    uint64_t checksum = tsr_hash(copy.data + LENGTH_AT, length - LENGTH_AT);
    memcpy(copy.data + CHECKSUM_AT, &checksum, sizeof checksum);

    uint8_t *exact = malloc(length); /* With no spare room, in which a stray read could hide. */
    hold(exact);
    check_head(tsr_bytes_of(memcpy(exact, copy.data, length), length));
    free(exact);
    free(copy.data);

    check_head(tsr_bytes_of(data, size));
    return 0;
}
