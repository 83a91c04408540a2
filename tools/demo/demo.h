/* The demo's steps. Each uses only the public API, prints what it sees, and exits on a failure. */
#ifndef TSR_DEMO_H
#define TSR_DEMO_H

#include <sys/types.h>
#include <tsrdb.h>

/* Fills a new store from a model file or directory, or with generated weights if `model` is NULL. */
void create_store(const char *path, const char *model);

/* Has several processes borrow every tensor, and measures their memory. */
void share_between_processes(const char *path);

/* Copies the store, flips one bit of the copy, sees it caught, and heals it. */
void damage_a_copy(const char *path, const char *copy_path);

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Dies with the library's message unless `status` is TSR_OK. */
void check(tsr_status status, const tsr_error *err);

/* Opens the latest snapshot of the store's main collection. */
tsr_snapshot *open_snapshot(const char *path);

/* The next header, or NULL at the end. */
tsr_view *next_header(tsr_iter *iter);

/* fork() that dies on failure, and whose child ends with its parent. */
pid_t start_child(void);

/* Exits unless the child succeeds. A child that fails has said why. */
void wait_for_child(pid_t child);

static inline double mib(uint64_t bytes) {
    return (double)bytes / (1 << 20);
}

#endif
