/* The one way from an extent to its bytes, and their verification. */
#ifndef TSR_STORE_IO_EXTENT_READER_H
#define TSR_STORE_IO_EXTENT_READER_H

#include "os/parallel.h"
#include "store/format/extent.h"
#include "store/io/data_file.h"

/* Bytes [begin, end) of an extent. Borrowed from the file and from the tsr_extent. */
typedef struct {
    const uint8_t *data; /* Byte `begin`, not verified. */
    uint64_t offset;     /* Of that byte in the file. */

    /* Set only with TSR_WITH_CHECKSUMS: the blocks that the range touches. They count from the extent's start. */
    uint64_t block_size, first_block, block_count;
    const uint8_t *checksums; /* A word for each of them, verified. */
} tsr_extent_range;

typedef enum { TSR_ADDRESS_ONLY, TSR_WITH_CHECKSUMS } tsr_resolve_mode;

/* Finds a range of an extent, and reads none of it. Returns TSR_ERR_CORRUPT if the file is too short for the extent, or
 * the list of checksums is damaged. */
tsr_status tsr_extent_resolve(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                              tsr_resolve_mode mode, tsr_extent_range *out, tsr_error *err);

/* Resolves a range and verifies the blocks that hold it, on all cores if that pays. `out` may be NULL. */
tsr_status tsr_extent_read(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                           const uint8_t **out, tsr_error *err);

/* The same, but it relies on the file's receipt if that is allowed. For handing bytes to the application, never for
 * writing or sending them anywhere. */
tsr_status tsr_extent_borrow(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                             tsr_error *err);

/* Bytes that were found readable a moment ago, and a receipt as it was then. It spares a run of extents some system
 * calls each, and must not outlast that run, since the file may be cut at any time. Starts zeroed. */
typedef struct {
    const tsr_data_file *file;
    uint64_t begin, end;
    const tsr_data_file *receipt_file;
    tsr_receipt_use receipt;
} tsr_safe_window;

/* tsr_extent_borrow on this thread alone. `window` may be NULL. A caller that gives one has other ranges to get on
 * with, so a block that another reader is hashing gives TSR_ERR_CONFLICT, and no message, in place of a wait. */
tsr_status tsr_extent_verify_here(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                                  tsr_safe_window *window, tsr_error *err);

/* Whether the bytes from `begin` of an extent verify and equal `other`. */
bool tsr_extent_matches(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, tsr_bytes other,
                        tsr_workers *workers);

#endif
