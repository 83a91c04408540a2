/* Wording for errors and remarks. */
#ifndef TSR_FORMATS_SYNTAX_MESSAGE_H
#define TSR_FORMATS_SYNTAX_MESSAGE_H

#include <stdarg.h>

#include "base/base.h"
#include "tsrdb_formats.h"

/* A few names for a message: "a, b, c and 2 more". Starts zeroed. */
typedef struct {
    char text[640];
    size_t count, shown;
} tsr_name_list;

void tsr_name_list_add(tsr_name_list *list, const char *name, size_t size);
const char *tsr_name_list_finish(tsr_name_list *list);

/* Puts "<context>: " before the message, and keeps system_error. Passes TSR_OK through. */
tsr_status tsr_in_context(tsr_status status, tsr_error *err, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void tsr_remark(const tsr_remarks *remarks, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

static inline const char *tsr_plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

#endif
