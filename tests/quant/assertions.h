/* Assertions on the status and the message of a call that was given `&err`. */
#ifndef TSR_TEST_QUANT_ASSERTIONS_H
#define TSR_TEST_QUANT_ASSERTIONS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/base.h"

static tsr_error err;

#define assert_ok(call)                  \
    do {                                 \
        if ((call) != TSR_OK)            \
            fail_msg("%s", err.message); \
    } while (0)

#define assert_refused(call, status, text) check_refusal((call), (status), (text), __FILE__, __LINE__)

static inline void check_refusal(tsr_status found, tsr_status expected, const char *text, const char *file, int line) {
    if (found != expected || !strstr(err.message, text))
        fail_msg("%s:%d: expected %s with \"%s\", found %s with \"%s\"", file, line, tsr_status_name(expected), text,
                 tsr_status_name(found), err.message);
}

#endif
