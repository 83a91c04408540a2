#include "store/io/lock.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

enum { PUBLISH_BYTE = 0, WRITER_BYTE = 1 };

/* A forked child shares our open file descriptions, and would keep their locks alive after we die. */
static pthread_mutex_t registry_mutex = PTHREAD_MUTEX_INITIALIZER;
static tsr_lock *registry;
static bool watching_forks;

static void hold_registry(void) {
    pthread_mutex_lock(&registry_mutex);
}

static void free_registry(void) {
    pthread_mutex_unlock(&registry_mutex);
}

static void disown_in_child(void) {
    for (tsr_lock *lock = registry; lock; lock = lock->next) {
        close(lock->fd);
        lock->inherited = true;
    }
    registry = NULL;
    free_registry();
}

static int open_registered(tsr_lock *lock, const char *path) {
    hold_registry();
    int code = watching_forks ? 0 : pthread_atfork(hold_registry, free_registry, disown_in_child);
    watching_forks = code == 0;
    if (code == 0 && (lock->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) < 0)
        code = errno;
    if (code == 0) {
        lock->next = registry;
        registry = lock;
    }
    free_registry();
    return code;
}

static int set_lock(const tsr_lock *lock, int command, short type, off_t start, off_t length) {
    struct flock request = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return fcntl(lock->fd, command, &request) == 0 ? 0 : errno;
}

static tsr_status wait_for(const tsr_lock *lock, short type, off_t byte, const tsr_progress *progress, tsr_error *err) {
    int code;
    while ((code = set_lock(lock, F_OFD_SETLKW, type, byte, 1)) == EINTR)
        TSR_TRY(tsr_report(progress, 0, 0, err));
    return code ? tsr_fail_system(err, code, "lock", lock->directory) : TSR_OK;
}

tsr_status tsr_lock_join(tsr_lock *lock, const char *directory, const tsr_progress *progress, tsr_error *err) {
    *lock = (tsr_lock){0};
    tsr_path path;
    int code = open_registered(lock, tsr_join(&path, directory, TSR_LOCK_FILE));
    if (code != 0)
        return tsr_fail_system(err, code, "write to", directory);
    lock->directory = directory;
    tsr_status status = wait_for(lock, F_RDLCK, WRITER_BYTE, progress, err);
    if (status != TSR_OK)
        tsr_lock_release(lock);
    return status;
}

tsr_status tsr_lock_publish(tsr_lock *lock, const tsr_progress *progress, tsr_error *err) {
    return wait_for(lock, F_WRLCK, PUBLISH_BYTE, progress, err);
}

bool tsr_lock_try_alone(tsr_lock *lock) {
    return set_lock(lock, F_OFD_SETLK, F_WRLCK, WRITER_BYTE, 1) == 0;
}

void tsr_lock_release(tsr_lock *lock) {
    if (!lock->directory || lock->inherited)
        return;
    set_lock(lock, F_OFD_SETLK, F_UNLCK, 0, 0); /* A child between vfork and exec still has the descriptor. */
    hold_registry();
    tsr_lock **link = &registry;
    while (*link != lock)
        link = &(*link)->next;
    *link = lock->next;
    close(lock->fd);
    free_registry();
    lock->directory = NULL;
}
