#include "stores.h"

#include <fcntl.h>
#include <unistd.h>

#include "scratch.h"
#include "trial.h"

tsr_store *open_store(const char *path) {
    tsr_store *store;
    MUST(tsr_store_open(path, &TSR_SIZED(tsr_store_options, .create = true), &store, &last_error));
    return store;
}

void collect_garbage(const char *path) {
    tsr_store *store = open_store(path);
    MUST(tsr_store_gc(store, NULL, NULL, &last_error));
    tsr_store_close(store);
}

bool is_locked(const char *path, off_t byte, short type) {
    path_name lock = path_of(path, "lock");
    int fd = open(lock.text, O_RDONLY);
    struct flock probe = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    REQUIRE(fd >= 0 && fcntl(fd, F_OFD_GETLK, &probe) == 0);
    close(fd);
    return probe.l_type != F_UNLCK;
}
