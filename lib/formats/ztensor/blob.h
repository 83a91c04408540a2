/* The bytes of a ztensor part: their digests, and zstd. */
#ifndef TSR_FORMATS_ZTENSOR_BLOB_H
#define TSR_FORMATS_ZTENSOR_BLOB_H

#include "formats/syntax/cbor.h"

typedef enum { TSR_ZT_UNCHECKED, TSR_ZT_XXH3, TSR_ZT_SHA256, TSR_ZT_CRC32C } tsr_zt_algorithm;

typedef struct {
    tsr_zt_algorithm algorithm;
    uint8_t bytes[32]; /* Most significant first. */
} tsr_zt_digest;

/* Reads a member such as "xxh3:<hex>". An absent or unknown algorithm gives TSR_ZT_UNCHECKED. */
tsr_status tsr_zt_parse_digest(tsr_cbor_member member, tsr_zt_digest *out);

typedef struct tsr_zt_blob {
    const uint8_t *stored;
    uint64_t offset, stored_size, size;
    tsr_text name; /* Only of a shard. */
    tsr_zt_digest digest;
    bool digest_is_of_decoded; /* If not, `check` covers it, and otherwise `produce`. */
    bool verified;
    struct tsr_zt_blob *shard; /* Or NULL. The file that holds it, whose digest is checked if the blob has none. */
} tsr_zt_blob;

/* The `check` and `produce` of an entry whose context is a blob. The second is for zstd. */
tsr_status tsr_zt_check(void *context, tsr_error *err);
tsr_status tsr_zt_produce(void *context, tsr_sink sink, tsr_error *err);

/* Finds the size of a zstd blob by decoding it. Returns TSR_ERR_LIMIT past `limit`. */
tsr_status tsr_zt_measure(tsr_zt_blob *blob, uint64_t limit, tsr_error *err);

#endif
