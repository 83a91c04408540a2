/* Walks a checkpoint's values, naming each tensor by its path and describing the rest as `tsrdb.structure`. */
#ifndef TSR_FORMATS_PYTORCH_STRUCTURE_H
#define TSR_FORMATS_PYTORCH_STRUCTURE_H

#include "formats/pytorch/checkpoint.h"

/* Adds the tensors and the structure of a checkpoint, and those of TorchScript's constants unless they are NULL. */
tsr_status tsr_checkpoint_import(tsr_checkpoint *checkpoint, tsr_checkpoint *constants);

#endif
