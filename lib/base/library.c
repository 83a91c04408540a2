/* The version, status names and error messages. */
#include <stdarg.h>
#include <stdio.h>

#include "base/base.h"

const char *tsr_version(void) {
    return TSR_VERSION;
}

void tsr_free(void *memory) {
    free(memory);
}

const char *tsr_status_name(tsr_status status) {
    static const char *const names[] = {
        [TSR_OK] = "ok",
        [TSR_ERR_ARGUMENT] = "bad argument",
        [TSR_ERR_MEMORY] = "out of memory",
        [TSR_ERR_IO] = "I/O error",
        [TSR_ERR_NOT_FOUND] = "not found",
        [TSR_ERR_EXISTS] = "already exists",
        [TSR_ERR_NOT_A_STORE] = "not a store",
        [TSR_ERR_CORRUPT] = "damaged",
        [TSR_ERR_UNSUPPORTED] = "unsupported",
        [TSR_ERR_CONFLICT] = "conflict",
        [TSR_ERR_CANCELLED] = "cancelled",
        [TSR_ERR_OUTCOME_UNKNOWN] = "outcome unknown",
        [TSR_ERR_DTYPE] = "wrong dtype",
        [TSR_ERR_SHAPE] = "bad shape",
        [TSR_ERR_RANGE] = "out of range",
        [TSR_ERR_NEEDS_COPY] = "needs a copy",
        [TSR_ERR_BUFFER] = "output too short",
        [TSR_ERR_EMPTY] = "empty input",
        [TSR_ERR_SCALE] = "bad scale",
        [TSR_ERR_NOT_FINITE] = "not finite",
        [TSR_ERR_QUANT] = "bad quantization",
        [TSR_ERR_TRUNCATED] = "truncated",
        [TSR_ERR_FORMAT] = "malformed",
        [TSR_ERR_LIMIT] = "over a limit",
        [TSR_ERR_DEVICE] = "device error",
        [TSR_ERR_REFUSED] = "refused",
        [TSR_ERR_UNREACHABLE] = "unreachable",
    };
    return (size_t)status < TSR_COUNT_OF(names) ? names[status] : "unknown status";
}

tsr_status tsr_fail(tsr_error *err, tsr_status status, const char *format, ...) {
    if (!err)
        return status;
    char message[sizeof err->message]; /* The arguments may point into err->message. */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(err->message, message, strlen(message) + 1);
    err->status = status;
    err->system_error = 0;
    return status;
}
