/* Child processes, and memory that they share with the test. */
#ifndef PROOF_CHILDREN_H
#define PROOF_CHILDREN_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* fork(), with other random numbers in the child, which dies with its parent. */
pid_t spawn(void);
void require_success(pid_t child);

/* Zeroed memory that children share. It lasts as long as the test. */
void *shared_memory(size_t size);

/* For a test's setup and teardown. */
bool map_shared_memory(void);
bool unmap_shared_memory(void);

#endif
