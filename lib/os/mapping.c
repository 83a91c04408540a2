#include "os/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

size_t tsr_page_size(void) {
    return (size_t)getpagesize();
}

tsr_status tsr_map_shared(int fd, uint64_t size, const char *path, const uint8_t **out, tsr_error *err) {
    void *map = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (map == MAP_FAILED)
        return tsr_fail_system(err, errno, "map", path);
    *out = map;
    return TSR_OK;
}

uint8_t *tsr_map_private(int fd, uint64_t offset, uint64_t size) {
    void *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, (off_t)offset);
    return map == MAP_FAILED ? NULL : map;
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
                                [TSR_ADVISE_RELEASE] = MADV_DONTNEED};
    advise_pages(data, size, codes[advice]);
}

int tsr_fault_in(const void *data, size_t size) {
    int code;
    while ((code = advise_pages(data, size, MADV_POPULATE_READ)) == EINTR)
        continue;
    if (code == EFAULT || code == EIO || code == EHWPOISON)
        return EIO;
    return code == ENOMEM ? code : 0; /* Kernels before 5.14 refuse the advice. */
}
