#include "device/cuda/hashing.h"

#define XXH_INLINE_ALL /* The only way to the default secret. */
#include <xxhash.h>

_Static_assert(sizeof XXH3_kSecret == TSR_SECRET_SIZE, "the kernel's offsets are those of the default secret");

static uint64_t finish_hash(const uint64_t *terms, uint64_t size) {
    uint64_t hash = size * 0x9E3779B185EBCA87;
    for (size_t i = 0; i < TSR_HASH_THREADS; i++)
        hash += terms[i];
    hash ^= hash >> 37;
    hash *= 0x165667919E3779F9;
    return hash ^ (hash >> 32);
}

static tsr_status queue_long_blocks(const tsr_hash_batch *batch, size_t count, const tsr_gpu *gpu, void *stream,
                                    tsr_error *err) {
    tsr_hash_tables *pinned = batch->pinned, *remote = batch->remote;
    tsr_hash_launch launch = {.blocks = (uintptr_t)remote->blocks,
                              .count = count,
                              .secret = (uintptr_t)remote->secret,
                              .terms = (uintptr_t)remote->terms};
    memcpy(pinned->secret, XXH3_kSecret, TSR_SECRET_SIZE);
    size_t used = offsetof(tsr_hash_tables, blocks) + count * sizeof *pinned->blocks;
    TSR_TRY(tsr_gpu_copy_up(gpu, remote, pinned, used, stream, err));
    TSR_TRY(tsr_gpu_launch(gpu, gpu->kernels.hash_blocks, count * TSR_HASH_THREADS, &launch, stream, err));
    return tsr_gpu_copy_down(gpu, pinned->terms, remote->terms, count * sizeof *pinned->terms, stream, err);
}

static tsr_status queue_short_blocks(const tsr_hash_batch *batch, size_t count, const tsr_gpu *gpu, void *stream,
                                     tsr_error *err) {
    tsr_hash_tables *pinned = batch->pinned, *remote = batch->remote;
    tsr_move_launch launch = {.moves = (uintptr_t)remote->moves, .count = count};
    TSR_TRY(tsr_gpu_copy_up(gpu, remote->moves, pinned->moves, count * sizeof *pinned->moves, stream, err));
    TSR_TRY(tsr_gpu_launch(gpu, gpu->kernels.move_runs, count * TSR_MOVE_THREADS, &launch, stream, err));
    return tsr_gpu_copy_down(gpu, pinned->short_blocks, remote->short_blocks, count * TSR_SHORT_BLOCK, stream, err);
}

static tsr_status queue_blocks(const tsr_hash_batch *batch, const tsr_gpu *gpu, void *stream, tsr_error *err) {
    size_t longs = 0, shorts = 0;
    for (size_t i = 0; i < batch->count; i++) {
        uint64_t data = (uintptr_t)batch->expected[i].data, size = batch->expected[i].size;
        if (size > TSR_SHORT_BLOCK) {
            batch->pinned->blocks[longs++] = (tsr_gpu_block){data, size};
        } else {
            batch->pinned->moves[shorts] = (tsr_gpu_move){data, (uintptr_t)batch->remote->short_blocks[shorts], size};
            shorts++;
        }
    }
    if (longs > 0)
        TSR_TRY(queue_long_blocks(batch, longs, gpu, stream, err));
    return shorts > 0 ? queue_short_blocks(batch, shorts, gpu, stream, err) : TSR_OK;
}

tsr_status tsr_hash_batch_check(tsr_hash_batch *batch, const tsr_gpu *gpu, void *stream, tsr_mismatch_handler mismatch,
                                tsr_error *err) {
    TSR_TRY(queue_blocks(batch, gpu, stream, err));
    TSR_TRY(TSR_CUDA(&gpu->driver, err, cuStreamSynchronize, stream));
    size_t longs = 0, shorts = 0;
    for (const tsr_expectation *block = batch->expected; block < batch->expected + batch->count; block++) {
        uint64_t found = block->size > TSR_SHORT_BLOCK
                             ? finish_hash(batch->pinned->terms[longs++], block->size)
                             : XXH3_64bits(batch->pinned->short_blocks[shorts++], block->size);
        if (found != block->checksum)
            TSR_TRY(mismatch.report(mismatch.context, block, found, err));
    }
    batch->count = 0;
    return TSR_OK;
}
