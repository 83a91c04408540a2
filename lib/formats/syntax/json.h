/* Walks JSON that may be too large to hold as a tree. Jansson decodes whatever is not plain; these functions only step
 * through containers and borrow the strings and whole numbers that make up nearly all of a header. */
#ifndef TSR_FORMATS_SYNTAX_JSON_H
#define TSR_FORMATS_SYNTAX_JSON_H

#include <jansson.h>

#include "base/arena.h"
#include "formats/syntax/reader.h"
#include "formats/syntax/text.h"

/* Skips white space and returns the next byte, or -1 at the end. */
int tsr_json_peek(tsr_reader *reader);

/* Passes over `symbol` if that comes next. */
bool tsr_json_accept(tsr_reader *reader, char symbol);

/* Steps into an object, or to its next member, and reads the key; `key->data` is NULL after the last. The caller reads
 * the value. `count` starts at 0. */
tsr_status tsr_json_next_member(tsr_reader *reader, const char *field, tsr_arena *arena, size_t *count, tsr_text *key);

/* Borrows the string from the input, or decodes it into the arena if it has escapes. */
tsr_status tsr_json_string(tsr_reader *reader, const char *field, tsr_arena *arena, tsr_text *out);

/* An array of whole numbers. `count` may pass `capacity`, beyond which none are stored. */
tsr_status tsr_json_numbers(tsr_reader *reader, const char *field, uint64_t *numbers, size_t capacity, size_t *count);

/* Checks and passes over a value of any kind, of at most 1 MiB. `out`, unless NULL, borrows its JSON text. */
tsr_status tsr_json_skip(tsr_reader *reader, const char *field, tsr_text *out);

/* Checks that only white space is left. */
tsr_status tsr_json_end(tsr_reader *reader, const char *field);

/* Writes UTF-8 as a JSON string. */
tsr_status tsr_json_write_string(tsr_sink sink, const char *text, size_t size, tsr_error *err);

/* Writes at most 255 bytes. */
tsr_status tsr_sink_printf(tsr_sink sink, tsr_error *err, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

tsr_status tsr_json_write_numbers(tsr_sink sink, const uint64_t *numbers, size_t count, tsr_error *err);

#endif
