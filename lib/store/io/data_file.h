/* A published data file, mapped, with a record of which of its blocks have been verified. */
#ifndef TSR_STORE_IO_DATA_FILE_H
#define TSR_STORE_IO_DATA_FILE_H

#include <stdatomic.h>

#include "os/mapping.h"
#include "store/io/receipt.h"

/* Counted, and safe for any threads. It holds no descriptor. */
typedef struct {
    atomic_size_t references;
    uint64_t id;
    uint64_t expected_size, size;
    bool missing;
    tsr_file_version version; /* When it was mapped. */
    const uint8_t *map;
    atomic_bool damaged;             /* Some block has failed, so a refreshed snapshot opens the file anew. */
    atomic_uint_least64_t *verified; /* A bit for each 4 KiB, set where a verified block that big or bigger starts. */
    _Atomic(atomic_uint_least64_t *) *verified_small; /* For each 2 MiB, NULL or a bit for each 64 bytes of it. */

    /* NULL unless it may rely on a receipt. Then a bit for each grain, set where a block starts that passed in some
     * process and was found readable in this one. The receipt alone says nothing of SIGBUS. */
    atomic_uint_least64_t *vouched;
    _Atomic(tsr_receipt *) receipt; /* Opened when it is first needed. */
    atomic_bool lacks_receipt;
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

/* Lets borrowing rely on other processes' checks. For a file that no other thread has yet. */
tsr_status tsr_data_file_allow_receipt(tsr_data_file *file, tsr_error *err);

/* The file's receipt as it is now, which is void if there is none. */
tsr_receipt_use tsr_data_file_receipt(tsr_data_file *file);

/* The rest take a range that lies inside the file. */

/* Makes a range safe to read: returns TSR_ERR_CORRUPT where touching it would raise SIGBUS. */
tsr_status tsr_data_file_fault_in(tsr_data_file *file, uint64_t offset, uint64_t size, tsr_error *err);

/* Checks a block that was faulted in, and remembers that it passed. */
tsr_status tsr_data_file_hash(tsr_data_file *file, uint64_t offset, uint64_t size, uint64_t expected, tsr_error *err);

/* The same, unless the receipt shows that it has passed. Without `wait`, a block that another reader is hashing gives
 * TSR_ERR_CONFLICT, and no message. */
tsr_status tsr_data_file_hash_once(tsr_data_file *file, tsr_receipt_use receipt, bool wait, uint64_t offset,
                                   uint64_t size, uint64_t expected, tsr_error *err);

/* Whether this process has hashed a block. */
bool tsr_data_file_is_hashed(const tsr_data_file *file, uint64_t offset, uint64_t size);

/* Whether it has, or has accepted it on a receipt. */
bool tsr_data_file_is_verified(const tsr_data_file *file, uint64_t offset, uint64_t size);

#endif
