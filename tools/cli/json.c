/* A streaming JSON writer, so that a million tensors need no tree. Each top-level member gets a line. */
#include <math.h>

#include "output.h"

static char closers[8]; /* Of the containers that are open. No document of ours is deeper. */
static size_t depth;
static bool has_members, one_line;

void tsr_cli_json_lines(bool wanted) {
    one_line = wanted;
}

static void put(const char *text) {
    tsr_cli_write(text, strlen(text));
}

static void put_quoted(const char *text, size_t size) {
    put("\"");
    tsr_cli_escape(text, size, CLI_JSON, tsr_cli_write);
    put("\"");
}

static void begin_member(const char *key) {
    if (depth == 1 && !one_line)
        put(has_members ? ",\n  " : "\n  ");
    else if (has_members)
        put(", ");
    has_members = true;
    if (key) {
        put_quoted(key, strlen(key));
        put(": ");
    }
}

static void begin_container(const char *key, const char brackets[2]) {
    begin_member(key);
    tsr_cli_write(brackets, 1);
    closers[depth++] = brackets[1];
    has_members = false;
}

void tsr_cli_json_object(const char *key) {
    begin_container(key, "{}");
}

void tsr_cli_json_array(const char *key) {
    begin_container(key, "[]");
}

void tsr_cli_json_end(void) {
    if (depth == 1 && has_members && !one_line)
        put("\n");
    tsr_cli_write(&closers[--depth], 1);
    has_members = depth > 0;
    if (depth == 0)
        put("\n");
}

void tsr_cli_json_finish(void) {
    while (depth > 0)
        tsr_cli_json_end();
}

void tsr_cli_json_literal(const char *key, const char *literal) {
    begin_member(key);
    put(literal);
}

void tsr_cli_json_text(const char *key, const char *text, size_t size) {
    begin_member(key);
    put_quoted(text, size);
}

void tsr_cli_json_string(const char *key, const char *text) {
    if (text)
        tsr_cli_json_text(key, text, strlen(text));
    else
        tsr_cli_json_literal(key, "null");
}

void tsr_cli_json_hex(const char *key, const void *data, size_t size) {
    tsr_cli_json_literal(key, "\"");
    for (size_t i = 0; i < size; i++)
        tsr_cli_print("%02x", ((const uint8_t *)data)[i]);
    put("\"");
}

void tsr_cli_json_bool(const char *key, bool value) {
    tsr_cli_json_literal(key, value ? "true" : "false");
}

void tsr_cli_json_count(const char *key, uint64_t value) {
    char digits[20], *first = digits + sizeof digits; /* printf would take most of a long listing's time. */
    do
        *--first = (char)('0' + value % 10);
    while ((value /= 10) > 0);
    begin_member(key);
    tsr_cli_write(first, (size_t)(digits + sizeof digits - first));
}

void tsr_cli_json_counts(const char *key, const uint64_t *values, size_t count) {
    tsr_cli_json_array(key);
    for (size_t i = 0; i < count; i++)
        tsr_cli_json_count(NULL, values[i]);
    tsr_cli_json_end();
}

void tsr_cli_json_real(const char *key, double value) {
    if (isfinite(value))
        tsr_cli_json_literal(key, tsr_cli_real(value).text);
    else
        tsr_cli_json_string(key, tsr_cli_real(value).text);
}
