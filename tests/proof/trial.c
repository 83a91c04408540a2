#include "trial.h"

#include <unistd.h>

_Thread_local tsr_error last_error;
_Thread_local bool inside_watcher;

static char trial[512];
static uint64_t seed;
static pid_t test_thread;

uint64_t begin_trials(void) {
    const char *chosen = getenv("TSRDB_SEED");
    seed = chosen ? strtoull(chosen, NULL, 10) : 1;
    test_thread = gettid();
    trial[0] = '\0';
    return seed;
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
