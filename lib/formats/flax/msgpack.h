/* MessagePack, one item at a time. msgpack-c builds a tree, allocating whatever a count claims, and gives no offsets.
 */
#ifndef TSR_FORMATS_FLAX_MSGPACK_H
#define TSR_FORMATS_FLAX_MSGPACK_H

#include "formats/syntax/reader.h"
#include "formats/syntax/text.h"

typedef enum {
    TSR_MSGPACK_NIL,
    TSR_MSGPACK_BOOL,
    TSR_MSGPACK_UNSIGNED,
    TSR_MSGPACK_NEGATIVE,
    TSR_MSGPACK_FLOAT,
    TSR_MSGPACK_STRING,
    TSR_MSGPACK_BYTES,
    TSR_MSGPACK_EXTENSION,
    TSR_MSGPACK_ARRAY,
    TSR_MSGPACK_MAP
} tsr_msgpack_kind;

/* A scalar, or the head of an array or a map. */
typedef struct {
    tsr_msgpack_kind kind;
    uint64_t offset;
    uint64_t value; /* A bool, an integer in two's complement, an extension's type, or how many entries follow. */
    double real;
    tsr_reader body; /* Of a string, bytes or an extension. */
} tsr_msgpack_item;

/* If only the body is cut short, the kind and the value are still set. */
tsr_status tsr_msgpack_next(tsr_reader *reader, const char *field, tsr_msgpack_item *out);

/* Bytes pass for a string and a string for bytes, since old writers had one type for both. */
tsr_status tsr_msgpack_expect(tsr_reader *reader, const char *field, tsr_msgpack_kind kind, tsr_msgpack_item *out);

static inline tsr_text tsr_msgpack_text(const tsr_msgpack_item *item) {
    return tsr_text_over(item->body.base, item->body.size);
}

#endif
