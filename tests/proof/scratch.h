/* The test's own directory, and plain files in it. */
#ifndef PROOF_SCRATCH_H
#define PROOF_SCRATCH_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char text[512];
} path_name;

path_name path_of(const char *directory, const char *name);

/* The test's own directory, and a store's path inside it. Neither has a store at first. */
const char *scratch(void);
const char *store_path(void);

bool make_scratch(void);

void write_file(const char *path, const void *data, size_t size);
void remove_tree(const char *path);

#endif
