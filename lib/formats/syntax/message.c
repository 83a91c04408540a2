#include "formats/syntax/message.h"

#include <stdio.h>

void tsr_name_list_add(tsr_name_list *list, const char *name, size_t size) {
    size_t used = strlen(list->text);
    if (list->count++ < 5) {
        (void)snprintf(list->text + used, sizeof list->text - used, "%s%.*s", used ? ", " : "", (int)tsr_min(size, 100),
                       name);
        list->shown++;
    }
}

const char *tsr_name_list_finish(tsr_name_list *list) {
    size_t used = strlen(list->text);
    if (list->count > list->shown)
        (void)snprintf(list->text + used, sizeof list->text - used, " and %zu more", list->count - list->shown);
    return list->text;
}

tsr_status tsr_in_context(tsr_status status, tsr_error *err, const char *format, ...) {
    if (status == TSR_OK || status == TSR_ERR_CANCELLED || !err)
        return status;
    char context[sizeof err->message / 2];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    int system_error = err->system_error;
    tsr_fail(err, status, "%s: %s", context, err->message);
    err->system_error = system_error;
    return status;
}

void tsr_remark(const tsr_remarks *remarks, const char *format, va_list arguments) {
    if (!remarks->note)
        return;
    char message[sizeof(tsr_error)];
    (void)vsnprintf(message, sizeof message, format, arguments);
    remarks->note(remarks->context, message);
}
