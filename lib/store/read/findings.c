#include "store/read/findings.h"

#include <stdarg.h>
#include <stdio.h>

void tsr_notify(const tsr_observer *observer, tsr_finding finding, const char *format, ...) {
    if (!observer->finding)
        return;
    char message[2 * sizeof(tsr_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    finding.message = message;
    observer->finding(observer->context, &finding);
}
