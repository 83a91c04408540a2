/* transformers converts weights to the dtype that config.json names, so a name that is out of date costs precision. */
#ifndef TSR_FORMATS_DIRECTORY_CONFIG_DTYPE_H
#define TSR_FORMATS_DIRECTORY_CONFIG_DTYPE_H

#include "formats/export/job.h"

/* Corrects the folder's configuration, with a remark, if none of the job's tensors has the dtype that it names. */
tsr_status tsr_correct_config_dtype(tsr_exporter *self, const char *folder, tsr_error *err);

#endif
