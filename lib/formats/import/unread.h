/* Bytes of a file that its header does not account for. They may be a second file, or values that would be lost. */
#ifndef TSR_FORMATS_IMPORT_UNREAD_H
#define TSR_FORMATS_IMPORT_UNREAD_H

#include "formats/format.h"

/* For `size` bytes from `offset`, all inside the file, that a reader has no use for. Padding passes, and so does a
 * short trailer, with a remark. Anything else fails with TSR_ERR_FORMAT, unless the options skip unsupported items. */
tsr_status tsr_source_check_gap(tsr_source *source, const tsr_file *file, uint64_t offset, uint64_t size,
                                tsr_error *err);

/* The same for all that follows `end`, which may be past the end of the file. */
tsr_status tsr_source_check_tail(tsr_source *source, const tsr_file *file, uint64_t end, tsr_error *err);

/* For bytes that are scattered through a file: fails in the same way if they are most of `total`. `where` ends the
 * sentence "N of its M bytes are". */
tsr_status tsr_source_check_share(tsr_source *source, uint64_t unread, uint64_t total, const char *where,
                                  tsr_error *err);

/* For a part of the file that the reader itself judges too much to leave: fails in the same way, with these words. */
tsr_status tsr_source_pass_over(tsr_source *source, tsr_error *err, const char *what, ...)
    __attribute__((format(printf, 3, 4)));

#endif
