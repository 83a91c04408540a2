/* Many small allocations that are freed together. */
#ifndef TSR_BASE_ARENA_H
#define TSR_BASE_ARENA_H

#include "base/base.h"

/* Starts zeroed. */
typedef struct {
    struct tsr_arena_chunk *chunks;
    uint8_t *next;
    size_t left;
} tsr_arena;

/* These return NULL when out of memory. What they give is 8-byte aligned; a copy is followed by a NUL. */
void *tsr_arena_alloc(tsr_arena *arena, size_t size);
void *tsr_arena_copy(tsr_arena *arena, const void *data, size_t size);
char *tsr_arena_printf(tsr_arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
void tsr_arena_free(tsr_arena *arena);

#endif
