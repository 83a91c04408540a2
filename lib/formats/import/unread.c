#include "formats/import/unread.h"

#include <stdio.h>

#include "formats/import/builder.h"
#include "formats/import/source_state.h"
#include "formats/syntax/message.h"

#define LONGEST_PADDING (4 * TSR_KIB)  /* Of a file that is itself shorter. */
#define LONGEST_TRAILER (64 * TSR_KIB) /* Such as a signature. */
#define MAGIC_SIZE 8

tsr_status tsr_source_pass_over(tsr_source *source, tsr_error *err, const char *what, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, what);
    (void)vsnprintf(text, sizeof text, what, arguments);
    va_end(arguments);
    if (!source->options.skip_unsupported)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "%s; --skip-unsupported takes the rest", text);
    tsr_source_remark(source, "%s: left unread: %s", source->inputs[source->info.file_count - 1].file->path, text);
    return TSR_OK;
}

/* The format of a file that starts in the gap: at once, after padding, or soon and with the same magic as the first. */
static const tsr_format *find_joined(const tsr_source *source, const tsr_file *file, const uint8_t *gap, uint64_t size,
                                     uint64_t blank) {
    const uint8_t *starts[] = {
        gap, gap + blank, memmem(gap, tsr_min(size, LONGEST_TRAILER), file->data, tsr_min(file->size, MAGIC_SIZE))};
    const tsr_format *format = NULL;
    for (size_t i = 0; i < TSR_COUNT_OF(starts) && starts[i] && !format; i++)
        format =
            source->recognize(&(tsr_file){.path = "", .data = starts[i], .size = file->data + file->size - starts[i]});
    return format;
}

tsr_status tsr_source_check_gap(tsr_source *source, const tsr_file *file, uint64_t offset, uint64_t size,
                                tsr_error *err) {
    uint64_t blank = 0, rest = file->size - size;
    while (blank < size && (file->data[offset + blank] == '\0' || file->data[offset + blank] == '\n'))
        blank++;
    if (blank == size && size <= tsr_max(rest, LONGEST_PADDING))
        return TSR_OK;

    const tsr_format *joined = find_joined(source, file, file->data + offset, size, blank);
    if (!joined && size <= tsr_min(rest, LONGEST_TRAILER)) {
        tsr_source_remark(source, "%s: ignored %" PRIu64 " byte%s after the data", file->path, size, tsr_plural(size));
        return TSR_OK;
    }
    return tsr_source_pass_over(source, err, "the %" PRIu64 " bytes from byte %" PRIu64 " %s%s%s", size, offset,
                                joined ? "are a second file, in " : "belong to nothing that the file describes",
                                joined ? joined->info.name : "", joined ? ", that was joined to the first" : "");
}

tsr_status tsr_source_check_tail(tsr_source *source, const tsr_file *file, uint64_t end, tsr_error *err) {
    return end < file->size ? tsr_source_check_gap(source, file, end, file->size - end, err) : TSR_OK;
}

tsr_status tsr_source_check_share(tsr_source *source, uint64_t unread, uint64_t total, const char *where,
                                  tsr_error *err) {
    if (unread <= tsr_max(total / 2, LONGEST_PADDING))
        return TSR_OK;
    return tsr_source_pass_over(source, err, "%" PRIu64 " of its %" PRIu64 " bytes are %s", unread, total, where);
}
