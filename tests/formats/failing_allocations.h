/* For one source file of a test that is linked with --wrap for malloc, calloc and realloc. */
#ifndef TSR_TEST_FAILING_ALLOCATIONS_H
#define TSR_TEST_FAILING_ALLOCATIONS_H

#include <stddef.h>

/* The linker sends the library's allocations here, so that any one of them can be made to fail. */
static _Thread_local long allocations_left = -1;

// NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses these names.
#define WRAP(name, parameters, arguments)                                \
    void *__real_##name parameters;                                      \
    void *__wrap_##name parameters;                                      \
    void *__wrap_##name parameters {                                     \
        return allocations_left-- == 0 ? NULL : __real_##name arguments; \
    }
WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *memory, size_t size), (memory, size))
// NOLINTEND(bugprone-reserved-identifier)

#endif
