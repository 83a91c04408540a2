/* All that the command prints: data on stdout, remarks on stderr, and never a control character from a name. */
#ifndef TSR_CLI_OUTPUT_H
#define TSR_CLI_OUTPUT_H

#include "base/base.h"

#define TSR_CLI_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* ---- Text (text.c) ---- */

/** A short string that can be returned by value. Unless it is assigned, its `text` lasts only for that expression. */
typedef struct cli_text {
    char text[704]; /* Room for the longest shape. */
} cli_text;

cli_text tsr_cli_format(const char *format, ...) TSR_CLI_PRINTF(1);
cli_text tsr_cli_size(uint64_t bytes);                      /* "1.5 MiB" */
cli_text tsr_cli_counted(uint64_t count, const char *noun); /* "1 tensor", "2 tensors" */
cli_text tsr_cli_real(double value);                        /* Parses back to the same double. */

/** Whether a store takes `name` as a name. */
bool tsr_cli_is_name(const char *name);

typedef enum cli_dialect { CLI_TERMINAL, CLI_JSON } cli_dialect;
typedef void (*cli_writer)(const void *data, size_t size);

/** Hands `text` to `write`, unless NULL, with control characters and invalid UTF-8 escaped. Returns its width. */
size_t tsr_cli_escape(const char *text, size_t size, cli_dialect dialect, cli_writer write);

/* ---- Standard output and error (output.c) ---- */

/* A failed write is remembered, and tsr_cli_output_status tells of it. */
void tsr_cli_write(const void *data, size_t size);
void tsr_cli_print(const char *format, ...) TSR_CLI_PRINTF(1); /* As it is: not for names. */
void tsr_cli_line(const char *format, ...) TSR_CLI_PRINTF(1);  /* Escaped, and ended with a newline. */
tsr_sink tsr_cli_stdout(void);
tsr_status tsr_cli_output_status(tsr_error *err);
tsr_status tsr_cli_flush(tsr_error *err);

/* Escaped lines on stderr. --quiet silences remarks, but not warnings. */
void tsr_cli_remark(const char *format, ...) TSR_CLI_PRINTF(1);
void tsr_cli_warn(const char *format, ...) TSR_CLI_PRINTF(1);
void tsr_cli_set_quiet(bool quiet);

/** The columns of the terminal on `descriptor`, or 80. */
unsigned tsr_cli_columns(int descriptor);

/** Shows one line on a terminal's stderr until anything else is printed. NULL erases it. */
void tsr_cli_status_line(const char *text);

/* ---- One JSON document on stdout (json.c). `key` is NULL at the top and inside an array. ---- */

void tsr_cli_json_lines(bool wanted); /* For a stream of documents, each on one line. */
void tsr_cli_json_object(const char *key);
void tsr_cli_json_array(const char *key);
void tsr_cli_json_end(void);
void tsr_cli_json_finish(void); /* Ends all that is open, so that even a failed command leaves valid JSON. */
void tsr_cli_json_literal(const char *key, const char *literal);
void tsr_cli_json_string(const char *key, const char *text); /* NULL gives null. */
void tsr_cli_json_text(const char *key, const char *text, size_t size);
void tsr_cli_json_hex(const char *key, const void *data, size_t size);
void tsr_cli_json_bool(const char *key, bool value);
void tsr_cli_json_count(const char *key, uint64_t value);
void tsr_cli_json_counts(const char *key, const uint64_t *values, size_t count);
void tsr_cli_json_real(const char *key, double value); /* "nan", "inf" and "-inf" are strings. */

/* ---- Aligned columns on stdout, in bounded memory (table.c) ---- */

#define CLI_MAX_COLUMNS 8

typedef struct cli_table {
    const char *alignment; /* 'l' or 'r' for each column. The rest starts as zero. */
    size_t widths[CLI_MAX_COLUMNS];
    char *cells; /* Rows not yet printed, as strings end to end. */
    size_t size, capacity;
} cli_table;

tsr_status tsr_cli_table_add(cli_table *table, const char *const *cells, tsr_error *err);
void tsr_cli_table_end(cli_table *table); /* Prints what is left, and frees it. */

#define CLI_ROW(table, err, ...) tsr_cli_table_add((table), (const char *[CLI_MAX_COLUMNS]){__VA_ARGS__}, (err))

#endif
