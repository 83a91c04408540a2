/* The side files of an export: which go with its tensors, and what they hold once those are converted. */
#ifndef TSR_FORMATS_EXPORT_SIDE_FILES_H
#define TSR_FORMATS_EXPORT_SIDE_FILES_H

#include "formats/export/job.h"

/* The file at `path` in `folder`, which is empty or ends with a slash; or NULL. */
tsr_export_file *tsr_export_find_file(const tsr_export_job *job, const char *folder, const char *path);

/* Verified, and borrowed from the job. A configuration no longer speaks of the codes that were dequantized. */
tsr_status tsr_export_read_file(tsr_export_job *job, tsr_export_file *file, tsr_bytes *out, tsr_error *err);

/* Fills job.files, which tsr_exporter_free_files must follow whatever the result. */
tsr_status tsr_exporter_list_files(tsr_exporter *self, tsr_error *err);
void tsr_exporter_free_files(tsr_exporter *self);

#endif
