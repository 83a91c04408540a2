#include "store/io/data_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"
#include "store/format/names.h"

#define VERIFIED_GRAIN (4 * TSR_KIB) /* Hashing a smaller block again is faster than a cache miss on its bit. */
#define PRESENT_GRAIN (64 * TSR_KIB)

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

tsr_status tsr_data_file_fault_in(tsr_data_file *file, uint64_t offset, uint64_t size, tsr_error *err) {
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

bool tsr_data_file_is_verified(const tsr_data_file *file, uint64_t offset, uint64_t size) {
    return size >= VERIFIED_GRAIN && has_bit(file->verified, offset / VERIFIED_GRAIN);
}

tsr_status tsr_data_file_hash(tsr_data_file *file, uint64_t offset, uint64_t size, uint64_t expected, tsr_error *err) {
    uint64_t found = tsr_hash(file->map + offset, size);
    if (found != expected)
        return TSR_FAIL(err, TSR_ERR_CORRUPT,
                        "bytes %" PRIu64 " to %" PRIu64 " of %s have checksum %016" PRIx64 ", expected %016" PRIx64,
                        offset, offset + size, file->path, found, expected);
    if (size >= VERIFIED_GRAIN)
        set_bit(file->verified, offset / VERIFIED_GRAIN);
    return TSR_OK;
}
