/* A string of bytes that grows. */
#ifndef TSR_FORMATS_SYNTAX_BUFFER_H
#define TSR_FORMATS_SYNTAX_BUFFER_H

#include "base/base.h"

/* Starts zeroed. The owner frees `data`. */
typedef struct {
    char *data;
    size_t size, capacity;
} tsr_buffer;

/* Appends, and keeps a NUL after the end. */
tsr_status tsr_buffer_append(tsr_buffer *buffer, const void *data, size_t size, tsr_error *err);
tsr_sink tsr_buffer_sink(tsr_buffer *buffer);

#endif
