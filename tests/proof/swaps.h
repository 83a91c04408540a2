/* A served collection whose whole contents follow from the number of its latest swap. */
#ifndef PROOF_SWAPS_H
#define PROOF_SWAPS_H

#include <stdatomic.h>

#include "model.h"

enum { READERS = 4 };

/* Replaces collection 0 with that of swap `number`, which is above 0. */
void swap_to(tsr_store *store, uint32_t number);

/* Requires that all of a snapshot is from one swap, and returns which. */
uint32_t require_one_swap(tsr_snapshot *snap);

tsr_snapshot *open_served(tsr_store *store);

/* Zeroed, in memory that all the parties share, be they threads or processes. */
typedef struct {
    atomic_uint committed, seen[READERS];
    atomic_uint snapshots, collections;
    atomic_bool over;
} swap_board;

/* The three parties, for a store that is at swap 1. The writer ends the other two. */
void keep_reading(tsr_store *store, swap_board *board, unsigned reader);
void keep_collecting(tsr_store *store, swap_board *board);
void keep_swapping(tsr_store *store, swap_board *board, uint32_t swaps);

#endif
