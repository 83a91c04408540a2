#include "children.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "seeded.h"
#include "trial.h"

enum { SHARED_SIZE = 4096 };

static void *shared;

pid_t spawn(void) {
    uint64_t child_seed = random_word();
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        seed_random(child_seed);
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

bool map_shared_memory(void) {
    shared = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return shared != MAP_FAILED;
}

bool unmap_shared_memory(void) {
    return munmap(shared, SHARED_SIZE) == 0;
}
