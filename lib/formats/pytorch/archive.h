/* The zip form of torch.save, which TorchScript uses too. */
#ifndef TSR_FORMATS_PYTORCH_ARCHIVE_H
#define TSR_FORMATS_PYTORCH_ARCHIVE_H

#include "formats/pytorch/checkpoint.h"

tsr_match tsr_torch_archive_probe(const tsr_file *file);

/* Reads the pickle in checkpoint->file and finds its storages, and likewise for TorchScript's `constants` unless that
 * is NULL. Free both even after a failure. */
tsr_status tsr_torch_archive_read(tsr_checkpoint *checkpoint, tsr_checkpoint *constants);

#endif
