/* Looks up many keys in an index's pages at once.
 *
 * Most of a lookup's time goes to cache misses, each of which tells where the next will be. liblmdb serves one key at a
 * time, so it waits for them all in turn. Here a group of searches advance in step, and their misses overlap. */
#ifndef TSR_STORE_IO_INDEX_SEARCH_H
#define TSR_STORE_IO_INDEX_SEARCH_H

#include "base/bytes.h"

/* An LMDB database that has entries, as liblmdb has mapped it. */
typedef struct {
    const uint8_t *map;
    size_t page_size;
    uint64_t root;
    unsigned depth;
} tsr_tree;

/* Finds the tree from any key that liblmdb gave out. Its pages must be no bigger than the system's. */
tsr_tree tsr_tree_around(const void *key, size_t page_size, unsigned depth);

/* Sets each value that has NULL data to that of its key, if the tree has it. The keys are in order, and the pages on
 * the way to them have been checked. */
void tsr_tree_search(const tsr_tree *tree, tsr_pair *entries, size_t count);

#endif
