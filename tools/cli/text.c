/* Numbers and names as people read them. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "output.h"

cli_text tsr_cli_format(const char *format, ...) {
    cli_text out;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

cli_text tsr_cli_size(uint64_t bytes) {
    if (bytes < TSR_KIB)
        return tsr_cli_format("%" PRIu64 " B", bytes);
    const char *unit = "KMGTPE";
    uint64_t scale = TSR_KIB;
    for (; (double)bytes / (double)scale >= 1023.95; scale *= TSR_KIB) /* It would round to 1024.0. */
        unit++;
    uint64_t tenths = (uint64_t)((double)bytes / (double)scale * 10 + 0.5);
    return tsr_cli_format("%" PRIu64 ".%" PRIu64 " %ciB", tenths / 10, tenths % 10, *unit);
}

cli_text tsr_cli_counted(uint64_t count, const char *noun) {
    return tsr_cli_format("%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

cli_text tsr_cli_real(double value) {
    if (isnan(value))
        return tsr_cli_format("nan");
    cli_text out = tsr_cli_format("%.15g", value);
    for (int digits = 16; digits <= 17 && strtod(out.text, NULL) != value; digits++)
        out = tsr_cli_format("%.*g", digits, value);
    return strpbrk(out.text, ".ei") ? out : tsr_cli_format("%s.0", out.text);
}

/* The length of the character at `bytes`, or 0 if that is not UTF-8. */
static size_t decode(const uint8_t *bytes, size_t size, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    size_t length = *code >= 0xF0 ? 4 : *code >= 0xE0 ? 3 : 2;
    if (*code < 0xC0 || *code > 0xF4 || length > size)
        return 0;
    *code &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3F);
    }
    bool surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code < least[length] || *code > 0x10FFFF || surrogate ? 0 : length;
}

bool tsr_cli_is_name(const char *name) {
    size_t size = strlen(name), length = 1;
    uint32_t code = 0;
    for (size_t at = 0; at < size && length > 0; at += length)
        length = decode((const uint8_t *)name + at, size - at, &code);
    return length > 0 && size <= TSR_MAX_NAME;
}

/* C0, DEL and C1, and the characters that break a line or reverse the text after them. */
static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* Hangul, CJK, full-width forms and emoji take two columns. */
static bool is_wide(uint32_t code) {
    return (code >= 0x2E80 && code <= 0xD7A3) || (code >= 0xFF01 && code <= 0xFF60) ||
           (code >= 0x1F300 && code <= 0x3FFFD);
}

static cli_text escaped(uint32_t code, cli_dialect dialect) {
    static const char plain[] = "\n\r\t\"\\", letters[] = "nrt\"\\";
    const char *found = code < 0x80 ? memchr(plain, (int)code, sizeof plain - 1) : NULL;
    if (found)
        return tsr_cli_format("\\%c", letters[found - plain]);
    return tsr_cli_format(dialect == CLI_TERMINAL && code < 0x80 ? "\\x%02x" : "\\u%04x", code);
}

size_t tsr_cli_escape(const char *text, size_t size, cli_dialect dialect, cli_writer write) {
    size_t width = 0, written = 0;
    for (size_t at = 0; at < size;) {
        uint32_t code = 0;
        size_t length = decode((const uint8_t *)text + at, size - at, &code);
        if (length > 0 && !is_control(code) && !(dialect == CLI_JSON && (code == '"' || code == '\\'))) {
            width += is_wide(code) ? 2 : 1;
            at += length;
            continue;
        }
        cli_text escape = length > 0            ? escaped(code, dialect)
                          : dialect == CLI_JSON ? escaped(0xFFFD, dialect)
                                                : tsr_cli_format("\\x%02x", (uint8_t)text[at]);
        if (write) {
            write(text + written, at - written);
            write(escape.text, strlen(escape.text));
        }
        width += strlen(escape.text);
        written = at += tsr_max(length, 1);
    }
    if (write)
        write(text + written, size - written);
    return width;
}
