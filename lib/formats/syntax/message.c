#include "formats/syntax/message.h"

#include <stdio.h>
#include <strings.h>
#include <unistd.h>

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

tsr_status tsr_buffer_append(tsr_buffer *buffer, const void *data, size_t size, tsr_error *err) {
    TSR_TRY(tsr_reserve(&buffer->data, &buffer->capacity, buffer->size + size + 1, 1, err));
    if (size > 0)
        memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return TSR_OK;
}

static tsr_status append_piece(void *context, const void *data, size_t size, tsr_error *err) {
    return tsr_buffer_append(context, data, size, err);
}

tsr_sink tsr_buffer_sink(tsr_buffer *buffer) {
    return (tsr_sink){append_piece, buffer};
}

void tsr_name_list_add(tsr_name_list *list, const char *name, size_t size) {
    size_t used = strlen(list->text);
    if (list->count++ < 5) {
        (void)snprintf(list->text + used, sizeof list->text - used, "%s%.*s", used ? ", " : "", (int)tsr_min(size, 100),
                       name);
        list->shown++;
    }
}

const char *tsr_name_list_finish(tsr_name_list *list) {
    size_t used = strlen(list->text);
    if (list->count > list->shown)
        (void)snprintf(list->text + used, sizeof list->text - used, " and %zu more", list->count - list->shown);
    return list->text;
}

tsr_shape_text tsr_describe_shape(uint32_t rank, const uint64_t *shape) {
    tsr_shape_text out = {"["};
    size_t used = 1;
    for (uint32_t axis = 0; axis < rank && axis < TSR_MAX_RANK; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRIu64, axis ? ", " : "", shape[axis]);
    out.text[used] = ']';
    return out;
}

bool tsr_has_suffix(const char *text, const char *suffix) {
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcasecmp(text + size - suffix_size, suffix) == 0;
}

const char *tsr_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

tsr_status tsr_in_context(tsr_status status, tsr_error *err, const char *format, ...) {
    if (status == TSR_OK || status == TSR_ERR_CANCELLED || !err)
        return status;
    char context[sizeof err->message / 2];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    int system_error = err->system_error;
    tsr_fail(err, status, "%s: %s", context, err->message);
    err->system_error = system_error;
    return status;
}

void tsr_remark(const tsr_remarks *remarks, const char *format, va_list arguments) {
    if (!remarks->note)
        return;
    char message[sizeof(tsr_error)];
    (void)vsnprintf(message, sizeof message, format, arguments);
    remarks->note(remarks->context, message);
}

int tsr_write_fully(int fd, const void *data, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(fd, (const uint8_t *)data + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return errno;
        done += written < 0 ? 0 : (size_t)written;
    }
    return 0;
}

tsr_status tsr_check_cast(tsr_dtype to, tsr_error *err) {
    if (!tsr_is_wide_float(to))
        return TSR_FAIL(err, TSR_ERR_DTYPE, "cannot cast to %s, only to f64, f32, f16 or bf16", tsr_dtype_name(to));
    return TSR_OK;
}

void tsr_sort(void *items, size_t count, size_t item_size, int (*compare)(const void *, const void *)) {
    for (size_t i = 1; i < count; i++) {
        const uint8_t *item = (const uint8_t *)items + i * item_size;
        if (compare(item - item_size, item) > 0) {
            qsort(items, count, item_size, compare);
            return;
        }
    }
}

static inline void swap_each(uint8_t *bytes, size_t size, size_t width) {
    for (size_t at = 0; at + width <= size; at += width) {
        uint64_t value = 0;
        memcpy(&value, bytes + at, width);
        value = __builtin_bswap64(value) >> (64 - 8 * width);
        memcpy(bytes + at, &value, width);
    }
}

void tsr_swap_bytes(void *data, size_t size, size_t width) {
    if (width == 2) /* Constant widths make the copies single instructions. */
        swap_each(data, size, 2);
    else if (width == 4)
        swap_each(data, size, 4);
    else if (width == 8)
        swap_each(data, size, 8);
}
