#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>

#define CHUNK_SIZE (64 * TSR_KIB)

struct tsr_arena_chunk {
    struct tsr_arena_chunk *next;
    uint64_t space[];
};

void *tsr_arena_alloc(tsr_arena *arena, size_t size) {
    if (size > SIZE_MAX / 2)
        return NULL;
    size = tsr_align_up(tsr_max(size, 1), sizeof(uint64_t));
    if (size > arena->left) {
        bool alone = size > CHUNK_SIZE / 4;
        struct tsr_arena_chunk *chunk = calloc(1, sizeof *chunk + (alone ? size : CHUNK_SIZE));
        if (!chunk)
            return NULL;
        chunk->next = arena->chunks;
        arena->chunks = chunk;
        if (alone)
            return chunk->space;
        arena->next = (uint8_t *)chunk->space;
        arena->left = CHUNK_SIZE;
    }
    arena->next += size;
    arena->left -= size;
    return arena->next - size;
}

void *tsr_arena_copy(tsr_arena *arena, const void *data, size_t size) {
    void *copy = tsr_arena_alloc(arena, size + 1);
    return copy && size > 0 ? memcpy(copy, data, size) : copy;
}

char *tsr_arena_printf(tsr_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : tsr_arena_alloc(arena, (size_t)length + 1);
    if (text) {
        va_start(arguments, format);
        (void)vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void tsr_arena_free(tsr_arena *arena) {
    for (struct tsr_arena_chunk *chunk = arena->chunks, *next = NULL; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    *arena = (tsr_arena){0};
}
