/* ztensor: blobs, then a CBOR manifest that names them. Versions 1.1, 1.2 and 2 are read, and 2 is written. */
#ifndef TSR_ZTENSOR_TYPES_H
#define TSR_ZTENSOR_TYPES_H

#include "formats/format.h"
#include "formats/syntax/cbor.h"

#define TSR_ZT_MAGIC "\x89ZT2\r\n\x1A\n"
enum { TSR_ZT_VERSION = 2, TSR_ZT_ALIGNMENT = 4096 };

typedef struct {
    uint64_t manifest_offset, manifest_size, manifest_hash;
    uint32_t version, reserved;
    char magic[8];
} tsr_zt_footer;

typedef struct {
    tsr_dtype dtype;
    const char *storage; /* What the manifest calls "dtype". */
    const char *logical; /* Its "type", or NULL. */
} tsr_zt_type;

/* NULL if ztensor lacks the dtype. */
const tsr_zt_type *tsr_zt_type_of(tsr_dtype dtype);

/* ---- Blobs --------------------------------------------------------------------------------------------------- */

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
    struct tsr_zt_blob *shard; /* Or NULL. The whole file around it, which stands in for a missing digest. */
} tsr_zt_blob;

/* The `check` and `produce` of an entry whose context is a blob. The second is for zstd. */
tsr_status tsr_zt_check(void *context, tsr_error *err);
tsr_status tsr_zt_produce(void *context, tsr_sink sink, tsr_error *err);

/* Finds the size of a zstd blob by decoding it. Returns TSR_ERR_LIMIT past `limit`. */
tsr_status tsr_zt_measure(tsr_zt_blob *blob, uint64_t limit, tsr_error *err);

/* ---- Attributes ---------------------------------------------------------------------------------------------- */

/* The attributes that describe a ggml type's blocks. They come with the dtype, so they are not kept as metadata. */
#define TSR_ZT_BLOCK_VALUES "elems_per_block"
#define TSR_ZT_BLOCK_BYTES "block_bytes"

/* Sets a metadata key for each entry of the member, if it is there. */
tsr_status tsr_zt_read_attributes(tsr_source *source, tsr_meta_owner owner, tsr_cbor_member attributes, bool is_ggml);

/* Counts of metadata keys, for remarks. */
typedef struct {
    uint64_t retyped; /* They will be read back as another type. */
    uint64_t left_out;
} tsr_zt_losses;

/* Writes metadata as a map, `depth` levels below the root. `blocks`, unless NULL, is the tensor's ggml type. */
tsr_status tsr_zt_write_attributes(const tsr_cbor_writer *writer, const tsr_meta *meta, const tsr_dtype_info *blocks,
                                   unsigned depth, tsr_zt_losses *losses);

tsr_status tsr_zt_accepts(const char *name, const tsr_tensor *header, tsr_error *err);
tsr_status tsr_zt_write(tsr_export_job *job, tsr_error *err);

#endif
