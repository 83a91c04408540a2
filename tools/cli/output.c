/* Standard output and standard error. */
#include "output.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>

#define LINE_CAPACITY 4096 /* Above the longest error message. */

static int write_error; /* The errno of the first failed write to stdout, which stdio does not keep. */
static bool silenced, status_shown;

static void note_write(bool succeeded) {
    if (!succeeded && !write_error)
        write_error = errno;
}

void tsr_cli_status_line(const char *text) {
    if (text ? !silenced : status_shown) {
        (void)fprintf(stderr, "\r%s\033[K", text ? text : "");
        (void)fflush(stderr);
        status_shown = text != NULL;
    }
}

void tsr_cli_write(const void *data, size_t size) {
    tsr_cli_status_line(NULL);
    if (!write_error && size > 0)
        note_write(fwrite_unlocked(data, 1, size, stdout) == size);
}

void tsr_cli_print(const char *format, ...) {
    tsr_cli_status_line(NULL);
    va_list arguments;
    va_start(arguments, format);
    note_write(vprintf(format, arguments) >= 0);
    va_end(arguments);
}

static void write_stderr(const void *data, size_t size) {
    tsr_cli_status_line(NULL);
    note_write(fflush(stdout) == 0); /* Keeps the order when both go to one place. */
    (void)fwrite(data, 1, size, stderr);
}

__attribute__((format(printf, 2, 0))) static void write_line(cli_writer write, const char *format, va_list arguments) {
    char line[LINE_CAPACITY];
    (void)vsnprintf(line, sizeof line, format, arguments);
    tsr_cli_escape(line, strlen(line), CLI_TERMINAL, write);
    write("\n", 1);
}

void tsr_cli_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(tsr_cli_write, format, arguments);
    va_end(arguments);
}

void tsr_cli_remark(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!silenced)
        write_line(write_stderr, format, arguments);
    va_end(arguments);
}

void tsr_cli_warn(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(write_stderr, format, arguments);
    va_end(arguments);
}

void tsr_cli_set_quiet(bool quiet) {
    silenced = quiet;
}

tsr_status tsr_cli_output_status(tsr_error *err) {
    return write_error ? tsr_fail_system(err, write_error, "write to", "standard output") : TSR_OK;
}

tsr_status tsr_cli_flush(tsr_error *err) {
    note_write(fflush(stdout) == 0);
    return tsr_cli_output_status(err);
}

static tsr_status write_piece(void *context, const void *data, size_t size, tsr_error *err) {
    (void)context;
    tsr_cli_write(data, size);
    return tsr_cli_output_status(err);
}

tsr_sink tsr_cli_stdout(void) {
    return (tsr_sink){.write = write_piece};
}

unsigned tsr_cli_columns(int descriptor) {
    struct winsize window = {0};
    return ioctl(descriptor, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
}
