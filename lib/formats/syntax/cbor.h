/* CBOR, one item at a time, over libcbor's streaming decoder. A tree would cost many times the manifest's size. */
#ifndef TSR_FORMATS_SYNTAX_CBOR_H
#define TSR_FORMATS_SYNTAX_CBOR_H

#include "formats/syntax/reader.h"
#include "formats/syntax/text.h"

typedef enum {
    TSR_CBOR_OTHER,
    TSR_CBOR_UNSIGNED,
    TSR_CBOR_NEGATIVE, /* -1 - value */
    TSR_CBOR_BYTES,
    TSR_CBOR_TEXT,
    TSR_CBOR_CHUNKS, /* Bytes or text of indefinite length. */
    TSR_CBOR_ARRAY,
    TSR_CBOR_MAP,
    TSR_CBOR_TAG,
    TSR_CBOR_FLOAT,
    TSR_CBOR_BOOL,
    TSR_CBOR_NULL
} tsr_cbor_kind;

/* A scalar, or the head of what follows it. */
typedef struct {
    tsr_cbor_kind kind;
    bool indefinite;
    uint64_t offset;
    uint64_t value; /* In an array or a map, the entries still to come. */
    double real;
    tsr_text text;
} tsr_cbor_item;

tsr_status tsr_cbor_next(tsr_reader *reader, const char *field, tsr_cbor_item *out);
tsr_status tsr_cbor_expect(tsr_reader *reader, const char *field, tsr_cbor_kind kind, tsr_cbor_item *out);

/* Whether a container has another entry, which the caller then reads. */
bool tsr_cbor_more(tsr_reader *reader, tsr_cbor_item *container);

/* Takes the next item, with all that it holds, as a reader of its own. */
tsr_status tsr_cbor_take(tsr_reader *reader, const char *field, tsr_reader *out);

/* Takes the next entry of a map whose keys are text. */
tsr_status tsr_cbor_entry(tsr_reader *reader, const char *field, tsr_text *key, tsr_reader *value);

/* The value of one key of a map. Its reader has a size of 0 if the key is absent. */
typedef struct {
    const char *key;
    tsr_reader at;
} tsr_cbor_member;

/* Finds the members' keys in a map, and passes over any others. */
tsr_status tsr_cbor_members(tsr_reader map, const char *field, tsr_cbor_member *const *members, size_t count);

/* Reads a member's head, which must be there and of that kind, and moves its reader past it. */
tsr_status tsr_cbor_open(tsr_cbor_member *member, tsr_cbor_kind kind, tsr_cbor_item *out);
tsr_status tsr_cbor_number(tsr_cbor_member member, uint64_t *out);
tsr_status tsr_cbor_text(tsr_cbor_member member, tsr_text *out);
tsr_status tsr_cbor_optional_text(tsr_cbor_member member, tsr_text *out);

/* Writing, in the deterministic form. Keys must come in the order of tsr_cbor_compare_keys. */
typedef struct {
    tsr_sink sink;
    tsr_error *err;
} tsr_cbor_writer;

/* For numbers, bools, null and the heads of arrays and maps. */
tsr_status tsr_cbor_put(const tsr_cbor_writer *writer, tsr_cbor_kind kind, uint64_t value);
tsr_status tsr_cbor_put_signed(const tsr_cbor_writer *writer, int64_t value);
tsr_status tsr_cbor_put_float(const tsr_cbor_writer *writer, double value);
tsr_status tsr_cbor_put_string(const tsr_cbor_writer *writer, tsr_cbor_kind kind, tsr_text text);
tsr_status tsr_cbor_put_text(const tsr_cbor_writer *writer, const char *text);

/* For qsort, of structs that start with a tsr_text: shorter keys first, then in byte order. */
int tsr_cbor_compare_keys(const void *left, const void *right);

#endif
