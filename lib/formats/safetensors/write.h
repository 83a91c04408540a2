/* Writes safetensors as its reference library does, in one file or in the Hub's shards. */
#ifndef TSR_FORMATS_SAFETENSORS_WRITE_H
#define TSR_FORMATS_SAFETENSORS_WRITE_H

#include "formats/format.h"

/* As `accepts` and `write` in tsr_format. */
tsr_status tsr_safetensors_accepts(const char *name, const tsr_tensor *header, tsr_error *err);
tsr_status tsr_safetensors_write(tsr_export_job *job, tsr_error *err);

#endif
