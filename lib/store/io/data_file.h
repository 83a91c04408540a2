/* A published data file, mapped, with a record of which of its blocks have been verified. */
#ifndef TSR_STORE_IO_DATA_FILE_H
#define TSR_STORE_IO_DATA_FILE_H

#include <stdatomic.h>
#include <sys/types.h>

#include "os/mapping.h"

/* Counted, and safe for any threads. It holds no descriptor. */
typedef struct {
    atomic_size_t references;
    uint64_t id;
    uint64_t expected_size, size;
    bool missing;
    dev_t device;
    ino_t inode;
    const uint8_t *map;
    atomic_bool damaged;             /* Some block has failed, so a refreshed snapshot opens the file anew. */
    atomic_uint_least64_t *verified; /* A bit for each 4 KiB, set where a verified block that big or bigger starts. */
    _Atomic(atomic_uint_least64_t *) *verified_small; /* For each 2 MiB, NULL or a bit for each 64 bytes of it. */
    char path[];
} tsr_data_file;

/* A file that is missing or has the wrong size still opens, so that it harms only the tensors that need it. */
tsr_status tsr_data_file_open(const char *directory, uint64_t id, uint64_t size, tsr_data_file **out, tsr_error *err);

/* The same for a file that was just written through `fd`, and may have lost its name. */
tsr_status tsr_data_file_of(const char *directory, uint64_t id, uint64_t size, int fd, tsr_data_file **out,
                            tsr_error *err);

/* The same for any open file, such as a pack. */
tsr_status tsr_data_file_map(const char *path, uint64_t id, uint64_t size, int fd, tsr_data_file **out, tsr_error *err);

/* Writes a file that was deleted again, from the mapping, and syncs it. The caller holds the right to publish. */
tsr_status tsr_data_file_restore(const tsr_data_file *file, const char *directory, tsr_error *err);

tsr_data_file *tsr_data_file_retain(tsr_data_file *file);
void tsr_data_file_release(tsr_data_file *file);

/* Returns TSR_ERR_CORRUPT if the file is missing or has the wrong size. */
tsr_status tsr_data_file_check(const tsr_data_file *file, tsr_error *err);

/* The next three take a range that lies inside the file. */

/* Makes a range safe to read: returns TSR_ERR_CORRUPT where touching it would raise SIGBUS. */
tsr_status tsr_data_file_fault_in(tsr_data_file *file, uint64_t offset, uint64_t size, tsr_error *err);

/* Checks a block that was faulted in, and remembers that it passed. */
tsr_status tsr_data_file_hash(tsr_data_file *file, uint64_t offset, uint64_t size, uint64_t expected, tsr_error *err);

bool tsr_data_file_is_verified(const tsr_data_file *file, uint64_t offset, uint64_t size);

#endif
