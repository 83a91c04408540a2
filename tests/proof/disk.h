/* A disk that loses power. It records what a program does to a tree, and then gives the trees that could be left.
 *
 * A write or a truncation is safe once its file is synced, and a change of names once its directory is. Of the rest,
 * any subset may last, in whatever order it was made, and a write may last in part. A rename is whole or absent. */
#ifndef PROOF_DISK_H
#define PROOF_DISK_H

#include "image.h"
#include "intercept.h"

/* Takes what is in `root` as safe. */
void disk_start(const char *root);

/* A watcher's `after`. */
void disk_record(const call *it);

/* Cuts the power before each sync, and after the last call, for which `at_end` is true. Each time it puts various
 * outcomes in `root` and calls `check`: every subset of up to `exhaustive` unsafe changes, and a sample of the subsets
 * of more. Ends the recording, and returns the number of outcomes. */
unsigned disk_lose_power(const char *label, unsigned exhaustive, void (*check)(void *context, bool at_end),
                         void *context);

/* Puts in `root` only what is safe after the last call, and ends the recording. */
void disk_keep_only_safe(void);

#endif
