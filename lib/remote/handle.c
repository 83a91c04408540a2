#include "remote/handle.h"

#include <semaphore.h>
#include <strings.h>

#include "base/threads.h"
#include "os/directory.h"

enum { DEFAULT_CONNECTIONS = 8, MAX_CONNECTIONS = 16, DEFAULT_ATTEMPTS = 6, MAX_ATTEMPTS = 1000 };
enum { DEFAULT_TIMEOUT_S = 30, MAX_TIMEOUT_S = 86400, MAX_CODING_THREADS = 8, REPORT_EVERY_NS = 50000000 };

bool tsr_is_url(const char *path) {
    return path && tsr_check_local_path(path, NULL) != TSR_OK;
}

/* Leaves `value` alone if the variable is not set. */
static tsr_status read_setting(const char *variable, double least, double most, double *value, tsr_error *err) {
    const char *text = getenv(variable);
    if (!text || !*text)
        return TSR_OK;
    char *end;
    *value = strtod(text, &end);
    if (*end == '\0' && *value >= least && *value <= most)
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_ARGUMENT, "%s is '%.40s', expected a number from %g to %g", variable, text, least,
                    most);
}

static tsr_status fill_defaults(tsr_remote_options *options, tsr_error *err) {
    double connections = DEFAULT_CONNECTIONS, attempts = DEFAULT_ATTEMPTS, timeout = DEFAULT_TIMEOUT_S;
    TSR_TRY(read_setting("TSRDB_CONNECTIONS", 1, MAX_CONNECTIONS, &connections, err));
    TSR_TRY(read_setting("TSRDB_ATTEMPTS", 1, MAX_ATTEMPTS, &attempts, err));
    TSR_TRY(read_setting("TSRDB_TIMEOUT", 0.001, MAX_TIMEOUT_S, &timeout, err));
    if (options->connections > MAX_CONNECTIONS)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "a remote has at most %d connections, not %" PRIu32, MAX_CONNECTIONS,
                        options->connections);
    options->connections = options->connections ? options->connections : (uint32_t)connections;
    options->attempts = options->attempts ? options->attempts : (uint32_t)attempts;
    options->timeout_ms = tsr_min(options->timeout_ms ? options->timeout_ms : (uint64_t)(timeout * 1000), UINT32_MAX);
    return TSR_OK;
}

tsr_status tsr_remote_open(const char *url, const tsr_remote_options *options, tsr_remote **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(url, err);
    tsr_remote_options chosen;
    TSR_TRY(TSR_READ_SIZED(tsr_remote_options, &chosen, options, err));
    TSR_TRY(fill_defaults(&chosen, err));
    tsr_remote *remote = calloc(1, sizeof *remote);
    if (!remote)
        return tsr_out_of_memory(err);
    remote->connections = chosen.connections;
    remote->attempts = chosen.attempts;
    remote->waiting = chosen.waiting;
    tsr_transport_options transport = {.timeout_ms = (uint32_t)chosen.timeout_ms,
                                       .attempts = chosen.attempts,
                                       .stop = &remote->stop,
                                       .moved = &remote->moved};
    tsr_status status = tsr_transport_open(url, &transport, &remote->transport, err);
    if (status == TSR_OK)
        *out = remote;
    else
        free(remote);
    return status;
}

void tsr_remote_close(tsr_remote *remote) {
    if (remote)
        tsr_transport_close(remote->transport);
    free(remote);
}

const char *tsr_remote_url(const tsr_remote *remote) {
    return tsr_transport_name(remote->transport);
}

bool tsr_remote_is_pack(const tsr_remote *remote) {
    const char *suffix = strrchr(tsr_remote_url(remote), '.');
    return suffix && strcasecmp(suffix, ".tsrpack") == 0;
}

typedef struct {
    tsr_remote_work work;
    void *context;
    tsr_status status;
    tsr_error failure;
    sem_t ended;
} running_work;

static void *run_work(void *argument) {
    running_work *running = argument;
    running->status = running->work(running->context, &running->failure);
    sem_post(&running->ended);
    return NULL;
}

static bool ends_soon(running_work *running) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += REPORT_EVERY_NS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    return sem_timedwait(&running->ended, &until) == 0;
}

static tsr_status report(tsr_remote *remote, const tsr_progress *progress, tsr_error *err) {
    if (!progress || !progress->report)
        return tsr_report(&remote->waiting, 0, 0, err);
    uint64_t total = atomic_load(&remote->total);
    return tsr_report(progress, tsr_min(atomic_load(&remote->done), total), total, err);
}

tsr_status tsr_remote_run(tsr_remote *remote, const tsr_progress *progress, tsr_remote_work work, void *context,
                          tsr_error *err) {
    atomic_store(&remote->cancelled, false);
    tsr_allow_requests(remote);
    tsr_start_progress(remote, 0);
    TSR_TRY(report(remote, progress, err));
    running_work running = {.work = work, .context = context};
    pthread_t thread;
    sem_init(&running.ended, 0, 0);
    int code = tsr_thread_start(&thread, run_work, &running);
    if (code != 0)
        return tsr_fail_system(err, code, "start a thread for", tsr_remote_url(remote));
    bool going_on = true;
    while (going_on && !ends_soon(&running))
        going_on = report(remote, progress, NULL) == TSR_OK;
    if (!going_on) {
        atomic_store(&remote->cancelled, true);
        tsr_interrupt_requests(remote);
    }
    pthread_join(thread, NULL);
    sem_destroy(&running.ended);
    if (running.status != TSR_OK)
        return tsr_pass(err, &running.failure);
    if (going_on && atomic_load(&remote->total) > 0) /* The work is done, so it is too late to cancel. */
        atomic_store(&remote->cancelled, report(remote, progress, NULL) != TSR_OK);
    return TSR_OK;
}

static bool is_not_stopped(void *remote, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    return tsr_check_stop(remote, NULL) == TSR_OK;
}

tsr_progress tsr_until_stopped(tsr_remote *remote) {
    return (tsr_progress){is_not_stopped, remote};
}

size_t tsr_coding_threads(void) {
    return tsr_min(tsr_get_threads(), MAX_CODING_THREADS);
}

tsr_status tsr_choose_collection(const char **collection, const char *otherwise, tsr_error *err) {
    if (!*collection)
        *collection = otherwise;
    size_t size = strlen(*collection);
    if (size > 0 && size <= TSR_MAX_NAME && tsr_is_utf8(*collection, size))
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_ARGUMENT, "a collection's name is 1 to %d bytes of UTF-8, and '%.60s' is not",
                    TSR_MAX_NAME, *collection);
}
