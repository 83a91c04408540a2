/* Exports a pack. */
#ifndef TSR_FORMATS_PACK_WRITE_H
#define TSR_FORMATS_PACK_WRITE_H

#include "formats/format.h"

tsr_status tsr_write_pack(tsr_export_job *job, tsr_error *err);

#endif
