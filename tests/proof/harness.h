/* What every proof needs: a seed, a scale, a scratch directory, child processes and a way to fail. */
#ifndef PROOF_SUPPORT_H
#define PROOF_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#include <cmocka.h>

#include "base/base.h"

typedef struct {
    char text[512];
} path_name;

path_name path_of(const char *directory, const char *name);

/* The test's own directory, and a store's path inside it. Neither has a store at first. */
const char *scratch(void);
const char *store_path(void);

/* Seeds the random numbers, the store's file ids among them, from TSRDB_SEED; makes scratch(); and arms a watchdog. */
int proof_setup(void **state);
int proof_teardown(void **state);
#define PROOF(test) cmocka_unit_test_setup_teardown(test, proof_setup, proof_teardown)

/* `thorough` under TSRDB_PROOF=long, and otherwise `quick`. */
unsigned scaled(unsigned quick, unsigned thorough);

uint64_t random_word(void);
uint32_t random_below(uint64_t limit);

/* Says which trial is under way, for give_up to print. */
void set_trial(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Set by intercept.c while it holds its mutex. */
extern _Thread_local bool inside_watcher;

/* Fails the test. Where cmocka cannot unwind (in a child, another thread or a watcher), it ends the process. */
_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define REQUIRE(condition) ((condition) ? (void)0 : give_up("%s:%d: not true: %s", __FILE__, __LINE__, #condition))

/* For a call that was given `&last_error`. */
extern _Thread_local tsr_error last_error;
#define MUST(call) ((call) == TSR_OK ? (void)0 : give_up("%s:%d: %s", __FILE__, __LINE__, last_error.message))

/* fork(), with other random numbers in the child, which dies with its parent. */
pid_t spawn(void);
void require_success(pid_t child);

/* Zeroed memory that children share. It lasts as long as the test. */
void *shared_memory(size_t size);

tsr_store *open_store(const char *path);
void collect_garbage(const char *path);

/* Whether some writer holds a lock that would keep another from locking `byte` of the lock file with `type`. */
bool is_locked(const char *path, off_t byte, short type);

void write_file(const char *path, const void *data, size_t size);
void remove_tree(const char *path);

#endif
