/* Something else happens just before each request of a push or a pull in turn: a failure, a prune, another push. */
#include <pthread.h>

#include "remote/transport/transport.h"
/* After it, since this declares a global `err`. */
#include "fleet.h"

static const model small = {20000, 2};

/* ---- Stepping in ---- */

typedef tsr_status (*intrusion)(fixture *f);

static struct {
    fixture *f;
    intrusion intrude;
    const tsr_transport *victim; /* The first to make a request. */
    atomic_int countdown;
    tsr_status outcome;
    bool lose_replies; /* To replacements of the catalog, which take effect. */
} plan;

static pthread_mutex_t plan_mutex = PTHREAD_MUTEX_INITIALIZER;

static tsr_status before_request(const tsr_transport *transport, tsr_error *error) {
    pthread_mutex_lock(&plan_mutex);
    plan.victim = plan.victim ? plan.victim : transport;
    bool now = plan.intrude && plan.victim == transport && plan.countdown-- == 0;
    pthread_mutex_unlock(&plan_mutex);
    if (now)
        plan.outcome = plan.intrude(plan.f);
    return now && plan.outcome == TSR_ERR_UNREACHABLE ? tsr_fail(error, TSR_ERR_UNREACHABLE, "no answer") : TSR_OK;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
#define WRAP(name, arguments, ...)                                                      \
    tsr_status __real_##name(tsr_transport *transport, __VA_ARGS__, tsr_error *error);  \
    tsr_status __wrap_##name(tsr_transport *transport, __VA_ARGS__, tsr_error *error);  \
    tsr_status __wrap_##name(tsr_transport *transport, __VA_ARGS__, tsr_error *error) { \
        TSR_TRY(before_request(transport, error));                                      \
        TSR_TRY(__real_##name arguments);                                               \
        bool lost = plan.lose_replies && strcmp(#name, "tsr_transport_replace") == 0;   \
        return lost ? tsr_fail(error, TSR_ERR_UNREACHABLE, "no answer") : TSR_OK;       \
    }
WRAP(tsr_transport_get, (transport, key, limit, out, tag, error), const char *key, size_t limit, tsr_encoder *out,
     tsr_object_tag *tag)
WRAP(tsr_transport_get_range, (transport, key, range, sink, error), const char *key, tsr_object_range *range,
     tsr_object_sink sink)
WRAP(tsr_transport_put, (transport, key, bytes, error), const char *key, tsr_bytes bytes)
WRAP(tsr_transport_replace, (transport, key, bytes, tag, error), const char *key, tsr_bytes bytes,
     const tsr_object_tag *tag)
WRAP(tsr_transport_list, (transport, folder, visit, context, error), const char *folder, tsr_object_visitor visit,
     void *context)
WRAP(tsr_transport_remove, (transport, key, error), const char *key)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void arm(fixture *f, intrusion intrude, int request) {
    plan.f = f;
    plan.victim = NULL;
    plan.countdown = request;
    plan.outcome = TSR_OK;
    plan.intrude = intrude;
}

/* Whether the intrusion took place. */
static bool disarm(void) {
    plan.intrude = NULL;
    assert_true(plan.outcome == TSR_OK || plan.outcome == TSR_ERR_UNREACHABLE);
    return plan.countdown < 0;
}

/* Runs a trial in a new fixture for request 0, 1, 2 and so on, until one ends before its intrusion. */
static void at_each_request(bool (*trial)(fixture *f, int request), int least) {
    int request = 0;
    for (bool intruded = true; intruded; request++) {
        void *f;
        assert_int_equal(set_up(&f), 0);
        intruded = trial(f, request);
        assert_int_equal(tear_down(&f), 0);
    }
    assert_in_range(request, least, 100);
}

/* ---- Intrusions. They run on the victim's threads, so they assert nothing. ---- */

static tsr_status fall_silent(fixture *f) {
    (void)f;
    return TSR_ERR_UNREACHABLE;
}

static tsr_status drop_all(fixture *f, bool thorough) {
    tsr_remote *remote = open_remote(f);
    tsr_status status =
        tsr_remote_prune(remote, "old*", 0, &TSR_SIZED(tsr_gc_options, .thorough = thorough), NULL, NULL);
    tsr_remote_close(remote);
    return status;
}

static tsr_status drop_the_base(fixture *f) {
    return drop_all(f, false);
}

static tsr_status drop_the_base_and_end_the_lease(fixture *f) {
    return drop_all(f, true);
}

static tsr_status collect_on_the_server(fixture *f) {
    return tsr_store_gc(f->other, &TSR_SIZED(tsr_gc_options, .thorough = true), NULL, NULL);
}

static tsr_status push_rival(fixture *f) {
    return try_push(f, "rival", (tsr_push_options){0}, NULL);
}

static tsr_status replace_and_collect(fixture *f) {
    TSR_TRY(try_push(f, "rival", (tsr_push_options){.to = "main", .resend = true}, NULL));
    return drop_all(f, false);
}

/* ---- Trials ---- */

static void prepare_delta(fixture *f) {
    save_step(f->store, "old", small, 0);
    push(f, "old");
    save_step(f->store, "rival", small, 2);
    save_step(f->store, NULL, small, 1);
}

static void assert_remote_has(fixture *f, const char *collection, unsigned step) {
    char host[32];
    (void)snprintf(host, sizeof host, "host-%s", collection);
    pull(f, host, collection);
    assert_step(scratch(f, host), collection, small, step);
}

static bool push_while(fixture *f, intrusion intrude, int request) {
    prepare_delta(f);
    arm(f, intrude, request);
    push(f, NULL);
    bool intruded = disarm();
    assert_remote_has(f, "main", 1);
    return intruded;
}

static bool push_while_pruned(fixture *f, int request) {
    return push_while(f, drop_the_base, request);
}

static bool push_while_abandoned(fixture *f, int request) {
    return push_while(f, drop_the_base_and_end_the_lease, request);
}

static bool push_while_raced(fixture *f, int request) {
    bool intruded = push_while(f, push_rival, request);
    if (intruded)
        assert_remote_has(f, "rival", 2);
    return intruded;
}

static bool prune_while_pushed(fixture *f, int request) {
    prepare_delta(f);
    arm(f, push_rival, request);
    OK(drop_the_base(f));
    bool intruded = disarm();
    if (intruded)
        assert_remote_has(f, "rival", 2);
    return intruded;
}

static bool pull_while_overtaken(fixture *f, int request) {
    prepare_delta(f);
    push(f, NULL);
    arm(f, replace_and_collect, request);
    tsr_remote *remote = open_remote(f);
    char path[400];
    (void)snprintf(path, sizeof path, "%s", scratch(f, "server"));
    OK(tsr_pull(path, remote, NULL, NULL, NULL, NULL));
    tsr_remote_close(remote);
    bool intruded = disarm();
    assert_step(path, NULL, small, intruded ? 2 : 1);
    return intruded;
}

static bool pull_while_collected(fixture *f, int request) {
    prepare_delta(f);
    push(f, NULL);
    pull(f, "server", "old");
    OK(tsr_store_open(scratch(f, "server"), NULL, &f->other, &err));
    arm(f, collect_on_the_server, request);
    pull(f, "server", NULL);
    assert_step(scratch(f, "server"), NULL, small, 1);
    return disarm();
}

static void a_thorough_gc_of_the_store_spares_a_running_pull(void **state) {
    (void)state;
    at_each_request(pull_while_collected, 4);
}

static void a_prune_spares_a_push_in_progress(void **state) {
    (void)state;
    at_each_request(push_while_pruned, 8);
    at_each_request(prune_while_pushed, 8);
}

static void a_push_whose_lease_was_ended_starts_over(void **state) {
    (void)state;
    at_each_request(push_while_abandoned, 8);
}

static void racing_pushes_both_take_effect(void **state) {
    (void)state;
    at_each_request(push_while_raced, 8);
}

static void an_overtaken_pull_starts_over(void **state) {
    (void)state;
    at_each_request(pull_while_overtaken, 4);
}

static void a_commit_whose_reply_is_lost_counts_once(void **state) {
    fixture *f = *state;
    save_step(f->store, NULL, small, 1);
    tsr_transfer_result result;
    plan.lose_replies = true;
    tsr_status status = try_push(f, NULL, (tsr_push_options){0}, &result);
    plan.lose_replies = false;
    OK(status);
    assert_int_equal(result.generation, 1);
    assert_remote_has(f, "main", 1);
}

static tsr_status append(void *file, const void *data, size_t size, tsr_error *error) {
    (void)error;
    return fwrite(data, 1, size, file) == size ? TSR_OK : TSR_ERR_IO;
}

static void publish_pack(fixture *f, uint64_t seed) {
    put_noise(f->store, NULL, "t", seed, 100 * KIB);
    FILE *file = fopen(scratch(f, "model.tsrpack"), "wb");
    tsr_snapshot *snap = snapshot(f->store, NULL);
    OK(tsr_snapshot_pack(snap, NULL, (tsr_sink){append, file}, &err));
    tsr_snapshot_close(snap);
    assert_int_equal(fclose(file), 0);
}

static void a_download_that_was_left_does_not_pass_for_a_later_pack(void **state) {
    fixture *f = *state;
    char url[400], path[400];
    (void)snprintf(url, sizeof url, "file://%s", scratch(f, "model.tsrpack"));
    (void)snprintf(path, sizeof path, "%s", scratch(f, "server"));
    tsr_remote *remote;
    OK(tsr_remote_open(url, NULL, &remote, &err));
    publish_pack(f, 1);
    arm(f, fall_silent, 1);
    FAILS(tsr_pull(path, remote, NULL, NULL, NULL, &err), TSR_ERR_UNREACHABLE, NULL);
    disarm();
    /* As if it had been killed after the whole download. */
    assert_int_equal(rename(url + strlen("file://"), files_beneath(f, "server/tsrdb-incoming").largest), 0);

    publish_pack(f, 2);
    OK(tsr_pull(path, remote, NULL, NULL, NULL, &err));
    tsr_remote_close(remote);

    OK(tsr_store_open(path, NULL, &f->other, &err));
    assert_stored(f->other, NULL, "t", 2, 100 * KIB);
}

/* Two objects, one at a time. A try that fails at any request and the next one send each about once between them. */
static bool transfer_twice(fixture *f, int request, bool pushing) {
    put_noise(f->store, NULL, "t", 1, 13 * MIB);
    if (!pushing)
        push(f, NULL);
    tsr_transfer_result first, second;
    arm(f, fall_silent, request);
    tsr_status status = pushing ? try_push(f, NULL, (tsr_push_options){0}, &first)
                                : try_pull(f, "server", NULL, (tsr_pull_options){0}, &first);
    bool intruded = disarm();
    assert_int_equal(status, intruded ? TSR_ERR_UNREACHABLE : TSR_OK);
    if (intruded) {
        tsr_store *store = NULL;
        assert_int_equal(tsr_store_open(scratch(f, "server"), NULL, &store, NULL), TSR_ERR_NOT_FOUND);
        if (pushing)
            FAILS(try_pull(f, "server", NULL, (tsr_pull_options){0}, NULL), TSR_ERR_NOT_FOUND, NULL);
    }
    second.transferred_bytes = pushing ? push(f, NULL) : pull(f, "server", NULL);
    assert_in_range(first.transferred_bytes + second.transferred_bytes, 13 * MIB, 13 * MIB + 8 * KIB);
    pull(f, "server", NULL);
    OK(tsr_store_open(scratch(f, "server"), NULL, &f->other, &err));
    assert_stored(f->other, NULL, "t", 1, 13 * MIB);
    return intruded;
}

static bool push_twice(fixture *f, int request) {
    return transfer_twice(f, request, true);
}

static bool pull_twice(fixture *f, int request) {
    return transfer_twice(f, request, false);
}

static void a_second_try_moves_no_finished_object_again(void **state) {
    (void)state;
    setenv("TSRDB_CONNECTIONS", "1", 1);
    at_each_request(push_twice, 8);
    at_each_request(pull_twice, 4);
    unsetenv("TSRDB_CONNECTIONS");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prune_spares_a_push_in_progress),
        cmocka_unit_test(a_push_whose_lease_was_ended_starts_over),
        cmocka_unit_test(a_thorough_gc_of_the_store_spares_a_running_pull),
        cmocka_unit_test(racing_pushes_both_take_effect),
        cmocka_unit_test(an_overtaken_pull_starts_over),
        STORE_TEST(a_commit_whose_reply_is_lost_counts_once),
        STORE_TEST(a_download_that_was_left_does_not_pass_for_a_later_pack),
        cmocka_unit_test(a_second_try_moves_no_finished_object_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
