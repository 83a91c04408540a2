#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "demo.h"

enum { READERS = 8, SMALLEST_PAGE = 4096 };

typedef struct {
    uint64_t shared, private, proportional;
} memory_use;

/* Borrows the tensor, checks its alignment and reads every page. */
static tsr_view *borrow(tsr_snapshot *snap, const char *name) {
    tsr_error err;
    tsr_view *view;
    check(tsr_snapshot_get(snap, name, &view, &err), &err);
    const tsr_tensor *tensor = tsr_view_tensor(view);
    if ((uintptr_t)tensor->data % TSR_ALIGNMENT != 0)
        die("%s is at %p, which is not %d-byte aligned", name, tensor->data, TSR_ALIGNMENT);
    for (uint64_t i = 0; i < tensor->size; i += SMALLEST_PAGE)
        (void)((const volatile char *)tensor->data)[i];
    return view;
}

/* Borrows everything, then stops itself until it has been measured. */
static _Noreturn void run_reader(const char *path) {
    tsr_error err;
    tsr_iter *iter;
    tsr_snapshot *snap = open_snapshot(path);
    tsr_view **views = calloc(tsr_snapshot_info(snap)->tensors, sizeof(tsr_view *));
    if (!views)
        die("out of memory");
    size_t count = 0;
    check(tsr_iter_open(snap, NULL, &iter, &err), &err);
    for (tsr_view *header; (header = next_header(iter)); tsr_view_release(header))
        views[count++] = borrow(snap, tsr_view_name(header));
    tsr_iter_close(iter);

    raise(SIGSTOP);

    while (count > 0)
        tsr_view_release(views[--count]);
    free(views);
    tsr_snapshot_close(snap);
    exit(EXIT_SUCCESS);
}

/* The whole process as the kernel counts it: weights, heap, stacks and libraries. */
static memory_use measure(pid_t process) {
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%d/smaps_rollup", process);
    FILE *file = fopen(path, "r");
    if (!file)
        die("cannot read %s: %s", path, strerror(errno));
    memory_use use = {0};
    while (fgets(line, sizeof line, file)) {
        const char *colon = strchr(line, ':');
        uint64_t bytes = colon ? strtoull(colon + 1, NULL, 10) * 1024 : 0;
        if (strstr(line, "Shared_") == line)
            use.shared += bytes;
        else if (strstr(line, "Private_") == line)
            use.private += bytes;
        else if (strstr(line, "Pss:") == line)
            use.proportional += bytes;
    }
    fclose(file);
    return use;
}

void share_between_processes(const char *path) {
    printf("\n2. Borrow every tensor, verified, in %d processes at once\n", READERS);
    pid_t readers[READERS];
    for (int i = 0; i < READERS; i++)
        if ((readers[i] = start_child()) == 0)
            run_reader(path);
    for (int i = 0; i < READERS; i++) {
        int status;
        if (waitpid(readers[i], &status, WUNTRACED) < 0 || !WIFSTOPPED(status))
            die("reader %d failed", readers[i]);
    }

    uint64_t total = 0;
    printf("   %8s %14s %14s %14s\n", "process", "shared", "private", "PSS");
    for (int i = 0; i < READERS; i++) {
        memory_use use = measure(readers[i]);
        printf("   %8d %10.1f MiB %10.1f MiB %10.1f MiB\n", readers[i], mib(use.shared), mib(use.private),
               mib(use.proportional));
        total += use.proportional;
    }
    for (int i = 0; i < READERS; i++) {
        kill(readers[i], SIGCONT);
        wait_for_child(readers[i]);
    }

    tsr_snapshot *snap = open_snapshot(path);
    uint64_t one_copy = tsr_snapshot_info(snap)->logical_bytes;
    tsr_snapshot_close(snap);
    printf("   Together they hold %.1f MiB: %.3f times one copy of the weights, with programs and heaps counted.\n",
           mib(total), (double)total / (double)one_copy);
    printf("   Every tensor was %d-byte aligned in every process.\n", TSR_ALIGNMENT);
}
