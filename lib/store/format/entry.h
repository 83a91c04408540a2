/* Between a header and the entry of tsrdb_parts.h, which says the same but for where the parts lie. */
#ifndef TSR_STORE_FORMAT_ENTRY_H
#define TSR_STORE_FORMAT_ENTRY_H

#include "store/format/header.h"
#include "tsrdb_parts.h"

/* Returns TSR_ERR_UNSUPPORTED for an extent that was hashed in another way, whose digest means something else. */
tsr_status tsr_part_of_extent(const tsr_extent *extent, uint32_t role, tsr_part *out, tsr_error *err);
tsr_extent tsr_extent_of_part(const tsr_part *part);

/* Room for what a converted entry or header borrows. */
typedef struct {
    uint8_t bytes[TSR_MAX_HEADER + 16];
} tsr_entry_storage;

tsr_status tsr_entry_of_header(const char *name, const tsr_header *header, tsr_entry_storage *storage, tsr_entry *out,
                               tsr_error *err);

/* Checks an untrusted entry that has a name. The header's extents lie nowhere. Returns TSR_ERR_CORRUPT, or
 * TSR_ERR_UNSUPPORTED for a later release's tensor. */
tsr_status tsr_header_of_entry(const tsr_entry *entry, tsr_entry_storage *storage, tsr_header *out,
                               tsr_header_details *details, tsr_error *err);

#endif
