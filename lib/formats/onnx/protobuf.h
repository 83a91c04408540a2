/* Protobuf's wire format, read in place and written as a stream. A generated parser would copy every payload. */
#ifndef TSR_FORMATS_ONNX_PROTOBUF_H
#define TSR_FORMATS_ONNX_PROTOBUF_H

#include "formats/export/staged_file.h"
#include "formats/syntax/reader.h"
#include "formats/syntax/text.h"

typedef enum { TSR_PB_VARINT = 0, TSR_PB_FIXED64 = 1, TSR_PB_BYTES = 2, TSR_PB_FIXED32 = 5 } tsr_pb_wire;

typedef struct {
    const char *name; /* NULL for a field that is of no interest. */
    tsr_pb_wire wire;
    bool packable; /* Repeated numbers, which come one to a field or in runs. */
} tsr_pb_rule;

typedef struct {
    const char *name;
    const tsr_pb_rule *rules; /* By field number. */
    size_t count;
} tsr_pb_schema;

typedef struct {
    uint64_t number;
    const tsr_pb_rule *rule; /* NULL if the schema lacks the field. */
    uint64_t offset;         /* Of its tag in the file. */
    uint64_t value;          /* Of a single number. */
    tsr_reader body;         /* What follows the tag and any length. */
} tsr_pb_field;

/* Reads the next field and checks it against the schema. `number` is set even if the rest is truncated. */
tsr_status tsr_pb_next(tsr_reader *message, const tsr_pb_schema *schema, tsr_pb_field *out);

/* Finds the last field of that number, as protobuf does for one that is not repeated. `out->rule` is NULL for none. */
tsr_status tsr_pb_find(tsr_reader message, const tsr_pb_schema *schema, uint64_t number, tsr_pb_field *out);

/* Reads one number from the body of a packable field. */
tsr_status tsr_pb_number(tsr_pb_field *field, uint64_t *out);

/* How many numbers the body of a packable field holds. */
tsr_status tsr_pb_count(const tsr_pb_field *field, uint64_t *out);

static inline tsr_text tsr_pb_text(const tsr_pb_field *field) {
    return tsr_text_over(field->body.base, field->body.size);
}

/* A message's length comes before it, so each is emitted twice: first to a writer with no output, which only counts. */
typedef struct {
    tsr_sink output;
    uint64_t size;
    tsr_staged_file *side_output; /* For bytes that the message refers to by offset. */
    uint64_t side_size;
    tsr_error *err;
} tsr_pb_writer;

typedef tsr_status (*tsr_pb_emitter)(tsr_pb_writer *writer, const void *subject);

tsr_status tsr_pb_put_raw(tsr_pb_writer *writer, const void *data, size_t size);
tsr_status tsr_pb_put_number(tsr_pb_writer *writer, unsigned number, uint64_t value);
tsr_status tsr_pb_put_text(tsr_pb_writer *writer, unsigned number, tsr_text text);
tsr_status tsr_pb_put_message(tsr_pb_writer *writer, unsigned number, tsr_pb_emitter emit, const void *subject);

/* Starts and counts a field of `size` bytes, which the caller then writes to the output, if there is one. */
tsr_status tsr_pb_put_head(tsr_pb_writer *writer, unsigned number, uint64_t size);

#endif
