#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "demo.h"

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("tsrdb-demo: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void check(tsr_status status, const tsr_error *err) {
    if (status != TSR_OK)
        die("%s", err->message);
}

tsr_snapshot *open_snapshot(const char *path) {
    tsr_error err;
    tsr_store *store;
    tsr_snapshot *snap;
    check(tsr_store_open(path, NULL, &store, &err), &err);
    check(tsr_snapshot_open(store, NULL, NULL, &snap, &err), &err);
    tsr_store_close(store);
    return snap;
}

tsr_view *next_header(tsr_iter *iter) {
    tsr_error err;
    tsr_view *header;
    check(tsr_iter_next(iter, &header, &err), &err);
    return header;
}

pid_t start_child(void) {
    pid_t child = fork();
    if (child < 0)
        die("cannot fork: %s", strerror(errno));
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGINT, SIG_DFL);
    }
    return child;
}

static bool child_succeeds(pid_t child) {
    int status;
    if (waitpid(child, &status, 0) < 0)
        die("cannot wait for process %d: %s", child, strerror(errno));
    if (WIFSIGNALED(status))
        fprintf(stderr, "tsrdb-demo: process %d ended: %s\n", child, strsignal(WTERMSIG(status)));
    return status == 0;
}

void wait_for_child(pid_t child) {
    if (!child_succeeds(child))
        exit(EXIT_FAILURE);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)info, (void)type, (void)place;
    return remove(path);
}

static void run_steps(const char *directory, const char *model) {
    char *path, *copy_path;
    if (asprintf(&path, "%s/model.tsr", directory) < 0 || asprintf(&copy_path, "%s/copy.tsr", directory) < 0)
        die("out of memory");

    /* In a process of its own, so that the readers inherit none of its memory. */
    pid_t writer = start_child();
    if (writer == 0)
        create_store(path, model);
    else {
        wait_for_child(writer);
        share_between_processes(path);
        damage_a_copy(path, copy_path);
    }
    free(path);
    free(copy_path);
}

int main(int argc, char **argv) {
    if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
        fputs("usage: tsrdb-demo [MODEL]\n"
              "MODEL is a tensor file or a model directory; the default is generated. Works in TMPDIR.\n",
              stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);

    const char *parent = getenv("TMPDIR");
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s/tsrdb-demo-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(directory))
        die("cannot create %s: %s", directory, strerror(errno));

    /* This process only waits, so that it survives to clean up after a failure or Ctrl-C. */
    signal(SIGINT, SIG_IGN);
    pid_t demo = start_child();
    if (demo == 0) {
        run_steps(directory, argv[1]);
        return EXIT_SUCCESS;
    }
    bool succeeded = child_succeeds(demo);
    if (nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0)
        die("cannot remove %s: %s", directory, strerror(errno));
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
