#include "harness.h"

#include <sys/stat.h>
#include <unistd.h>

enum { WATCHDOG_SECONDS = 600 };

int proof_setup(void **state) {
    (void)state;
    seed_random(begin_trials());
    umask(022);
    alarm(WATCHDOG_SECONDS);
    tsr_set_threads(2);
    return make_scratch() && map_shared_memory() ? 0 : -1;
}

int proof_teardown(void **state) {
    (void)state;
    remove_tree(scratch());
    return unmap_shared_memory() ? 0 : -1;
}

unsigned scaled(unsigned quick, unsigned thorough) {
    const char *mode = getenv("TSRDB_PROOF");
    return mode && strcmp(mode, "long") == 0 ? thorough : quick;
}
