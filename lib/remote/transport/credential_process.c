#include "remote/transport/credential_process.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "remote/transport/pacing.h"

#define MAX_OUTPUT (64 * TSR_KIB)

enum { PATIENCE_S = 120 }; /* It may be waiting for a person to log in. */

typedef struct {
    const char *name;
    const tsr_transport_options *options;
    pid_t id;
    int64_t deadline_ms;
} child;

/* Returns an errno value. */
static int spawn(const char *command, int output, pid_t *id) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    char *const arguments[] = {"sh", "-c", (char *)command, NULL};
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none); /* Our threads block every signal. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int code = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (code == 0)
        code = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (code == 0)
        code = posix_spawn(id, "/bin/sh", &actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static tsr_status keep_waiting(const child *c, tsr_error *err) {
    if (tsr_now_ms() > c->deadline_ms)
        return TSR_FAIL(err, TSR_ERR_REFUSED, "%s gave no credentials within %d s", c->name, PATIENCE_S);
    return tsr_heed_stop(c->options, err);
}

static tsr_status read_output(const child *c, int fd, tsr_encoder *output, tsr_error *err) {
    for (;;) {
        char piece[4096];
        TSR_TRY(keep_waiting(c, err));
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, TSR_STOP_CHECK_MS) <= 0)
            continue;
        ssize_t size = read(fd, piece, sizeof piece);
        if (size == 0)
            return tsr_encoder_status(output, err);
        if (size < 0 && errno != EINTR)
            return tsr_fail_system(err, errno, "read from", c->name);
        tsr_put_raw(output, piece, size > 0 ? (size_t)size : 0);
        if (output->size > MAX_OUTPUT)
            return TSR_FAIL(err, TSR_ERR_REFUSED, "%s printed more than %zu bytes", c->name, MAX_OUTPUT);
    }
}

/* Kills the child if `status` is a failure. In a program that ignores SIGCHLD there is no result to be had. */
static tsr_status reap(const child *c, tsr_status status, tsr_error *err) {
    int result = 0;
    while (waitpid(c->id, &result, WNOHANG) == 0) {
        if (status != TSR_OK || (status = keep_waiting(c, err)) != TSR_OK)
            kill(c->id, SIGKILL);
        tsr_sleep_ms(1);
    }
    if (status != TSR_OK || result == 0)
        return status;
    return TSR_FAIL(err, TSR_ERR_REFUSED, "%s failed with %s %d; run it by hand to see why", c->name,
                    WIFEXITED(result) ? "exit status" : "signal",
                    WIFEXITED(result) ? WEXITSTATUS(result) : WTERMSIG(result));
}

tsr_status tsr_run_credential_process(const char *command, const char *profile, const tsr_transport_options *options,
                                      tsr_aws_keys *keys, tsr_error *err) {
    char name[300];
    (void)snprintf(name, sizeof name, "the credential_process of the AWS profile '%.200s'", profile);
    child c = {.name = name, .options = options, .deadline_ms = tsr_now_ms() + PATIENCE_S * 1000};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return tsr_fail_system(err, errno, "run", name);
    int code = spawn(command, ends[1], &c.id);
    close(ends[1]);
    tsr_encoder output = {0};
    tsr_status status =
        code ? tsr_fail_system(err, code, "run", name) : reap(&c, read_output(&c, ends[0], &output, err), err);
    close(ends[0]);
    if (status == TSR_OK)
        status = tsr_aws_keys_from_json(keys, tsr_encoded(&output), name, err);
    free(output.data);
    if (status == TSR_OK && keys->expiry != 0 && keys->expiry <= time(NULL))
        return TSR_FAIL(err, TSR_ERR_REFUSED, "%s gave credentials that have already expired", name);
    return status;
}
