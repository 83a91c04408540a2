#include "store/io/extent_reader.h"

#include "os/file.h"

#define FAULT_STEP (16 * TSR_MIB)
#define WINDOW_SIZE (64 * TSR_KIB)
#define TASK_SIZE (256 * TSR_KIB)
#define MIN_PARALLEL (4 * TSR_MIB) /* To pay for new threads. */

static tsr_status find_checksums(tsr_data_file *file, const tsr_extent *extent, const uint8_t **out, tsr_error *err) {
    if (extent->hash != TSR_HASH_XXH3_64)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s uses hash %" PRIu32 ", which needs a later tsrdb", file->path,
                        extent->hash);
    *out = (const uint8_t *)&extent->digest;
    if (extent->size <= (uint64_t)1 << extent->block_shift)
        return TSR_OK;
    uint64_t list = tsr_extent_list_offset(extent), list_size = tsr_extent_blocks(extent) * sizeof(uint64_t);
    *out = file->map + list;
    if (tsr_data_file_is_verified(file, list, list_size) &&
        tsr_is_readable(*out + list_size - 1)) /* It may have been cut off since. */
        return TSR_OK;
    TSR_TRY(tsr_data_file_fault_in(file, list, list_size, err));
    return tsr_data_file_hash(file, list, list_size, extent->digest, err);
}

tsr_status tsr_extent_resolve(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                              tsr_resolve_mode mode, tsr_extent_range *out, tsr_error *err) {
    uint64_t needed = tsr_extent_end(extent);
    if (needed > file->size) {
        TSR_TRY(tsr_data_file_check(file, err));
        tsr_wrong_size(file->path, file->size, needed, err);
        return TSR_ERR_CORRUPT;
    }
    out->offset = extent->offset + begin;
    out->data = file->map + out->offset;
    if (mode == TSR_ADDRESS_ONLY)
        return TSR_OK;
    out->block_size = (uint64_t)1 << extent->block_shift;
    out->first_block = begin >> extent->block_shift;
    out->block_count = begin < end ? ((end - 1) >> extent->block_shift) + 1 - out->first_block : 0;
    TSR_TRY(find_checksums(file, extent, &out->checksums, err));
    out->checksums += out->first_block * sizeof(uint64_t);
    return TSR_OK;
}

/* A range to verify, which threads may share. */
typedef struct {
    tsr_data_file *file;
    const tsr_extent *extent;
    uint64_t begin, end;
    tsr_extent_range range;
    const uint8_t *other;    /* Unless NULL, what the range must equal. */
    tsr_safe_window *window; /* Or NULL. */
    bool relies;             /* What was accepted on a receipt counts as verified. */
    tsr_receipt_use receipt;
    atomic_bool failed;
    atomic_bool put_off; /* Some piece was left to another reader. */
} range_check;

static tsr_status start_check(range_check *check, tsr_data_file *file, const tsr_extent *extent, uint64_t begin,
                              uint64_t end, tsr_error *err) {
    *check = (range_check){.file = file, .extent = extent, .begin = begin, .end = end};
    return tsr_extent_resolve(file, extent, begin, end, TSR_WITH_CHECKSUMS, &check->range, err);
}

static bool is_done(const range_check *check, uint64_t offset, uint64_t size) {
    return (check->relies ? tsr_data_file_is_verified : tsr_data_file_is_hashed)(check->file, offset, size);
}

static tsr_receipt_use consult_receipt(tsr_data_file *file, tsr_safe_window *window) {
    if (!window)
        return tsr_data_file_receipt(file);
    if (window->receipt_file != file) {
        window->receipt_file = file;
        window->receipt = tsr_data_file_receipt(file);
    }
    return window->receipt;
}

/* Consulting a receipt takes system calls, so it is done only for a block that could be on it. */
static void rely_on_receipt(range_check *check) {
    const tsr_extent *extent = check->extent;
    const uint64_t block_size = check->range.block_size;
    check->relies = check->file->vouched != NULL;
    for (uint64_t at = check->range.first_block * block_size; check->relies && at < check->end; at += block_size) {
        uint64_t size = tsr_min(block_size, extent->size - at);
        if (size >= TSR_RECEIPT_GRAIN && !is_done(check, extent->offset + at, size)) {
            check->receipt = consult_receipt(check->file, check->window);
            return;
        }
    }
}

static tsr_status make_safe(const range_check *check, uint64_t offset, uint64_t size, tsr_error *err) {
    tsr_safe_window *window = check->window;
    if (!window || size >= WINDOW_SIZE)
        return tsr_data_file_fault_in(check->file, offset, size, err);
    if (window->file == check->file && offset >= window->begin && offset + size <= window->end)
        return TSR_OK;
    uint64_t begin = offset - offset % WINDOW_SIZE;
    uint64_t end = tsr_min(tsr_align_up(offset + size, WINDOW_SIZE), check->file->size);
    if (tsr_data_file_fault_in(check->file, begin, end - begin, NULL) != TSR_OK)
        return tsr_data_file_fault_in(check->file, offset, size, err); /* The fault may be a neighbour's. */
    window->file = check->file;
    window->begin = begin;
    window->end = end;
    return TSR_OK;
}

/* Does bytes [begin, end) of the extent, which are among those of the check. A block is compared before it is hashed:
 * that fetches both sides at once, and leaves the block in the cache. */
static tsr_status verify_blocks(const range_check *check, uint64_t begin, uint64_t end, bool wait, tsr_error *err) {
    const tsr_extent *extent = check->extent;
    const tsr_extent_range *range = &check->range;
    uint64_t block_size = range->block_size, safe_until = 0;
    for (uint64_t block = begin >> extent->block_shift, at = block * block_size; at < end; block++, at += block_size) {
        uint64_t offset = extent->offset + at, size = tsr_min(block_size, extent->size - at);
        bool verified = is_done(check, offset, size);
        if ((!verified || check->other) && at >= safe_until) {
            safe_until = tsr_min(tsr_align_up(tsr_min(at + FAULT_STEP, end), block_size), extent->size);
            TSR_TRY(make_safe(check, offset, safe_until - at, err));
        }
        uint64_t from = tsr_max(at, begin) - check->begin, to = tsr_min(at + block_size, end) - check->begin;
        if (check->other && memcmp(range->data + from, check->other + from, to - from) != 0)
            return TSR_ERR_CONFLICT;
        if (verified)
            continue;
        uint64_t expected = tsr_load_word(range->checksums + (block - range->first_block) * sizeof(uint64_t));
        TSR_TRY(tsr_data_file_hash_once(check->file, check->receipt, wait, offset, size, expected, err));
    }
    return TSR_OK;
}

static void check_piece(void *context, size_t index) {
    range_check *check = context;
    uint64_t at = (check->begin / TASK_SIZE + index) * TASK_SIZE;
    uint64_t begin = tsr_max(at, check->begin), end = tsr_min(at + TASK_SIZE, check->end);
    tsr_status status = atomic_load(&check->failed) ? TSR_OK : verify_blocks(check, begin, end, false, NULL);
    if (status != TSR_OK)
        atomic_store(status == TSR_ERR_CONFLICT && check->relies ? &check->put_off : &check->failed, true);
}

static size_t count_pieces(const range_check *check) {
    return tsr_ceil_div(check->end, TASK_SIZE) - check->begin / TASK_SIZE;
}

static bool worth_threads(const range_check *check) {
    uint64_t block_size = check->range.block_size, unverified = 0;
    if (check->end - check->begin < MIN_PARALLEL)
        return false;
    for (uint64_t at = check->range.first_block * block_size; at < check->end && unverified < MIN_PARALLEL;
         at += block_size)
        unverified += is_done(check, check->extent->offset + at, block_size) ? 0 : block_size;
    return unverified >= MIN_PARALLEL;
}

tsr_status tsr_extent_verify_here(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                                  tsr_safe_window *window, tsr_error *err) {
    range_check check;
    TSR_TRY(start_check(&check, file, extent, begin, end, err));
    check.window = window;
    rely_on_receipt(&check);
    return verify_blocks(&check, begin, end, !window, err);
}

/* Going over it again finds the first fault, for the message, and waits for what was left to other readers. */
static tsr_status verify_range(range_check *check, tsr_error *err) {
    if (worth_threads(check)) {
        tsr_parallel_for(count_pieces(check), check_piece, check);
        if (!atomic_load(&check->failed) && !atomic_load(&check->put_off))
            return TSR_OK;
    }
    return verify_blocks(check, check->begin, check->end, true, err);
}

tsr_status tsr_extent_borrow(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                             tsr_error *err) {
    range_check check;
    TSR_TRY(start_check(&check, file, extent, begin, end, err));
    rely_on_receipt(&check);
    return verify_range(&check, err);
}

tsr_status tsr_extent_read(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                           const uint8_t **out, tsr_error *err) {
    range_check check;
    TSR_TRY(start_check(&check, file, extent, begin, end, err));
    TSR_TRY(verify_range(&check, err));
    if (out)
        *out = check.range.data;
    return TSR_OK;
}

bool tsr_extent_matches(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, tsr_bytes other,
                        tsr_workers *workers) {
    range_check check;
    if (start_check(&check, file, extent, begin, begin + other.size, NULL) != TSR_OK)
        return false;
    check.other = other.data;
    if (other.size <= TASK_SIZE)
        return verify_blocks(&check, check.begin, check.end, true, NULL) == TSR_OK;
    tsr_workers_run(workers, count_pieces(&check), check_piece, &check);
    return !atomic_load(&check.failed);
}
