/* A writer that is killed, or loses power, leaves the store wholly old or wholly new, and its debris goes later. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "disk.h"
#include "scenario.h"

static unsigned steps_left;

/* A write has two steps: before it, and half way through. */
static int die_in_time(call *it) {
    if (!(it->kind & CALLS_THAT_CHANGE))
        return 0;
    if (steps_left-- == 0)
        (void)raise(SIGKILL);
    if (it->kind == CALL_WRITE && steps_left-- == 0) {
        REQUIRE(pwrite(it->fd, it->data, it->size / 2, it->offset) >= 0);
        (void)raise(SIGKILL);
    }
    return 0;
}

/* Returns false if the writer finished first. */
static bool kill_at(const rehearsal *play, unsigned step) {
    pid_t writer = spawn();
    if (writer == 0) {
        steps_left = step;
        watch_calls((watcher){.before = die_in_time});
        MUST(perform(play, &last_error));
        _exit(0);
    }
    int status = 0;
    REQUIRE(waitpid(writer, &status, 0) == writer);
    REQUIRE(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status != 0;
}

static void killed_writer_leaves_old_or_new(void **state) {
    const rehearsal *play = rehearse(*state);
    unsigned kills = 0;
    for (;; kills++) {
        set_trial("%s: killed at step %u", play->scenario->name, kills);
        reset(play);
        if (!kill_at(play, kills))
            break;
        require_recovery(play, OLD_OR_NEW);
    }
    require_recovery(play, NEW);
    assert_true(kills > 0);
    print_message("kills: %u\n", kills);
}

static void check_acknowledged(void *play, bool at_end) {
    require_recovery(play, at_end ? NEW : OLD_OR_NEW);
}

static void check_unacknowledged(void *play, bool at_end) {
    (void)at_end;
    require_recovery(play, OLD_OR_NEW);
}

static void power_loss_keeps_what_was_acknowledged(void **state) {
    const rehearsal *play = rehearse(*state);
    reset(play);
    disk_start(scratch());
    watch_calls((watcher){.after = disk_record});
    tsr_status status = perform(play, &last_error);
    watch_calls((watcher){0});
    MUST(status);
    unsigned exhaustive = play->scenario->large ? scaled(2, 6) : scaled(4, 9);
    print_message("power losses: %u\n",
                  disk_lose_power(play->scenario->name, exhaustive, check_acknowledged, (void *)play));
}

static bool stopped;

/* To the disk, a writer that can change nothing more is a dead one. Its locks go when it gives up. */
static int stop_at_sync(call *it) {
    stopped = stopped || (it->kind == CALL_SYNC && steps_left-- == 0);
    return stopped && (it->kind & CALLS_THAT_CHANGE) ? EIO : 0;
}

/* The next writer sees what the dead one did not sync, and must not delete files on the strength of it. */
static void power_loss_after_a_death_and_gc_loses_nothing(void **state) {
    (void)state;
    const rehearsal *play = rehearse(&scenarios[1]);
    unsigned outcomes = 0;
    for (unsigned syncs = 0;; syncs++) {
        char label[64];
        (void)snprintf(label, sizeof label, "%s, dead at sync %u, then gc", play->scenario->name, syncs);
        set_trial("%s", label);
        reset(play);
        disk_start(scratch());
        steps_left = syncs;
        stopped = false;
        watch_calls((watcher){stop_at_sync, disk_record});
        perform(play, NULL);
        watch_calls((watcher){.after = disk_record});
        collect_garbage(store_path());
        watch_calls((watcher){0});
        outcomes += disk_lose_power(label, scaled(2, 6), check_unacknowledged, (void *)play);
        if (!stopped)
            break;
    }
    print_message("power losses: %u\n", outcomes);
}

int main(void) {
    const struct CMUnitTest tests[] = {PROOF(power_loss_after_a_death_and_gc_loses_nothing)};
    return RUN_FOR_SCENARIOS(killed_writer_leaves_old_or_new, false) +
           RUN_FOR_SCENARIOS(power_loss_keeps_what_was_acknowledged, false) + cmocka_run_group_tests(tests, NULL, NULL);
}
