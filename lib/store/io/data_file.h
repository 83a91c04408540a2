/* A published data file, mapped, with a record of which of its blocks have been verified. */
#ifndef TSR_STORE_IO_DATA_FILE_H
#define TSR_STORE_IO_DATA_FILE_H

#include <stdatomic.h>
#include <sys/types.h>

#include "os/mapping.h"
#include "os/parallel.h"
#include "store/format/header.h"

/* Counted, and safe for any threads. It holds no descriptor. */
typedef struct {
    atomic_size_t references;
    uint64_t id;
    uint64_t expected_size, size;
    bool missing;
    dev_t device;
    ino_t inode;
    const uint8_t *map;
    atomic_uint_least64_t *verified; /* A bit for each 4 KiB, set where a verified block that big or bigger starts. */
    atomic_uint_least64_t *present;  /* A bit for each 64 KiB that the kernel has shown to be readable. */
    char path[];
} tsr_data_file;

/* A file that is missing or has the wrong size still opens, so that it harms only the tensors that need it. */
tsr_status tsr_data_file_open(const char *directory, uint64_t id, uint64_t size, tsr_data_file **out, tsr_error *err);
tsr_data_file *tsr_data_file_retain(tsr_data_file *file);
void tsr_data_file_release(tsr_data_file *file);

/* Returns TSR_ERR_CORRUPT if the file is missing or has the wrong size. */
tsr_status tsr_data_file_check(const tsr_data_file *file, tsr_error *err);

/* The address of an extent, unverified. Returns TSR_ERR_CORRUPT if the file does not reach that far. */
tsr_status tsr_extent_locate(const tsr_data_file *file, const tsr_extent *extent, const uint8_t **out, tsr_error *err);

/* Verifies the blocks that hold bytes [begin, end) of an extent, on all cores if that pays. */
tsr_status tsr_extent_verify(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                             tsr_error *err);

/* The same, on this thread alone. */
tsr_status tsr_extent_verify_here(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                                  tsr_error *err);

/* Locates an extent and verifies all of it. */
tsr_status tsr_extent_read(tsr_data_file *file, const tsr_extent *extent, const uint8_t **out, tsr_error *err);

/* Whether the bytes from `begin` of an extent verify and equal `other`. */
bool tsr_extent_matches(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, tsr_bytes other,
                        tsr_workers *workers);

#endif
