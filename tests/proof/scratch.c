#include "scratch.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "trial.h"

static path_name scratch_directory, store_directory;

path_name path_of(const char *directory, const char *name) {
    path_name path;
    REQUIRE((size_t)snprintf(path.text, sizeof path.text, "%s/%s", directory, name) < sizeof path.text);
    return path;
}

const char *scratch(void) {
    return scratch_directory.text;
}

const char *store_path(void) {
    return store_directory.text;
}

/* Memory, where there is enough: these tests sync a hundred thousand times. */
static const char *scratch_parent(void) {
    struct statvfs facts;
    if (access("/dev/shm", W_OK) == 0 && statvfs("/dev/shm", &facts) == 0 &&
        facts.f_bavail * facts.f_frsize >= 512 * TSR_MIB)
        return "/dev/shm";
    const char *chosen = getenv("TMPDIR");
    return chosen ? chosen : "/tmp";
}

bool make_scratch(void) {
    scratch_directory = path_of(scratch_parent(), "tsrdb-proof-XXXXXX");
    if (!mkdtemp(scratch_directory.text) || chmod(scratch(), 0755) != 0)
        return false;
    store_directory = path_of(scratch(), "models/store");
    return true;
}

void write_file(const char *path, const void *data, size_t size) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    REQUIRE(fd >= 0 && (size == 0 || write(fd, data, size) == (ssize_t)size));
    close(fd);
}

static int remove_one(const char *path, const struct stat *facts, int type, struct FTW *place) {
    (void)facts, (void)type, (void)place;
    return remove(path);
}

void remove_tree(const char *path) {
    REQUIRE(nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT);
}
