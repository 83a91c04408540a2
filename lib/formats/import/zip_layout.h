/* Where a ZIP archive lies in its file. libzip does not tell, and reads one archive of several without a word. */
#ifndef TSR_FORMATS_IMPORT_ZIP_LAYOUT_H
#define TSR_FORMATS_IMPORT_ZIP_LAYOUT_H

#include "formats/format.h"

/* How many of the file's bytes belong to no member, directory or padding of its archive of `members` members. */
uint64_t tsr_zip_stray_bytes(const tsr_file *file, uint64_t members);

/* Whether the file ends with an archive that counts its offsets from somewhere after the file's start. */
bool tsr_zip_is_appended(const tsr_file *file);

#endif
