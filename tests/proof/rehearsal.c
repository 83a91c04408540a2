/* Running a scenario, and judging what it leaves. */
#include <sys/stat.h>

#include "scenario.h"

static tsr_status act(const scenario *chosen, model *state, tsr_error *err) {
    tsr_store_options options =
        TSR_SIZED(tsr_store_options, .create = !chosen->arrange, .allow_damaged = chosen->repairs);
    tsr_store *store;
    TSR_TRY(tsr_store_open(store_path(), &options, &store, err));
    tsr_status status = chosen->act(store, state, err);
    tsr_store_close(store);
    return status;
}

static image set_aside; /* What an undisturbed repair keeps under damaged/. */

const rehearsal *rehearse(const scenario *chosen) {
    static rehearsal play;
    set_trial("%s, undisturbed", chosen->name);
    image_free(&play.files);
    image_free(&set_aside);
    play = (rehearsal){.scenario = chosen, .before.tensor_limit = 6};
    if (chosen->arrange)
        chosen->arrange(&play.before);
    image_load(&play.files, scratch());
    play.after = play.before;
    MUST(act(chosen, &play.after, &last_error));
    if (chosen->confirm)
        chosen->confirm();
    path_name damaged = path_of(store_path(), "damaged");
    if (chosen->repairs)
        image_load(&set_aside, damaged.text);
    require_recovery(&play, NEW);
    return &play;
}

void reset(const rehearsal *play) {
    image_write(&play->files, scratch());
}

tsr_status perform(const rehearsal *play, tsr_error *err) {
    static model state;
    state = play->before;
    return act(play->scenario, &state, err);
}

static bool is_old(const rehearsal *play) {
    refusals refused = {0};
    tsr_status status =
        compare_store(store_path(), &play->before, play->scenario->repairs ? &refused : NULL, &last_error);
    return status == (play->scenario->arrange ? TSR_OK : TSR_ERR_NOT_FOUND);
}

static bool is_new(const rehearsal *play) {
    tsr_store *store = NULL;
    bool sound = compare_store(store_path(), &play->after, NULL, &last_error) == TSR_OK &&
                 tsr_store_open(store_path(), NULL, &store, &last_error) == TSR_OK &&
                 tsr_store_verify(store, NULL, NULL, &last_error) == TSR_OK;
    tsr_store_close(store);
    return sound;
}

/* However often a repair is interrupted, it must not delete a damaged file that it has not set aside. */
static void require_evidence(void) {
    path_name damaged = path_of(store_path(), "damaged");
    for (const image_entry *it = set_aside.entries; it < set_aside.entries + set_aside.entry_count; it++) {
        path_name kept = path_of(damaged.text, it->name);
        struct stat facts;
        if (stat(kept.text, &facts) != 0 || (size_t)facts.st_size != set_aside.nodes[it->node].size)
            give_up("%s was not set aside whole", it->name);
    }
}

outcome require_recovery(const rehearsal *play, outcome allowed) {
    outcome found = (allowed & NEW) && is_new(play) ? NEW : OLD;
    if (found == OLD) {
        tsr_error why_not_new = last_error;
        if (!(allowed & OLD))
            give_up("the store is not in its new state: %s", why_not_new.message);
        if (!is_old(play))
            give_up("the store is not in its old state (%s), nor in an allowed new one (%s)", last_error.message,
                    allowed & NEW ? why_not_new.message : "none is");
        MUST(perform(play, &last_error));
    }
    collect_garbage(store_path());
    require_store(store_path(), &play->after);
    require_no_dead_files(store_path());
    require_evidence();
    return found;
}

int run_for_scenarios(const char *promise, CMUnitTestFunction test, bool with_readers) {
    enum { MAX_SCENARIOS = 16 };
    char names[MAX_SCENARIOS][128];
    struct CMUnitTest tests[MAX_SCENARIOS];
    size_t count = 0;
    REQUIRE(scenario_count <= MAX_SCENARIOS);
    for (const scenario *it = scenarios; it < scenarios + scenario_count; it++) {
        if (it->only_reads && !with_readers)
            continue;
        (void)snprintf(names[count], sizeof names[count], "%s (%s)", promise, it->name);
        tests[count] = (struct CMUnitTest){names[count], test, proof_setup, proof_teardown, (void *)it};
        count++;
    }
    return _cmocka_run_group_tests(promise, tests, count, NULL, NULL);
}
