/* Fails call number 0, 1, 2 and so on of each operation: it succeeds or says why not, leaks nothing, loses nothing. */
#include "disk.h"
#include "scenario.h"

enum { CALLS_FOR_SPACE = CALLS_THAT_CHANGE & ~CALL_UNLINK };

typedef struct {
    const char *name;
    unsigned calls;
    int code;     /* 0 for a short write. */
    bool lasting; /* Every later call of these kinds fails too. */
} fault;

static struct {
    fault fault;
    unsigned calls_left;
    const char *struck; /* The function that failed first. */
} plan;

static int inject(call *it) {
    if (!(it->kind & plan.fault.calls) || (plan.struck ? !plan.fault.lasting : plan.calls_left-- > 0))
        return 0;
    if (!plan.struck)
        plan.struck = it->function;
    if (plan.fault.code == 0)
        it->size = (it->size + 1) / 2;
    return plan.fault.code;
}

static void require_clear_error(tsr_status status, const tsr_error *err, int code) {
    bool right_status = status == (code == ENOMEM ? TSR_ERR_MEMORY : TSR_ERR_IO) || status == TSR_ERR_OUTCOME_UNKNOWN;
    /* liblmdb does not finish a short write, but takes it for one of these. */
    bool right_cause = code ? err->system_error == code : err->system_error == EIO || err->system_error == ENOSPC;
    if (!right_status || err->status != status ||
        (code != ENOMEM &&
         !(right_cause && strstr(err->message, strerror(err->system_error)) && strstr(err->message, scratch()))))
        give_up("an unclear error: %s (errno %d): %s", tsr_status_name(status), err->system_error, err->message);
}

static void require_no_leak(holdings before, holdings after) {
    if (before.allocations != after.allocations || before.mappings != after.mappings ||
        before.descriptors != after.descriptors)
        give_up("leaked %ld allocations, %ld mappings and %ld descriptors", after.allocations - before.allocations,
                after.mappings - before.mappings, after.descriptors - before.descriptors);
}

static tsr_status perform_with(const rehearsal *play, fault chosen, unsigned number, watcher watch, tsr_error *err) {
    plan.fault = chosen;
    plan.calls_left = number;
    plan.struck = NULL;
    watch_calls(watch);
    tsr_status status = perform(play, err);
    watch_calls((watcher){0});
    return status;
}

/* An operation that got over a fault must not have done so by leaving out a sync. */
static void require_durable_success(const rehearsal *play, fault chosen, unsigned number) {
    reset(play);
    disk_start(scratch());
    tsr_status status = perform_with(play, chosen, number, (watcher){inject, disk_record}, NULL);
    disk_keep_only_safe();
    require_recovery(play, status == TSR_OK ? NEW : OLD_OR_NEW);
}

/* Returns false if the operation makes too few calls to meet the fault. */
static bool try_fault(const rehearsal *play, fault chosen, unsigned number, bool *needs_reset) {
    if (*needs_reset)
        reset(play);
    tsr_error err = {0};
    holdings before = count_holdings();
    tsr_status status = perform_with(play, chosen, number, (watcher){.before = inject}, &err);
    bool struck = plan.struck != NULL;
    set_trial("%s: %s at call %u, to %s", play->scenario->name, chosen.name, number,
              plan.struck ? plan.struck : "none");
    require_no_leak(before, count_holdings());
    if (status != TSR_OK)
        require_clear_error(status, &err, chosen.code);

    /* Most failures leave every byte as it was, and that state has been rehearsed. */
    *needs_reset = !(status != TSR_OK || play->scenario->only_reads) || !image_matches(&play->files, scratch());
    REQUIRE(!(*needs_reset && play->scenario->only_reads));
    /* A store may be made, or a repair be partly done, before the call that fails. */
    bool in_steps = !play->scenario->arrange || play->scenario->repairs;
    if (*needs_reset)
        require_recovery(play, status == TSR_OK                                ? NEW
                               : status == TSR_ERR_OUTCOME_UNKNOWN || in_steps ? OLD_OR_NEW
                                                                               : OLD);
    if (*needs_reset && status == TSR_OK && chosen.code == EIO)
        require_durable_success(play, chosen, number);
    return struck;
}

static void sweep(const scenario *chosen, const fault *faults, size_t count, const char *label) {
    const rehearsal *play = rehearse(chosen);
    unsigned total = 0;
    bool needs_reset = true;
    for (const fault *it = faults; it < faults + count; it++)
        for (unsigned number = 0; try_fault(play, *it, number, &needs_reset); number++)
            total++;
    assert_true(total > 0);
    print_message("%s: %u\n", label, total);
}

static void failed_allocation_loses_and_leaks_nothing(void **state) {
    const fault faults[] = {
        {"one failed allocation", CALL_ALLOCATE, ENOMEM, false},
        {"no more memory", CALL_ALLOCATE, ENOMEM, true},
    };
    tsr_set_threads(1); /* A sanitizer cannot start a thread without memory. */
    sweep(*state, faults, TSR_COUNT_OF(faults), "failed allocations");
}

static void failed_io_loses_and_leaks_nothing(void **state) {
    const fault faults[] = {
        {"one EIO", CALLS_FOR_IO, EIO, false},
        {"a full disk", CALLS_FOR_SPACE, ENOSPC, true},
        {"one EMFILE", CALL_OPEN | CALL_CREATE, EMFILE, false},
        {"one short write", CALL_WRITE, 0, false},
        /* For the long mode. */
        {"a dead disk", CALLS_FOR_IO, EIO, true},
        {"one ENOSPC", CALLS_FOR_SPACE, ENOSPC, false},
        {"no more descriptors", CALL_OPEN | CALL_CREATE, EMFILE, true},
        {"only short writes", CALL_WRITE, 0, true},
    };
    sweep(*state, faults, scaled(4, TSR_COUNT_OF(faults)), "failed I/O calls");
}

int main(void) {
    return RUN_FOR_SCENARIOS(failed_allocation_loses_and_leaks_nothing, true) +
           RUN_FOR_SCENARIOS(failed_io_loses_and_leaks_nothing, true);
}
