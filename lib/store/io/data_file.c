#include "store/io/data_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"
#include "store/format/names.h"

#define VERIFIED_GRAIN (4 * TSR_KIB) /* Smaller blocks hash faster than a record of them could be fetched. */
#define PRESENT_GRAIN (64 * TSR_KIB)
#define PRESENT_STEP TSR_HUGE_PAGE
#define TASK_SIZE (256 * TSR_KIB)
#define MIN_PARALLEL (4 * TSR_MIB) /* To pay for new threads. */

static bool has_bit(const atomic_uint_least64_t *bits, uint64_t index) {
    return atomic_load_explicit(&bits[index / 64], memory_order_relaxed) >> index % 64 & 1;
}

static void set_bit(atomic_uint_least64_t *bits, uint64_t index) {
    atomic_fetch_or_explicit(&bits[index / 64], (uint64_t)1 << index % 64, memory_order_relaxed);
}

static tsr_status map_file(tsr_data_file *file, int fd, tsr_error *err) {
    struct stat facts;
    if (fstat(fd, &facts) != 0)
        return tsr_fail_system(err, errno, "examine", file->path);
    file->device = facts.st_dev;
    file->inode = facts.st_ino;
    if (file->size == 0)
        return TSR_OK;
    size_t verified_words = file->size / VERIFIED_GRAIN / 64 + 1, present_words = file->size / PRESENT_GRAIN / 64 + 1;
    if (!(file->verified = calloc(verified_words + present_words, sizeof *file->verified)))
        return tsr_out_of_memory(err);
    file->present = file->verified + verified_words;
    TSR_TRY(tsr_map_shared(fd, file->size, file->path, &file->map, err));
    if (file->size >= TSR_HUGE_PAGE)
        tsr_advise(file->map, file->size, TSR_ADVISE_HUGE_PAGES);
    return TSR_OK;
}

tsr_status tsr_data_file_open(const char *directory, uint64_t id, uint64_t size, tsr_data_file **out, tsr_error *err) {
    *out = NULL;
    tsr_path path;
    size_t path_size = strlen(tsr_locate(&path, directory, id, TSR_DATA_FILE)) + 1;
    tsr_data_file *file = calloc(1, sizeof *file + path_size);
    if (!file)
        return tsr_out_of_memory(err);
    atomic_init(&file->references, 1);
    file->id = id;
    file->expected_size = size;
    memcpy(file->path, path.text, path_size);

    int fd;
    tsr_error failure;
    tsr_status status = tsr_open_existing(file->path, &fd, &file->size, &failure);
    file->missing = status == TSR_ERR_CORRUPT;
    if (status == TSR_OK) {
        status = map_file(file, fd, &failure);
        close(fd);
    }
    if (status != TSR_OK && !file->missing) {
        tsr_data_file_release(file);
        return tsr_pass(err, &failure);
    }
    *out = file;
    return TSR_OK;
}

tsr_data_file *tsr_data_file_retain(tsr_data_file *file) {
    atomic_fetch_add(&file->references, 1);
    return file;
}

void tsr_data_file_release(tsr_data_file *file) {
    if (!file || atomic_fetch_sub(&file->references, 1) != 1)
        return;
    tsr_unmap_pages(file->map, file->size);
    free(file->verified);
    free(file);
}

tsr_status tsr_data_file_check(const tsr_data_file *file, tsr_error *err) {
    if (file->missing)
        return tsr_missing(file->path, err);
    return file->size == file->expected_size ? TSR_OK
                                             : tsr_wrong_size(file->path, file->size, file->expected_size, err);
}

tsr_status tsr_extent_locate(const tsr_data_file *file, const tsr_extent *extent, const uint8_t **out, tsr_error *err) {
    uint64_t end = tsr_extent_end(extent);
    if (end > file->size) {
        TSR_TRY(tsr_data_file_check(file, err));
        return tsr_wrong_size(file->path, file->size, end, err);
    }
    *out = file->map + extent->offset;
    return TSR_OK;
}

/* Turns what would be a SIGBUS into an error. */
static tsr_status make_present(tsr_data_file *file, uint64_t offset, uint64_t size, tsr_error *err) {
    uint64_t first = offset / PRESENT_GRAIN, last = (offset + size - 1) / PRESENT_GRAIN;
    bool small = size < PRESENT_GRAIN;
    if (small && has_bit(file->present, first) && has_bit(file->present, last))
        return TSR_OK;
    uint64_t begin = first * PRESENT_GRAIN, end = tsr_min((last + 1) * PRESENT_GRAIN, file->size);
    int code = tsr_fault_in(file->map + begin, end - begin);
    if (code == ENOMEM)
        return tsr_fail_system(err, code, "read", file->path);
    if (code != 0)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "bytes %" PRIu64 " to %" PRIu64 " of %s cannot be read", begin, end,
                        file->path);
    if (small) {
        set_bit(file->present, first);
        set_bit(file->present, last);
    }
    return TSR_OK;
}

static bool is_verified(const tsr_data_file *file, uint64_t offset, uint64_t size) {
    return size >= VERIFIED_GRAIN && has_bit(file->verified, offset / VERIFIED_GRAIN);
}

/* The block must be present. */
static tsr_status hash_block(tsr_data_file *file, uint64_t offset, uint64_t size, uint64_t expected, tsr_error *err) {
    uint64_t found = tsr_hash(file->map + offset, size);
    if (found != expected)
        return TSR_FAIL(err, TSR_ERR_CORRUPT,
                        "bytes %" PRIu64 " to %" PRIu64 " of %s have checksum %016" PRIx64 ", expected %016" PRIx64,
                        offset, offset + size, file->path, found, expected);
    if (size >= VERIFIED_GRAIN)
        set_bit(file->verified, offset / VERIFIED_GRAIN);
    return TSR_OK;
}

/* Checks what every block of an extent relies on. */
static tsr_status prepare(tsr_data_file *file, const tsr_extent *extent, tsr_error *err) {
    const uint8_t *data;
    TSR_TRY(tsr_extent_locate(file, extent, &data, err));
    if (extent->hash != TSR_HASH_XXH3_64)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s uses hash %" PRIu32 ", which needs a later tsrdb", file->path,
                        extent->hash);
    uint64_t blocks = tsr_extent_blocks(extent);
    uint64_t list = tsr_extent_list_offset(extent), list_size = blocks * sizeof(uint64_t);
    if (blocks == 1 || is_verified(file, list, list_size))
        return TSR_OK;
    TSR_TRY(make_present(file, list, list_size, err));
    return hash_block(file, list, list_size, extent->digest, err);
}

/* With `other`, which stands for byte `begin`, each block is first compared. That fetches both sides at once, and
 * leaves the block in the cache for hashing. */
static tsr_status verify_blocks(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                                const uint8_t *other, tsr_error *err) {
    uint64_t block_size = (uint64_t)1 << extent->block_shift;
    uint64_t list = tsr_extent_list_offset(extent), present_until = 0;
    for (uint64_t block = begin >> extent->block_shift, at = block * block_size; at < end; block++, at += block_size) {
        uint64_t expected =
            extent->size > block_size ? tsr_load_word(file->map + list + block * sizeof(uint64_t)) : extent->digest;
        uint64_t offset = extent->offset + at, size = tsr_min(block_size, extent->size - at);
        bool verified = is_verified(file, offset, size);
        if (!verified && at >= present_until) {
            present_until = tsr_min(tsr_align_up(tsr_min(at + PRESENT_STEP, end), block_size), extent->size);
            TSR_TRY(make_present(file, offset, present_until - at, err));
        }
        uint64_t from = tsr_max(at, begin), to = tsr_min(at + block_size, end);
        if (other && memcmp(file->map + extent->offset + from, other + (from - begin), to - from) != 0)
            return TSR_ERR_CONFLICT;
        if (!verified)
            TSR_TRY(hash_block(file, offset, size, expected, err));
    }
    return TSR_OK;
}

typedef struct {
    tsr_data_file *file;
    const tsr_extent *extent;
    uint64_t begin, end;
    const uint8_t *other;
    atomic_bool failed;
} shared_check;

static void check_piece(void *context, size_t index) {
    shared_check *check = context;
    uint64_t at = (check->begin / TASK_SIZE + index) * TASK_SIZE;
    uint64_t begin = tsr_max(at, check->begin), end = tsr_min(at + TASK_SIZE, check->end);
    const uint8_t *other = check->other ? check->other + (begin - check->begin) : NULL;
    if (!atomic_load(&check->failed) && verify_blocks(check->file, check->extent, begin, end, other, NULL) != TSR_OK)
        atomic_store(&check->failed, true);
}

static size_t count_pieces(const shared_check *check) {
    return tsr_ceil_div(check->end, TASK_SIZE) - check->begin / TASK_SIZE;
}

static bool worth_threads(const tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end) {
    uint64_t block_size = (uint64_t)1 << extent->block_shift, unverified = 0;
    if (end - begin < MIN_PARALLEL)
        return false;
    for (uint64_t at = begin - begin % block_size; at < end && unverified < MIN_PARALLEL; at += block_size)
        unverified += is_verified(file, extent->offset + at, block_size) ? 0 : block_size;
    return unverified >= MIN_PARALLEL;
}

tsr_status tsr_extent_verify_here(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                                  tsr_error *err) {
    TSR_TRY(prepare(file, extent, err));
    return verify_blocks(file, extent, begin, end, NULL, err);
}

tsr_status tsr_extent_verify(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, uint64_t end,
                             tsr_error *err) {
    TSR_TRY(prepare(file, extent, err));
    if (worth_threads(file, extent, begin, end)) {
        shared_check check = {.file = file, .extent = extent, .begin = begin, .end = end};
        tsr_parallel_for(count_pieces(&check), check_piece, &check);
        if (!atomic_load(&check.failed))
            return TSR_OK;
    }
    return verify_blocks(file, extent, begin, end, NULL, err); /* After the threads, this finds the first fault. */
}

tsr_status tsr_extent_read(tsr_data_file *file, const tsr_extent *extent, const uint8_t **out, tsr_error *err) {
    TSR_TRY(tsr_extent_verify(file, extent, 0, extent->size, err));
    *out = file->map + extent->offset;
    return TSR_OK;
}

bool tsr_extent_matches(tsr_data_file *file, const tsr_extent *extent, uint64_t begin, tsr_bytes other,
                        tsr_workers *workers) {
    if (prepare(file, extent, NULL) != TSR_OK)
        return false;
    shared_check check = {
        .file = file, .extent = extent, .begin = begin, .end = begin + other.size, .other = other.data};
    if (other.size <= TASK_SIZE)
        return verify_blocks(file, extent, check.begin, check.end, check.other, NULL) == TSR_OK;
    tsr_workers_run(workers, count_pieces(&check), check_piece, &check);
    return !atomic_load(&check.failed);
}
