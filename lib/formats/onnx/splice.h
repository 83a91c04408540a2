/* Copies a message with some of the messages nested in it replaced, and the lengths around those corrected. */
#ifndef TSR_FORMATS_ONNX_SPLICE_H
#define TSR_FORMATS_ONNX_SPLICE_H

#include "formats/format.h"
#include "formats/onnx/protobuf.h"

typedef struct {
    uint64_t offset, size; /* Of the old message, which is not empty. */
    tsr_pb_emitter emit;   /* Gives the new one. Its subject is this edit. */
    const void *context;
    tsr_text name;
    size_t index;
} tsr_pb_edit;

typedef struct {
    tsr_reader message;
    const tsr_pb_edit *edits; /* By offset. All lie inside the message, and none inside another. */
    size_t count;
    bool (*omits)(const void *context, const tsr_pb_field *field); /* Or NULL. Asked of the message's own fields. */
    const void *context;
} tsr_pb_splice;

void tsr_pb_sort_edits(tsr_pb_edit *edits, size_t count);

/* A tsr_pb_emitter, whose subject is a tsr_pb_splice. */
tsr_status tsr_pb_emit_spliced(tsr_pb_writer *writer, const void *subject);

/* The old message of an edit of `whole`. */
tsr_reader tsr_pb_edited_message(const tsr_file *whole, const tsr_pb_edit *edit, tsr_error *err);

#endif
