/* Small things that reading and writing both need: an arena, text and paths. */
#ifndef TSR_SYNTAX_MESSAGE_H
#define TSR_SYNTAX_MESSAGE_H

#include <stdarg.h>

#include "base/base.h"
#include "tsrdb_formats.h"

/* Memory that is freed all at once. Starts zeroed. */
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

/* Bytes that grow. Starts zeroed; free `data`. */
typedef struct {
    char *data;
    size_t size, capacity;
} tsr_buffer;

/* Appends, and keeps a NUL after the end. */
tsr_status tsr_buffer_append(tsr_buffer *buffer, const void *data, size_t size, tsr_error *err);
tsr_sink tsr_buffer_sink(tsr_buffer *buffer);

/* A few names for a message: "a, b, c and 2 more". Starts zeroed. */
typedef struct {
    char text[640];
    size_t count, shown;
} tsr_name_list;

void tsr_name_list_add(tsr_name_list *list, const char *name, size_t size);
const char *tsr_name_list_finish(tsr_name_list *list);

typedef struct {
    char text[TSR_MAX_RANK * 22 + 3];
} tsr_shape_text;

/* "[2, 3]" */
tsr_shape_text tsr_describe_shape(uint32_t rank, const uint64_t *shape);

/* Ignores case. */
bool tsr_has_suffix(const char *text, const char *suffix);

const char *tsr_base_name(const char *path);

/* Puts "<context>: " before the message, and keeps system_error. Passes TSR_OK through. */
tsr_status tsr_in_context(tsr_status status, tsr_error *err, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void tsr_remark(const tsr_remarks *remarks, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* Writes everything. Returns an errno value. */
int tsr_write_fully(int fd, const void *data, size_t size, uint64_t offset);

/* Returns TSR_ERR_DTYPE unless a cast can give this dtype. */
tsr_status tsr_check_cast(tsr_dtype to, tsr_error *err);

static inline bool tsr_is_wide_float(tsr_dtype dtype) {
    return dtype == TSR_DTYPE_F64 || dtype == TSR_DTYPE_F32 || dtype == TSR_DTYPE_F16 || dtype == TSR_DTYPE_BF16;
}

static inline int tsr_compare_numbers(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static inline const char *tsr_plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* qsort, for arrays that may be NULL when empty and are often in order already. */
void tsr_sort(void *items, size_t count, size_t item_size, int (*compare)(const void *, const void *));

/* Reverses the bytes of each `width` of them. */
void tsr_swap_bytes(void *data, size_t size, size_t width);

#endif
