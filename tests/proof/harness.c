#include "harness.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WATCHDOG_SECONDS = 600, SHARED_SIZE = 4096 };

_Thread_local tsr_error last_error;
_Thread_local bool inside_watcher;

static path_name scratch_directory, store_directory;
static char trial[512];
static uint64_t seed;
static atomic_uint_least64_t random_state;
static pid_t test_thread;
static void *shared;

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

int proof_setup(void **state) {
    (void)state;
    const char *chosen = getenv("TSRDB_SEED");
    random_state = seed = chosen ? strtoull(chosen, NULL, 10) : 1;
    test_thread = gettid();
    trial[0] = '\0';
    umask(022);
    alarm(WATCHDOG_SECONDS);
    tsr_set_threads(2);
    scratch_directory = path_of(scratch_parent(), "tsrdb-proof-XXXXXX");
    if (!mkdtemp(scratch_directory.text) || chmod(scratch(), 0755) != 0)
        return -1;
    store_directory = path_of(scratch(), "models/store");
    shared = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return shared == MAP_FAILED ? -1 : 0;
}

int proof_teardown(void **state) {
    (void)state;
    remove_tree(scratch());
    return munmap(shared, SHARED_SIZE);
}

unsigned scaled(unsigned quick, unsigned thorough) {
    const char *mode = getenv("TSRDB_PROOF");
    return mode && strcmp(mode, "long") == 0 ? thorough : quick;
}

/* SplitMix64. */
uint64_t random_word(void) {
    uint64_t word = atomic_fetch_add_explicit(&random_state, 0x9E3779B97F4A7C15, memory_order_relaxed);
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

uint32_t random_below(uint64_t limit) {
    REQUIRE(limit > 0);
    return (uint32_t)(random_word() % limit);
}

/* Stands in for libc's, so that a seed also fixes the names and the order of a store's files. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
ssize_t getrandom(void *buffer, size_t length, unsigned flags) {
    (void)flags;
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)buffer)[i] = (uint8_t)random_word();
    return (ssize_t)length;
}

void set_trial(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(trial, sizeof trial, format, arguments);
    va_end(arguments);
}

void give_up(const char *format, ...) {
    char message[2 * sizeof(tsr_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "TSRDB_SEED=%" PRIu64 " %s\n  %s\n", seed, trial, message);
    if (gettid() == test_thread && !inside_watcher)
        fail();
    _exit(1);
}

pid_t spawn(void) {
    uint64_t child_seed = random_word();
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        random_state = child_seed;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    return child;
}

void require_success(pid_t child) {
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    if (status != 0)
        give_up("a child process ended with wait status %#x", (unsigned)status);
}

void *shared_memory(size_t size) {
    REQUIRE(size <= SHARED_SIZE);
    return shared;
}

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
