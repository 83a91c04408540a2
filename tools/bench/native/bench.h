/* The measurements that are made in C. Each takes its command-line arguments and returns seconds. The Python driver
 * runs each in a process of its own, and does the repeating and interleaving. */
#ifndef TSR_BENCH_H
#define TSR_BENCH_H

#include "base/base.h"

double time_open(char **arguments);
double time_find(char **arguments);
double time_get(char **arguments);
double time_get_many(char **arguments);
double time_verify(char **arguments);
double time_commits(char **arguments);
double time_saves(char **arguments);

double time_make_delta(char **arguments);
double time_apply_delta(char **arguments);

double time_lmdb_fill(char **arguments);
double time_lmdb_get(char **arguments);
double time_read(char **arguments);

_Noreturn void die(const char *action, const char *reason);

double now(void);

uint64_t parse_count(const char *text);

/* The name of a tiny tensor, as in workloads.py. */
typedef struct {
    char text[16];
} tiny_name;

tiny_name name_of(uint64_t index);

enum { BATCH_SIZE = 1000 };

typedef void (*batch_lookup)(void *context, const char *const *names, size_t count);

/* The mean time for a name of `look_up` on batches of random names among the first `count`, after as many others have
 * faulted the pages in. Every contender gets the same names. */
double time_lookups(uint64_t count, batch_lookup look_up, void *context);

#endif
