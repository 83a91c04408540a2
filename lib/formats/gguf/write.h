/* Writes GGUF version 3, little-endian. */
#ifndef TSR_FORMATS_GGUF_WRITE_H
#define TSR_FORMATS_GGUF_WRITE_H

#include "formats/format.h"

/* As `accepts`, `accepts_in_model` and `write` in tsr_format. */
tsr_status tsr_gguf_accepts(const char *name, const tsr_tensor *header, tsr_error *err);
tsr_status tsr_gguf_accepts_in_model(const tsr_export_meta *meta, const tsr_tensor *header, tsr_error *err);
tsr_status tsr_gguf_write(tsr_export_job *job, tsr_error *err);

#endif
