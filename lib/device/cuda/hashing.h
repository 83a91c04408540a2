/* XXH3-64 of many blocks of device memory at once. */
#ifndef TSR_DEVICE_CUDA_HASHING_H
#define TSR_DEVICE_CUDA_HASHING_H

#include "device/backend/backend.h"
#include "device/cuda/gpu.h"

/* A launch lasts as long as four threads need for one block, however few blocks it has. So batches are large. */
enum { TSR_BATCH_BLOCKS = 2048 };

/* What goes to the kernels and comes back. There is one in pinned memory, and one on the device. */
typedef struct {
    uint8_t secret[TSR_SECRET_SIZE];
    tsr_gpu_block blocks[TSR_BATCH_BLOCKS];
    uint64_t terms[TSR_BATCH_BLOCKS][TSR_HASH_THREADS];

    /* Short blocks are gathered, and hashed on the host. */
    tsr_gpu_move moves[TSR_BATCH_BLOCKS];
    uint8_t short_blocks[TSR_BATCH_BLOCKS][TSR_SHORT_BLOCK];
} tsr_hash_tables;

/* Blocks that wait to be checked. */
typedef struct {
    tsr_hash_tables *pinned, *remote;
    size_t count;
    tsr_expectation expected[TSR_BATCH_BLOCKS];
} tsr_hash_batch;

/* Hashes the blocks after the work on `stream`, waits for that, reports those that differ, and empties the batch. */
tsr_status tsr_hash_batch_check(tsr_hash_batch *batch, const tsr_gpu *gpu, void *stream, tsr_mismatch_handler mismatch,
                                tsr_error *err);

#endif
