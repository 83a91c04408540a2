/* A side file is an entry of an index: a vector of bytes under a reserved prefix, with a mark in its header. Whatever
 * moves, shares or verifies entries therefore serves it too, and so does release 0.1, which takes it for a tensor. */
#ifndef TSR_STORE_FORMAT_SIDE_FILE_H
#define TSR_STORE_FORMAT_SIDE_FILE_H

#include "store/format/header.h"
#include "store/format/names.h"

enum { TSR_SIDE_FILE_PREFIX_SIZE = sizeof TSR_SIDE_FILE_PREFIX - 1 };

static inline bool tsr_has_side_file_prefix(tsr_bytes name) {
    return tsr_bytes_start_with(name, tsr_bytes_of(TSR_SIDE_FILE_PREFIX, TSR_SIDE_FILE_PREFIX_SIZE));
}

/* Checks a caller's path, and gives the name of its entry. */
tsr_status tsr_side_file_name(const char *path, tsr_name *out, tsr_error *err);

/* Release 0.1 can store a tensor under the prefix, and rename a side file to anything. Both are then tensors, so that
 * the path of a side file is safe to use wherever the store came from. */
bool tsr_is_side_file(tsr_bytes name, const tsr_header *header);

/* The same for a name with its encoded header, which may be empty. */
bool tsr_entry_is_side_file(tsr_pair entry);

#endif
