/* A record, shared by one user's processes on a host, of which blocks of one version of a data file have passed. */
#ifndef TSR_STORE_IO_RECEIPT_H
#define TSR_STORE_IO_RECEIPT_H

#include <stdatomic.h>

#include "os/file_version.h"

/* Smaller blocks are hashed by everyone, which costs little more than finding out whether their file has changed. */
#define TSR_RECEIPT_GRAIN (64 * TSR_KIB)

/* Safe for any threads, and across fork(). It holds no descriptor and no lock. */
typedef struct tsr_receipt tsr_receipt;

/* Finds or starts the receipt of the file at `path`. Gives NULL if there can be none, which is no error. */
tsr_receipt *tsr_receipt_open(const char *path, const tsr_file_version *version);
void tsr_receipt_close(tsr_receipt *receipt);

/* A receipt, as of a moment ago. It must not outlast one check, since the file may be written to at any time. */
typedef struct {
    tsr_receipt *receipt; /* NULL if it is void. */
    uint64_t seed;
} tsr_receipt_use;

/* Looks at the file and the clock. `receipt` may be NULL. */
tsr_receipt_use tsr_receipt_consult(tsr_receipt *receipt, const char *path);

/* What a receipt has on one block. */
typedef struct {
    atomic_uint_least64_t *word;
    uint64_t passed; /* The word's value once the block has. */
} tsr_receipt_entry;

/* For a block of at least TSR_RECEIPT_GRAIN, inside the file. */
tsr_receipt_entry tsr_receipt_find(tsr_receipt_use use, uint64_t offset, uint64_t size, uint64_t checksum);

typedef enum {
    TSR_BLOCK_PASSED,
    TSR_BLOCK_OURS, /* The caller hashes it, and calls tsr_receipt_record. */
    TSR_BLOCK_BUSY, /* Another thread or process is hashing it. */
} tsr_block_state;

/* With `wait`, a busy block is given a few milliseconds, and is then the caller's: the other may be dead or stopped. */
tsr_block_state tsr_receipt_claim(tsr_receipt_entry entry, bool wait);

void tsr_receipt_record(tsr_receipt_entry entry, bool passed);

#endif
