/* Built without sanitizers, whose runtimes allocate before they are ready to check anything. */
#undef _FORTIFY_SOURCE
#include "intercept.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "trial.h"

/* These are libc's and the sanitizers' names, with parameters that libc spells in its reserved way. */
// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

#define EXPORT __attribute__((visibility("default")))

static watcher current;
static atomic_bool watching;
static atomic_long allocations, mappings;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

void watch_calls(watcher chosen) {
    current = chosen;
    watching = chosen.before || chosen.after;
}

static bool is_watched(void) {
    return watching && !inside_watcher;
}

static int tell_watcher(call *it, bool done) {
    if (!is_watched())
        return 0;
    int code = 0, saved = errno;
    inside_watcher = true;
    pthread_mutex_lock(&turn);
    if (done && current.after)
        current.after(it);
    else if (!done && current.before)
        code = current.before(it);
    pthread_mutex_unlock(&turn);
    inside_watcher = false;
    errno = code ? code : saved;
    return code;
}

static bool allowed(call *it) {
    return tell_watcher(it, false) == 0;
}

#define CALL(call_kind, ...) (&(call){.kind = (call_kind), .function = __func__, __VA_ARGS__})

/* ---- Memory. dlsym may allocate, so these find the real allocator by name: a sanitizer's, or else glibc's. */

#define ALLOCATOR(type, name, parameters)                       \
    type __interceptor_##name parameters __attribute__((weak)); \
    type __libc_##name parameters /* NOLINT(bugprone-macro-parentheses): a declaration. */
ALLOCATOR(void *, malloc, (size_t));
ALLOCATOR(void *, calloc, (size_t, size_t));
ALLOCATOR(void *, realloc, (void *, size_t));
ALLOCATOR(void *, memalign, (size_t, size_t));
ALLOCATOR(void, free, (void *));
#define REAL_ALLOCATOR(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

static void *counted(void *memory) {
    allocations += memory != NULL;
    return memory;
}

EXPORT void *malloc(size_t size) {
    return allowed(CALL(CALL_ALLOCATE, .size = size)) ? counted(REAL_ALLOCATOR(malloc)(size)) : NULL;
}

EXPORT void *calloc(size_t count, size_t size) {
    return allowed(CALL(CALL_ALLOCATE, .size = size)) ? counted(REAL_ALLOCATOR(calloc)(count, size)) : NULL;
}

EXPORT void *realloc(void *memory, size_t size) {
    if (!memory)
        return malloc(size);
    return allowed(CALL(CALL_ALLOCATE, .size = size)) ? REAL_ALLOCATOR(realloc)(memory, size) : NULL;
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    return allowed(CALL(CALL_ALLOCATE, .size = size)) ? counted(REAL_ALLOCATOR(memalign)(alignment, size)) : NULL;
}

EXPORT char *strdup(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = malloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

EXPORT void free(void *memory) {
    allocations -= memory != NULL;
    REAL_ALLOCATOR(free)(memory);
}

/* ---- Everything else */

typedef void (*any_function)(void);

static any_function look_up(_Atomic(any_function) *cache, const char *name) {
    if (!*cache) {
        void *address = dlsym(RTLD_NEXT, name);
        any_function function;
        memcpy(&function, &address, sizeof function);
        *cache = function;
    }
    return *cache;
}

/* Declares `real`, as libc's version of the function. */
#define FIND_REAL(name)                 \
    static _Atomic(any_function) cache; \
    __typeof__(name) *real = (__typeof__(name) *)look_up(&cache, #name)

/* Defines a function that returns `failure`, with errno set, if the watcher says so. */
#define INTERCEPT(type, name, parameters, arguments, failure, kind, ...) \
    EXPORT type name parameters {                                        \
        FIND_REAL(name);                                                 \
        call *it = CALL(kind, __VA_ARGS__);                              \
        if (!allowed(it))                                                \
            return failure;                                              \
        type result = real arguments;                                    \
        if (((kind)&CALLS_THAT_CHANGE) && result != (failure))           \
            tell_watcher(it, true);                                      \
        return result;                                                   \
    }

/* clang-format would take the parameters for products. */
/* clang-format off */
INTERCEPT(DIR *, opendir, (const char *path), (path), NULL, CALL_OPEN, .path = path)
INTERCEPT(struct dirent *, readdir, (DIR *stream), (stream), NULL, CALL_QUERY, .data = stream)
INTERCEPT(int, access, (const char *path, int mode), (path, mode), -1, CALL_QUERY, .path = path)
INTERCEPT(int, stat, (const char *path, struct stat *out), (path, out), -1, CALL_QUERY, .path = path)
INTERCEPT(int, fstat, (int fd, struct stat *out), (fd, out), -1, CALL_QUERY, .fd = fd)
INTERCEPT(int, statfs, (const char *path, struct statfs *out), (path, out), -1, CALL_QUERY, .path = path)
INTERCEPT(int, fstatfs, (int fd, struct statfs *out), (fd, out), -1, CALL_QUERY, .fd = fd)
INTERCEPT(char *, realpath, (const char *path, char *out), (path, out), NULL, CALL_QUERY, .path = path)
INTERCEPT(off_t, lseek, (int fd, off_t offset, int whence), (fd, offset, whence), -1, CALL_QUERY, .fd = fd)
INTERCEPT(ssize_t, pread, (int fd, void *out, size_t size, off_t at), (fd, out, size, at), -1, CALL_QUERY, .fd = fd)
INTERCEPT(int, madvise, (void *at, size_t size, int advice), (at, size, advice), -1, CALL_ALLOCATE, .size = size)
INTERCEPT(int, mkdir, (const char *path, mode_t mode), (path, mode), -1, CALL_MKDIR, .path = path)
INTERCEPT(int, link, (const char *from, const char *to), (from, to), -1, CALL_LINK, .from = from, .path = to)
INTERCEPT(int, rename, (const char *from, const char *to), (from, to), -1, CALL_RENAME, .from = from, .path = to)
INTERCEPT(int, unlink, (const char *path), (path), -1, CALL_UNLINK, .path = path)
INTERCEPT(int, ftruncate, (int fd, off_t size), (fd, size), -1, CALL_TRUNCATE, .fd = fd, .offset = size)
/* clang-format on */

EXPORT void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    FIND_REAL(mmap);
    void *map = allowed(CALL(CALL_ALLOCATE, .size = size)) ? real(at, size, protection, flags, fd, offset) : MAP_FAILED;
    mappings += map != MAP_FAILED;
    return map;
}

EXPORT void *mremap(void *at, size_t size, size_t new_size, int flags, ...) {
    FIND_REAL(mremap);
    void *map = allowed(CALL(CALL_ALLOCATE, .size = size)) ? real(at, size, new_size, flags, NULL) : MAP_FAILED;
    mappings += map != MAP_FAILED && (flags & MREMAP_DONTUNMAP);
    return map;
}

EXPORT int munmap(void *at, size_t size) {
    FIND_REAL(munmap);
    mappings--;
    return real(at, size);
}

EXPORT int open(const char *path, int flags, ...) {
    FIND_REAL(open);
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    bool creates = is_watched() && (flags & O_CREAT) && faccessat(AT_FDCWD, path, F_OK, 0) != 0;
    call *it = CALL(creates ? CALL_CREATE : CALL_OPEN, .path = path);
    int fd = allowed(it) ? real(path, flags, mode) : -1;
    if (fd >= 0 && creates)
        tell_watcher(it, true);
    return fd;
}

EXPORT int fcntl(int fd, int command, ...) {
    FIND_REAL(fcntl);
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    return allowed(CALL(CALL_QUERY, .fd = fd)) ? real(fd, command, argument) : -1;
}

EXPORT int fsync(int fd) {
    call *it = CALL(CALL_SYNC, .fd = fd);
    return allowed(it) ? tell_watcher(it, true) : -1;
}

EXPORT int fdatasync(int fd) {
    return fsync(fd);
}

EXPORT ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    FIND_REAL(pwrite);
    call *it = CALL(CALL_WRITE, .fd = fd, .data = data, .size = size, .offset = offset);
    ssize_t written = allowed(it) ? real(fd, data, it->size, offset) : -1;
    it->size = (size_t)written;
    if (written > 0)
        tell_watcher(it, true);
    return written;
}

/* liblmdb writes runs of pages this way. Each becomes a write of its own. */
EXPORT ssize_t writev(int fd, const struct iovec *pieces, int count) {
    FIND_REAL(writev);
    if (!is_watched())
        return real(fd, pieces, count);
    ssize_t total = 0;
    off_t start = lseek(fd, 0, SEEK_CUR);
    for (const struct iovec *piece = pieces; start >= 0 && piece < pieces + count; piece++) {
        ssize_t written = pwrite(fd, piece->iov_base, piece->iov_len, start + total);
        if (written < 0)
            return -1;
        total += written;
        if ((size_t)written < piece->iov_len)
            break;
    }
    return start < 0 || lseek(fd, total, SEEK_CUR) < 0 ? -1 : total;
}

/* Sends a page at most, as a write that can be watched. */
EXPORT ssize_t sendfile(int to, int from, off_t *offset, size_t size) {
    FIND_REAL(sendfile);
    if (!is_watched() || offset)
        return real(to, from, offset, size);
    char page[4096];
    ssize_t got = read(from, page, size < sizeof page ? size : sizeof page);
    ssize_t sent = got <= 0 ? got : writev(to, &(struct iovec){page, (size_t)got}, 1);
    return sent > 0 && lseek(from, sent - got, SEEK_CUR) < 0 ? -1 : sent;
}

/* A library that was built for large files uses these names. */
EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));
EXPORT ssize_t pread64(int fd, void *out, size_t size, off_t offset) __attribute__((alias("pread")));
EXPORT ssize_t pwrite64(int fd, const void *data, size_t size, off_t offset) __attribute__((alias("pwrite")));
EXPORT void *mmap64(void *at, size_t size, int protection, int flags, int fd, off_t offset)
    __attribute__((alias("mmap")));

// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

holdings count_holdings(void) {
    holdings held = {.allocations = allocations, .mappings = mappings};
    for (int fd = 0; fd < 64; fd++)
        held.descriptors += fcntl(fd, F_GETFD, NULL) >= 0;
    return held;
}
