/* Failing a proof, with the seed and the trial that it takes to repeat the failure. */
#ifndef PROOF_TRIAL_H
#define PROOF_TRIAL_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "base/base.h"

/* Called on the test's own thread. Returns the seed: TSRDB_SEED, or 1. */
uint64_t begin_trials(void);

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

#endif
