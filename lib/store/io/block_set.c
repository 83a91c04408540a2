/* A fault in a data file reads whole huge pages, and some more ahead. That is the fastest way through a long run of
 * blocks, and leaves pages that are cheap to map. But it overshoots at both ends, so the blocks there are asked for
 * first, exactly. The kernel's read-ahead stops when it meets them. */
#include "store/io/block_set.h"

#define EXACT_TAIL (32 * TSR_MIB)   /* A fault reaches twice a disk's read-ahead, which some set as high as 16 MiB. */
#define LOOK_AHEAD (2 * EXACT_TAIL) /* How much may have been asked for, and not yet verified. */
#define MIN_PARALLEL (4 * TSR_MIB)  /* To pay for new threads. */

static uint64_t start_of(const tsr_extent *extent, uint64_t block) {
    return tsr_min(block << extent->block_shift, extent->size);
}

static bool is_verified(const tsr_block_set *set, uint64_t block) {
    uint64_t start = start_of(set->extent, block);
    return tsr_data_file_is_verified(set->file, set->extent->offset + start, start_of(set->extent, block + 1) - start);
}

bool tsr_block_set_is_needless(const tsr_block_set *set) {
    for (uint64_t block = tsr_extent_blocks(set->extent); block-- > 0;)
        if (!is_verified(set, block))
            return false;
    return true;
}

tsr_status tsr_block_set_add(void *context, uint64_t begin, uint64_t end) {
    tsr_block_set *set = context;
    if (begin == end)
        return TSR_OK;
    uint32_t shift = set->extent->block_shift;
    for (uint64_t block = begin * set->item_size >> shift; block << shift < end * set->item_size; block++) {
        if (is_verified(set, block))
            continue;
        if (!set->wanted && !(set->wanted = calloc(tsr_extent_blocks(set->extent) / 64 + 1, sizeof *set->wanted))) {
            set->out_of_memory = true;
            return TSR_ERR_MEMORY;
        }
        set->count += !(set->wanted[block / 64] >> block % 64 & 1);
        set->wanted[block / 64] |= (uint64_t)1 << block % 64;
    }
    return TSR_OK;
}

typedef struct {
    uint64_t begin, end; /* In the extent. */
    bool exact;
} wanted_block;

typedef struct {
    const tsr_block_set *set;
    wanted_block *blocks; /* In rising order. */
    size_t look_ahead;    /* In blocks. */
    atomic_bool failed;
} block_check;

static void list_blocks(const tsr_block_set *set, wanted_block *out) {
    for (uint64_t word = 0; word <= tsr_extent_blocks(set->extent) / 64; word++)
        for (uint64_t bits = set->wanted[word]; bits; bits &= bits - 1) {
            uint64_t block = word * 64 + (uint64_t)__builtin_ctzll(bits);
            *out++ = (wanted_block){.begin = start_of(set->extent, block), .end = start_of(set->extent, block + 1)};
        }
}

static void mark_ends_of_runs(wanted_block *blocks, size_t count, uint64_t extent_offset) {
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && blocks[last + 1].begin == blocks[last].end)
            last++;
        uint64_t first_huge_page = tsr_align_up(extent_offset + blocks[first].begin, TSR_HUGE_PAGE) - extent_offset;
        for (size_t i = first; i <= last; i++)
            blocks[i].exact = blocks[i].begin < first_huge_page || blocks[i].end + EXACT_TAIL > blocks[last].end;
    }
}

static void ask_for(const block_check *check, size_t index) {
    const tsr_block_set *set = check->set;
    if (index >= set->count || !check->blocks[index].exact)
        return;
    const wanted_block *block = &check->blocks[index];
    tsr_start_reading(set->file->map + set->extent->offset + block->begin, block->end - block->begin);
}

static tsr_status verify_block(const block_check *check, size_t index, tsr_error *err) {
    const wanted_block *block = &check->blocks[index];
    return tsr_extent_verify_here(check->set->file, check->set->extent, block->begin, block->end, NULL, err);
}

static void check_block(void *context, size_t index) {
    block_check *check = context;
    if (atomic_load(&check->failed))
        return;
    ask_for(check, index + check->look_ahead);
    if (verify_block(check, index, NULL) != TSR_OK)
        atomic_store(&check->failed, true);
}

static tsr_status check_blocks(block_check *check, tsr_error *err) {
    const tsr_block_set *set = check->set;
    const tsr_extent *extent = set->extent;
    uint64_t list = tsr_extent_list_offset(extent), list_end = tsr_extent_end(extent);
    if (list < list_end && !tsr_data_file_is_verified(set->file, list, list_end - list))
        tsr_start_reading(set->file->map + list, list_end - list);
    for (size_t i = 0; i < tsr_min(check->look_ahead, set->count); i++)
        ask_for(check, i);
    if (set->count << extent->block_shift >= MIN_PARALLEL) {
        tsr_parallel_for(set->count, check_block, check);
        if (!atomic_load(&check->failed))
            return TSR_OK;
    }
    for (size_t i = 0; i < set->count; i++) /* After a failure, this finds the first fault, for the message. */
        TSR_TRY(verify_block(check, i, err));
    return TSR_OK;
}

static tsr_status verify_wanted(const tsr_block_set *set, tsr_error *err) {
    if (set->out_of_memory)
        return tsr_out_of_memory(err);
    if (set->count == 0) /* The file may have been cut since they were verified. */
        return tsr_extent_read(set->file, set->extent, 0, 0, NULL, err);
    block_check check = {.set = set, .look_ahead = tsr_max(LOOK_AHEAD >> set->extent->block_shift, 1)};
    if (!(check.blocks = calloc(set->count, sizeof *check.blocks)))
        return tsr_out_of_memory(err);
    list_blocks(set, check.blocks);
    mark_ends_of_runs(check.blocks, set->count, set->extent->offset);
    tsr_status status = check_blocks(&check, err);
    free(check.blocks);
    return status;
}

tsr_status tsr_block_set_verify(tsr_block_set *set, tsr_error *err) {
    tsr_status status = verify_wanted(set, err);
    free(set->wanted);
    set->wanted = NULL;
    return status;
}
