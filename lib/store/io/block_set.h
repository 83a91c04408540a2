/* Verifies scattered blocks of an extent, and has the disk read little else. */
#ifndef TSR_STORE_IO_BLOCK_SET_H
#define TSR_STORE_IO_BLOCK_SET_H

#include "store/io/extent_reader.h"

/* Starts with the first three fields set, for an extent that was resolved, and ends with tsr_block_set_verify. */
typedef struct {
    tsr_data_file *file;
    const tsr_extent *extent;
    uint64_t item_size; /* The bytes of what ranges count. */
    uint64_t *wanted;   /* NULL, or a bit for each block, set if it is needed and was not verified. */
    size_t count;       /* Of those. */
    bool out_of_memory;
} tsr_block_set;

/* Whether every block of the extent has been verified, so that none need be added. */
bool tsr_block_set_is_needless(const tsr_block_set *set);

/* Adds the blocks that hold items [begin, end). Takes a tsr_block_set, and leaves any failure for the next function. */
tsr_status tsr_block_set_add(void *context, uint64_t begin, uint64_t end);

/* Verifies the blocks, on all cores if that pays, and frees the set's memory. */
tsr_status tsr_block_set_verify(tsr_block_set *set, tsr_error *err);

#endif
