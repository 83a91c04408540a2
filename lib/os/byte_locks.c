#include "os/byte_locks.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

/* A forked child shares our open file descriptions, and would keep their locks alive after we die. */
static pthread_mutex_t registry_mutex = PTHREAD_MUTEX_INITIALIZER;
static tsr_byte_locks *registry;
static bool watching_forks;

static void hold_registry(void) {
    pthread_mutex_lock(&registry_mutex);
}

static void free_registry(void) {
    pthread_mutex_unlock(&registry_mutex);
}

static void disown_in_child(void) {
    for (tsr_byte_locks *locks = registry; locks; locks = locks->next) {
        close(locks->fd);
        locks->inherited = true;
    }
    registry = NULL;
    free_registry();
}

int tsr_byte_locks_open(tsr_byte_locks *locks, const char *path, bool directory) {
    int flags = directory ? O_RDONLY | O_DIRECTORY : O_RDWR | O_CREAT;
    hold_registry();
    int code = watching_forks ? 0 : pthread_atfork(hold_registry, free_registry, disown_in_child);
    watching_forks = code == 0;
    if (code == 0 && (locks->fd = open(path, flags | O_CLOEXEC, 0666)) < 0)
        code = errno;
    if (code == 0) {
        locks->next = registry;
        registry = locks;
        locks->open = true;
    }
    free_registry();
    return code;
}

static int set_lock(const tsr_byte_locks *locks, int command, short type, off_t start, off_t length) {
    struct flock request = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return fcntl(locks->fd, command, &request) == 0 ? 0 : errno;
}

int tsr_byte_lock(const tsr_byte_locks *locks, uint64_t byte, tsr_lock_mode mode, bool wait) {
    return set_lock(locks, wait ? F_OFD_SETLKW : F_OFD_SETLK, mode == TSR_LOCK_SHARED ? F_RDLCK : F_WRLCK, (off_t)byte,
                    1);
}

int tsr_bytes_lock_from(const tsr_byte_locks *locks, uint64_t first) {
    return set_lock(locks, F_OFD_SETLK, F_RDLCK, (off_t)first, 0);
}

void tsr_byte_unlock(const tsr_byte_locks *locks, uint64_t byte) {
    set_lock(locks, F_OFD_SETLK, F_UNLCK, (off_t)byte, 1);
}

int tsr_byte_probe(const tsr_byte_locks *locks, uint64_t byte) {
    struct flock request = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)byte, .l_len = 1};
    if (fcntl(locks->fd, F_OFD_GETLK, &request) != 0)
        return errno;
    return request.l_type == F_UNLCK ? 0 : EAGAIN;
}

void tsr_byte_locks_close(tsr_byte_locks *locks) {
    if (!locks->open || locks->inherited)
        return;
    set_lock(locks, F_OFD_SETLK, F_UNLCK, 0, 0); /* A child between vfork and exec still has the descriptor. */
    hold_registry();
    tsr_byte_locks **link = &registry;
    while (*link != locks)
        link = &(*link)->next;
    *link = locks->next;
    close(locks->fd);
    locks->open = false;
    free_registry();
}
