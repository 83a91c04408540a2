/* The form of torch.save before release 1.6: a run of pickles, then the storages. */
#ifndef TSR_FORMATS_PYTORCH_LEGACY_H
#define TSR_FORMATS_PYTORCH_LEGACY_H

#include "formats/pytorch/checkpoint.h"

bool tsr_torch_is_legacy(const tsr_file *file);

/* Reads the pickle in checkpoint->file and finds its storages. Free the checkpoint even after a failure. */
tsr_status tsr_torch_legacy_read(tsr_checkpoint *checkpoint);

#endif
