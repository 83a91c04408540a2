#include "os/mapping.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

#define READ_STEP (128 * TSR_KIB) /* The default read-ahead, to which a request may be cut. */

size_t tsr_page_size(void) {
    return (size_t)getpagesize();
}

static tsr_status map_read_only(int fd, uint64_t size, int flags, const char *path, const uint8_t **out,
                                tsr_error *err) {
    void *map = mmap(NULL, size, PROT_READ, flags, fd, 0);
    if (map == MAP_FAILED)
        return tsr_fail_system(err, errno, "map", path);
    *out = map;
    return TSR_OK;
}

tsr_status tsr_map_shared(int fd, uint64_t size, const char *path, const uint8_t **out, tsr_error *err) {
    return map_read_only(fd, size, MAP_SHARED, path, out, err);
}

uint8_t *tsr_map_private(int fd, uint64_t offset, uint64_t size) {
    void *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, (off_t)offset);
    return map == MAP_FAILED ? NULL : map;
}

tsr_status tsr_map_template(int fd, uint64_t size, const char *path, const uint8_t **out, tsr_error *err) {
    return map_read_only(fd, size, MAP_PRIVATE | MAP_NORESERVE, path, out, err);
}

uint8_t *tsr_map_from_template(const uint8_t *pages, size_t size) {
    /* The page table entries move, and the template keeps its place and faults them in again. */
    void *map = mremap((void *)pages, size, size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    if (map == MAP_FAILED)
        return NULL;
    if (mprotect(map, size, PROT_READ | PROT_WRITE) == 0)
        return map;
    munmap(map, size);
    return NULL;
}

void *tsr_map_zeros(size_t size) {
    void *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return map == MAP_FAILED ? NULL : map;
}

void tsr_unmap_pages(const void *map, size_t size) {
    if (map)
        munmap((void *)map, size);
}

static int advise_pages(const void *data, size_t size, int advice) {
    size_t into_page = (uintptr_t)data % tsr_page_size();
    return madvise((char *)data - into_page, size + into_page, advice) == 0 ? 0 : errno;
}

void tsr_advise(const void *data, size_t size, tsr_advice advice) {
    static const int codes[] = {[TSR_ADVISE_HUGE_PAGES] = MADV_HUGEPAGE,
                                [TSR_ADVISE_SEQUENTIAL] = MADV_SEQUENTIAL,
                                [TSR_ADVISE_WILL_NEED] = MADV_WILLNEED,
                                [TSR_ADVISE_RELEASE] = MADV_DONTNEED,
                                [TSR_ADVISE_ZEROS_IN_CHILD] = MADV_WIPEONFORK};
    advise_pages(data, size, codes[advice]);
}

void tsr_start_reading(const void *data, size_t size) {
    size_t into_page = (uintptr_t)data % tsr_page_size(), total = into_page + size;
    for (size_t done = 0; done < total; done += READ_STEP)
        tsr_advise((const char *)data - into_page + done, tsr_min(READ_STEP, total - done), TSR_ADVISE_WILL_NEED);
}

/* Has the kernel read from the page, which it can do without a signal. rt_sigtimedwait copies its set in, or fails with
 * EFAULT, before it rejects the timeout. So the call does nothing else, takes no lock, and works in sandboxes. */
bool tsr_is_readable(const void *byte) {
    static const struct timespec invalid = {.tv_nsec = -1};
    const char *word = (const char *)byte - (uintptr_t)byte % sizeof(uint64_t);
    return syscall(SYS_rt_sigtimedwait, word, NULL, &invalid, sizeof(uint64_t)) == 0 || errno != EFAULT;
}

/* The process sends the bytes to itself. The kernel reads the sender's side directly, without looking up pages. */
bool tsr_are_readable(const void *const *bytes, size_t count) {
    struct iovec from[TSR_MOST_PROBES];
    char copies[TSR_MOST_PROBES];
    for (size_t i = 0; i < count; i++)
        from[i] = (struct iovec){(void *)bytes[i], 1};
    return count == 0 ||
           process_vm_writev(getpid(), from, count, &(struct iovec){copies, count}, 1, 0) == (ssize_t)count;
}

int tsr_fault_in(const void *data, size_t size) {
    bool one_page = (uintptr_t)data % tsr_page_size() + size <= tsr_page_size();
    int code = one_page ? EINVAL : EINTR;
    while (code == EINTR)
        code = advise_pages(data, size, MADV_POPULATE_READ);
    if (code == 0 || code == ENOMEM)
        return code;
    if (code == EFAULT || code == EIO || code == EHWPOISON)
        return EIO;
    /* gVisor and Linux before 5.14 refuse the advice. A file is cut from its end, so the last page tells. */
    return size == 0 || tsr_is_readable((const char *)data + size - 1) ? 0 : EIO;
}
