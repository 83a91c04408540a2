/* Where a part's bytes lie, and their checksums. docs/format.md gives the encoding. */
#ifndef TSR_STORE_FORMAT_EXTENT_H
#define TSR_STORE_FORMAT_EXTENT_H

#include "base/codec.h"

enum { TSR_HASH_XXH3_64 = 1 };

/* Keeps every sum of an offset, a size and a checksum list from wrapping. */
#define TSR_MAX_EXTENT ((uint64_t)1 << 61)

/* A run of checksummed bytes in a data file. If it has several blocks, a list of their checksums follows it:
 *
 *     offset                                    8-aligned
 *     | block 0 | block 1 | ... | short block | | checksum 0 | checksum 1 | ... | */
typedef struct {
    uint64_t size; /* 0 stands for no extent. */
    uint64_t file, offset;
    uint64_t digest;      /* Of the only block, or else of the list. */
    uint64_t first_block; /* The first block's checksum: rules out equal contents without touching the data file. */
    uint32_t hash, block_shift;
} tsr_extent;

static inline uint64_t tsr_extent_blocks(const tsr_extent *extent) {
    return tsr_ceil_div(extent->size, (uint64_t)1 << extent->block_shift);
}

static inline uint64_t tsr_extent_list_offset(const tsr_extent *extent) {
    return extent->offset + tsr_align_up(extent->size, sizeof(uint64_t));
}

static inline uint64_t tsr_extent_end(const tsr_extent *extent) {
    uint64_t blocks = tsr_extent_blocks(extent);
    return blocks > 1 ? tsr_extent_list_offset(extent) + blocks * sizeof(uint64_t) : extent->offset + extent->size;
}

/* The room that an extent takes in its file. */
static inline uint64_t tsr_extent_footprint(const tsr_extent *extent) {
    return tsr_align_up(tsr_extent_end(extent) - extent->offset, TSR_ALIGNMENT);
}

static inline bool tsr_extent_same_checksums(const tsr_extent *a, const tsr_extent *b) {
    return a->size == b->size && a->digest == b->digest && a->hash == b->hash && a->block_shift == b->block_shift;
}

void tsr_put_extent(tsr_encoder *out, const tsr_extent *extent);
tsr_extent tsr_take_extent(tsr_decoder *in);

#endif
