/* A pre-forking server that swaps its weights under load.
 *
 *     swap_server STORE SOCKET WORKERS
 *
 * The model is y = weight * x + bias, with two f32 scalars in the collection "main". A client connects to the Unix
 * socket, sends x as text and reads "y generation". Commit new weights at any time: each answer comes from one
 * generation, and no request is lost. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tsrdb.h>

typedef struct {
    uint64_t generation;
    tsr_view *views[2]; /* They keep the weights mapped, whatever becomes of the snapshot or the store. */
    const float *weight, *bias;
} model;

static void release(model *it) {
    tsr_view_release(it->views[0]);
    tsr_view_release(it->views[1]);
}

static tsr_status borrow_scalar(tsr_snapshot *snap, const char *name, tsr_view **view, const float **value,
                                tsr_error *err) {
    tsr_status status = tsr_snapshot_get(snap, name, view, err);
    if (status == TSR_OK && tsr_view_tensor(*view)->rank != 0)
        return tsr_fail(err, TSR_ERR_SHAPE, "'%s' is not a scalar", name);
    return status == TSR_OK ? tsr_view_f32(*view, value, err) : status;
}

/* Replaces `current` only with weights that are complete and verified. */
static tsr_status load(tsr_snapshot *snap, model *current, tsr_error *err) {
    model next = {.generation = tsr_snapshot_info(snap)->generation};
    tsr_status status = borrow_scalar(snap, "weight", &next.views[0], &next.weight, err);
    if (status == TSR_OK)
        status = borrow_scalar(snap, "bias", &next.views[1], &next.bias, err);
    release(status == TSR_OK ? current : &next);
    if (status == TSR_OK)
        *current = next;
    return status;
}

/* The check is one small read. A refresh maps and verifies only what is new. */
static tsr_status follow(tsr_snapshot **snap, model *current, tsr_error *err) {
    bool changed;
    tsr_snapshot *latest;
    tsr_status status = tsr_snapshot_changed(*snap, &changed, err);
    if (status != TSR_OK || !changed || (status = tsr_snapshot_refresh(*snap, &latest, err)) != TSR_OK)
        return status;
    tsr_snapshot_close(*snap);
    *snap = latest;
    return load(latest, current, err);
}

static void serve(int listener, tsr_snapshot *snap, model *current) {
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        tsr_error err;
        if (follow(&snap, current, &err) != TSR_OK)
            (void)fprintf(stderr, "keeping generation %" PRIu64 ": %s\n", current->generation, err.message);
        char request[64] = {0};
        if (read(client, request, sizeof request - 1) > 0 && current->weight && current->bias)
            dprintf(client, "%.9g %" PRIu64 "\n", *current->weight * strtod(request, NULL) + *current->bias,
                    current->generation);
    }
}

static int listen_on(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    return fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, SOMAXCONN) == 0 ? fd
                                                                                                               : -1;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        (void)fprintf(stderr, "usage: %s STORE SOCKET WORKERS\n", argv[0]);
        return 2;
    }
    tsr_error err;
    tsr_store *store;
    tsr_snapshot *snap;
    model current = {0};
    if (tsr_store_open(argv[1], NULL, &store, &err) || tsr_snapshot_open(store, NULL, NULL, &snap, &err) ||
        load(snap, &current, &err)) {
        (void)fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    int listener = listen_on(argv[2]);
    if (listener < 0) {
        perror(argv[2]);
        return 1;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    for (long workers = strtol(argv[3], NULL, 10); workers > 0; workers--) {
        if (fork() == 0) { /* The worker inherits the snapshot, already verified. */
            prctl(PR_SET_PDEATHSIG, SIGTERM);
            serve(listener, snap, &current);
            _exit(1);
        }
    }
    /* Or the parent would keep the first generation's files on disk for ever. */
    release(&current);
    tsr_snapshot_close(snap);
    tsr_store_close(store);
    while (wait(NULL) > 0)
        continue;
    return 1;
}
