#include "store/io/data_file.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"
#include "os/random.h"
#include "store/format/names.h"

#define VERIFIED_GRAIN (4 * TSR_KIB)
#define SMALL_CHUNK (2 * TSR_MIB)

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
    file->version = tsr_file_version_of(&facts);
    if (file->size == 0)
        return TSR_OK;
    file->verified = calloc(file->size / VERIFIED_GRAIN / 64 + 1, sizeof *file->verified);
    file->verified_small = calloc(file->size / SMALL_CHUNK + 1, sizeof *file->verified_small);
    if (!file->verified || !file->verified_small)
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_map_template(fd, file->size, file->path, &file->map, err));
    if (file->size >= TSR_HUGE_PAGE)
        tsr_advise(file->map, file->size, TSR_ADVISE_HUGE_PAGES);
    return TSR_OK;
}

static tsr_status new_file(const char *path, uint64_t id, uint64_t size, tsr_data_file **out, tsr_error *err) {
    size_t path_size = strlen(path) + 1;
    tsr_data_file *file = *out = calloc(1, sizeof *file + path_size);
    if (!file)
        return tsr_out_of_memory(err);
    atomic_init(&file->references, 1);
    file->id = id;
    file->expected_size = size;
    memcpy(file->path, path, path_size);
    return TSR_OK;
}

tsr_status tsr_data_file_open(const char *directory, uint64_t id, uint64_t size, tsr_data_file **out, tsr_error *err) {
    tsr_path path;
    TSR_TRY(new_file(tsr_locate(&path, directory, id, TSR_DATA_FILE), id, size, out, err));
    tsr_data_file *file = *out;
    int fd;
    tsr_error failure;
    tsr_status status = tsr_open_existing(file->path, &fd, &file->size, &failure);
    file->missing = status == TSR_ERR_CORRUPT;
    if (status == TSR_OK) {
        status = map_file(file, fd, &failure);
        close(fd);
    }
    if (status == TSR_OK || file->missing)
        return TSR_OK;
    tsr_data_file_release(file);
    *out = NULL;
    return tsr_pass(err, &failure);
}

tsr_status tsr_data_file_of(const char *directory, uint64_t id, uint64_t size, int fd, tsr_data_file **out,
                            tsr_error *err) {
    tsr_path path;
    return tsr_data_file_map(tsr_locate(&path, directory, id, TSR_DATA_FILE), id, size, fd, out, err);
}

tsr_status tsr_data_file_map(const char *path, uint64_t id, uint64_t size, int fd, tsr_data_file **out,
                             tsr_error *err) {
    TSR_TRY(new_file(path, id, size, out, err));
    (*out)->size = size;
    tsr_status status = map_file(*out, fd, err);
    if (status != TSR_OK) {
        tsr_data_file_release(*out);
        *out = NULL;
    }
    return status;
}

tsr_status tsr_data_file_restore(const tsr_data_file *file, const char *directory, tsr_error *err) {
    TSR_TRY(tsr_data_file_check(file, err));
    uint64_t id;
    int fd;
    tsr_path partial, path;
    TSR_TRY(tsr_random_id(&id, err));
    TSR_TRY(tsr_create_new(tsr_locate(&partial, directory, id, TSR_DATA_FILE), &fd, err));
    tsr_status status = tsr_write_at(fd, file->map, file->size, 0, partial.text, err);
    if (status == TSR_OK)
        status = tsr_sync_file(fd, partial.text, err);
    close(fd);
    if (status == TSR_OK && rename(partial.text, tsr_locate(&path, directory, file->id, TSR_DATA_FILE)) != 0)
        status = tsr_fail_system(err, errno, "create", path.text);
    if (status != TSR_OK)
        unlink(partial.text);
    return status;
}

tsr_data_file *tsr_data_file_retain(tsr_data_file *file) {
    atomic_fetch_add(&file->references, 1);
    return file;
}

void tsr_data_file_release(tsr_data_file *file) {
    if (!file || atomic_fetch_sub(&file->references, 1) != 1)
        return;
    tsr_unmap_pages(file->map, file->size);
    for (size_t i = 0; file->verified_small && i <= file->size / SMALL_CHUNK; i++)
        free(atomic_load_explicit(&file->verified_small[i], memory_order_relaxed));
    free(file->verified_small);
    free(file->verified);
    free(file->vouched);
    tsr_receipt_close(atomic_load(&file->receipt));
    free(file);
}

tsr_status tsr_data_file_check(const tsr_data_file *file, tsr_error *err) {
    if (file->missing)
        return tsr_missing(file->path, err);
    return file->size == file->expected_size ? TSR_OK
                                             : tsr_wrong_size(file->path, file->size, file->expected_size, err);
}

tsr_status tsr_data_file_fault_in(tsr_data_file *file, uint64_t offset, uint64_t size, tsr_error *err) {
    int code = tsr_fault_in(file->map + offset, size);
    if (code == 0 || code == ENOMEM)
        return code ? tsr_fail_system(err, code, "read", file->path) : TSR_OK;
    atomic_store(&file->damaged, true);
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "bytes %" PRIu64 " to %" PRIu64 " of %s cannot be read", offset,
                    offset + size, file->path);
}

bool tsr_data_file_is_hashed(const tsr_data_file *file, uint64_t offset, uint64_t size) {
    if (size >= VERIFIED_GRAIN)
        return has_bit(file->verified, offset / VERIFIED_GRAIN);
    const atomic_uint_least64_t *bits = atomic_load(&file->verified_small[offset / SMALL_CHUNK]);
    return bits && offset % TSR_ALIGNMENT == 0 && has_bit(bits, offset % SMALL_CHUNK / TSR_ALIGNMENT);
}

bool tsr_data_file_is_verified(const tsr_data_file *file, uint64_t offset, uint64_t size) {
    return tsr_data_file_is_hashed(file, offset, size) ||
           (file->vouched && size >= TSR_RECEIPT_GRAIN && has_bit(file->vouched, offset / TSR_RECEIPT_GRAIN));
}

/* A block that is not remembered, for lack of memory or of a bit of its own, is simply checked again. */
static void remember_small(tsr_data_file *file, uint64_t offset) {
    if (offset % TSR_ALIGNMENT != 0)
        return;
    _Atomic(atomic_uint_least64_t *) *chunk = &file->verified_small[offset / SMALL_CHUNK];
    atomic_uint_least64_t *bits = atomic_load(chunk),
                          *made = bits ? NULL : calloc(SMALL_CHUNK / TSR_ALIGNMENT / 64, sizeof *made);
    if (made && atomic_compare_exchange_strong(chunk, &bits, made))
        bits = made;
    else
        free(made);
    if (bits)
        set_bit(bits, offset % SMALL_CHUNK / TSR_ALIGNMENT);
}

tsr_status tsr_data_file_hash(tsr_data_file *file, uint64_t offset, uint64_t size, uint64_t expected, tsr_error *err) {
    uint64_t found = tsr_hash(file->map + offset, size);
    if (found != expected) {
        atomic_store(&file->damaged, true);
        return TSR_FAIL(err, TSR_ERR_CORRUPT,
                        "bytes %" PRIu64 " to %" PRIu64 " of %s have checksum %016" PRIx64 ", expected %016" PRIx64,
                        offset, offset + size, file->path, found, expected);
    }
    if (size >= VERIFIED_GRAIN)
        set_bit(file->verified, offset / VERIFIED_GRAIN);
    else
        remember_small(file, offset);
    return TSR_OK;
}

tsr_status tsr_data_file_allow_receipt(tsr_data_file *file, tsr_error *err) {
    if (file->vouched || file->size != file->version.size)
        return TSR_OK;
    file->vouched = calloc(file->size / TSR_RECEIPT_GRAIN / 64 + 1, sizeof *file->vouched);
    return file->vouched ? TSR_OK : tsr_out_of_memory(err);
}

static tsr_receipt *receipt_of(tsr_data_file *file) {
    tsr_receipt *known = atomic_load(&file->receipt);
    if (known || !file->vouched || atomic_load(&file->lacks_receipt))
        return known;
    tsr_receipt *opened = tsr_receipt_open(file->path, &file->version);
    if (!opened)
        atomic_store(&file->lacks_receipt, true);
    if (atomic_compare_exchange_strong(&file->receipt, &known, opened))
        return opened;
    tsr_receipt_close(opened);
    return known;
}

tsr_receipt_use tsr_data_file_receipt(tsr_data_file *file) {
    return tsr_receipt_consult(receipt_of(file), file->path);
}

tsr_status tsr_data_file_hash_once(tsr_data_file *file, tsr_receipt_use receipt, bool wait, uint64_t offset,
                                   uint64_t size, uint64_t expected, tsr_error *err) {
    if (!receipt.receipt || size < TSR_RECEIPT_GRAIN)
        return tsr_data_file_hash(file, offset, size, expected, err);
    tsr_receipt_entry entry = tsr_receipt_find(receipt, offset, size, expected);
    tsr_block_state state = tsr_receipt_claim(entry, wait);
    if (state == TSR_BLOCK_BUSY)
        return TSR_ERR_CONFLICT;
    if (state == TSR_BLOCK_PASSED) {
        set_bit(file->vouched, offset / TSR_RECEIPT_GRAIN);
        return TSR_OK;
    }
    tsr_status status = tsr_data_file_hash(file, offset, size, expected, err);
    tsr_receipt_record(entry, status == TSR_OK);
    return status;
}
