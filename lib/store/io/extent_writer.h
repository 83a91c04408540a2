/* Lays extents out in a new data file, one at a time, and checksums them. */
#ifndef TSR_STORE_IO_EXTENT_WRITER_H
#define TSR_STORE_IO_EXTENT_WRITER_H

#include "base/hash.h"
#include "store/format/header.h"
#include "store/io/file_writer.h"

enum { TSR_BLOCK_SHIFT = 18, TSR_BLOCK_SIZE = 1 << TSR_BLOCK_SHIFT };

typedef struct {
    tsr_file_writer file;
    tsr_extent extent; /* The latest. */
    uint64_t rewind_to, written;
    tsr_encoder checksums;
    XXH3_state_t *partial_block;
} tsr_extent_writer;

/* `size` is not 0. */
tsr_status tsr_extent_begin(tsr_extent_writer *writer, uint64_t size, tsr_error *err);
tsr_status tsr_extent_write(tsr_extent_writer *writer, const void *data, size_t size, tsr_error *err);
tsr_status tsr_extent_finish(tsr_extent_writer *writer, tsr_extent *out, tsr_error *err);

/* Takes back the latest extent, finished or not. */
tsr_status tsr_extent_undo(tsr_extent_writer *writer, tsr_error *err);

void tsr_extent_writer_close(tsr_extent_writer *writer, tsr_file_fate fate);

#endif
