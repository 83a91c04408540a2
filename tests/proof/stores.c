#include "stores.h"

#include <fcntl.h>
#include <unistd.h>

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
    int fd = open(path, O_RDONLY);
    struct flock probe = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    if (fd < 0)
        return false;
    REQUIRE(fcntl(fd, F_OFD_GETLK, &probe) == 0);
    close(fd);
    return probe.l_type != F_UNLCK;
}
