#include "formats/syntax/message.h"

#include <stdio.h>
#include <unistd.h>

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

tsr_shape_text tsr_describe_shape(uint32_t rank, const uint64_t *shape) {
    tsr_shape_text out = {"["};
    size_t used = 1;
    for (uint32_t axis = 0; axis < rank && axis < TSR_MAX_RANK; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRIu64, axis ? ", " : "", shape[axis]);
    out.text[used] = ']';
    return out;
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

int tsr_write_fully(int fd, const void *data, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(fd, (const uint8_t *)data + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return errno;
        done += written < 0 ? 0 : (size_t)written;
    }
    return 0;
}
