/* Brings a file, a pipe or a producer's bytes into memory as one read-only mapping. */
#ifndef TSR_FORMATS_IMPORT_MAPPED_FILE_H
#define TSR_FORMATS_IMPORT_MAPPED_FILE_H

#include "formats/format.h"
#include "formats/import/file_stamp.h"

/* Maps file->path, and fills in the rest. A pipe is first copied to a temporary file, and gets no stamp. */
tsr_status tsr_map_input(tsr_file *file, tsr_file_stamp *stamp, tsr_error *err);

/* Maps what a producer gives, through an unlinked temporary file. */
tsr_status tsr_map_produced(tsr_producer produce, void *context, tsr_file *out, tsr_error *err);

/* Releases either kind. A zeroed file is fine. */
void tsr_file_unmap(tsr_file *file);

#endif
