/* The input is a tensor's header, and then its metadata. */
#include "fuzz.h"
#include "store/format/header.h"
#include "store/format/meta.h"

/* Whatever decodes must encode to something that decodes to the same. */
static void check_round_trip(const tsr_header *header) {
    tsr_header again;
    tsr_encoder once = {0}, twice = {0};
    tsr_header_encode(&once, header);
    hold(tsr_header_decode(tsr_encoded(&once), &again));
    tsr_header_encode(&twice, &again);
    hold_equal(&once, &twice);
    free(once.data);
    free(twice.data);
}

static void check_retying(tsr_header header) {
    tsr_encoder fields = {0};
    tsr_header_put_retied_fields(&fields, &header, 7);
    header.fields = tsr_encoded(&fields);
    hold(tsr_header_tie_group(&header) == 7);
    free(fields.data);
}

static void check_header(tsr_bytes encoded) {
    tsr_header header;
    if (!tsr_header_decode(encoded, &header))
        return;
    for (const tsr_extent *part = header.parts; part < header.parts + header.part_count; part++)
        hold(part->offset % TSR_ALIGNMENT == 0 && tsr_extent_end(part) >= part->offset + part->size &&
             part->offset + part->size > part->offset);
    check_round_trip(&header);
    check_retying(header);

    tsr_header_details details;
    tsr_error err;
    tsr_status status = tsr_header_explain(&header, "fuzzed", &details, &err);
    hold(status == TSR_OK || status == TSR_ERR_CORRUPT || status == TSR_ERR_UNSUPPORTED);
    const tsr_extent *payload = tsr_header_part(&header, TSR_ROLE_PAYLOAD);
    hold(status != TSR_OK || details.size == (payload ? payload->size : 0));
}

static void check_meta(tsr_bytes encoded) {
    tsr_meta meta;
    if (!tsr_meta_open(encoded, &meta))
        return;
    for (size_t i = 0; i < meta.count; i++) {
        const char *key;
        tsr_value by_position, by_key;
        hold(tsr_meta_at(&meta, i, &key, &by_position) && tsr_meta_get(&meta, key, &by_key));
        hold(by_key.data == by_position.data && by_key.size == by_position.size);
        hold((const uint8_t *)by_key.data + by_key.size <= encoded.data + encoded.size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_header(tsr_bytes_of(data, size));
    check_meta(tsr_bytes_of(data, size)); /* libFuzzer's copy is aligned as malloc's are. */
    return 0;
}
