#include "formats/syntax/reader.h"

#include <stdarg.h>
#include <stdio.h>

void tsr_describe_at(tsr_error *err, tsr_status status, const char *field, uint64_t offset, const char *format, ...) {
    if (!err)
        return;
    char complaint[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
    tsr_fail(err, status, "%s at byte %" PRIu64 " %s", field, offset, complaint);
}
