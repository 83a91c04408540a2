#include "store/format/extent.h"

enum { MIN_BLOCK_SHIFT = 12, MAX_BLOCK_SHIFT = 30 };

void tsr_put_extent(tsr_encoder *out, const tsr_extent *extent) {
    tsr_put_number(out, extent->size);
    if (extent->size == 0)
        return;
    tsr_put_word(out, extent->file);
    tsr_put_number(out, extent->offset / TSR_ALIGNMENT);
    tsr_put_number(out, extent->hash);
    tsr_put_number(out, extent->block_shift);
    tsr_put_word(out, extent->digest);
    if (tsr_extent_blocks(extent) > 1)
        tsr_put_word(out, extent->first_block);
}

tsr_extent tsr_take_extent(tsr_decoder *in) {
    tsr_extent extent = {.size = tsr_take_at_most(in, TSR_MAX_EXTENT)};
    if (extent.size == 0)
        return extent;
    extent.file = tsr_take_word(in);
    extent.offset = tsr_take_at_most(in, TSR_MAX_EXTENT / TSR_ALIGNMENT) * TSR_ALIGNMENT;
    extent.hash = (uint32_t)tsr_take_at_most(in, UINT32_MAX);
    extent.block_shift = (uint32_t)tsr_take_at_most(in, MAX_BLOCK_SHIFT);
    tsr_require(in, extent.block_shift >= MIN_BLOCK_SHIFT);
    extent.digest = tsr_take_word(in);
    extent.first_block = tsr_extent_blocks(&extent) > 1 ? tsr_take_word(in) : extent.digest;
    return extent;
}
