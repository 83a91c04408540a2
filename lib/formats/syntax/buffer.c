#include "formats/syntax/buffer.h"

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
