/* ztensor's attributes as metadata, and back. Scalars keep a type of their own, and the rest is JSON. */
#ifndef TSR_FORMATS_ZTENSOR_ATTRIBUTES_H
#define TSR_FORMATS_ZTENSOR_ATTRIBUTES_H

#include "formats/export/meta.h"
#include "formats/import/builder.h"
#include "formats/syntax/cbor.h"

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
tsr_status tsr_zt_write_attributes(const tsr_cbor_writer *writer, const tsr_export_meta *meta,
                                   const tsr_dtype_info *blocks, unsigned depth, tsr_zt_losses *losses);

#endif
