/* Typed metadata as text and back, for formats whose metadata is only strings. */
#ifndef TSR_FORMATS_SYNTAX_VALUE_TEXT_H
#define TSR_FORMATS_SYNTAX_VALUE_TEXT_H

#include "formats/syntax/buffer.h"
#include "formats/syntax/text.h"

/* In a file, the key that is this prefix and then another key holds the label of that key's value. */
#define TSR_NOTE_TYPE "tsrdb.type."

/* "string", "json", "bytes", "bool", "u32", "f32[]" and so on. Bytes, and text that is not UTF-8, are written in hex;
 * the label of such text starts with "hex ". */
typedef struct {
    char text[16];
} tsr_value_label;

/* Replaces `text` with the value as UTF-8: a string as it is, and numbers and arrays as Python's json writes them. */
tsr_status tsr_value_to_text(const tsr_value *value, tsr_value_label *label, tsr_buffer *text, tsr_error *err);

/* The reverse. `out` points into `storage`. Returns TSR_ERR_FORMAT. */
tsr_status tsr_value_from_text(tsr_text label, tsr_text text, tsr_buffer *storage, tsr_value *out, tsr_error *err);

/* Whether a value is one UTF-8 string, and so needs no label. */
static inline bool tsr_value_is_text(const tsr_value *value) {
    return value->type == TSR_VALUE_STRING && !value->is_array && tsr_is_utf8(value->data, value->size);
}

#endif
