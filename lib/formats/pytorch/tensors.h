/* The calls with which PyTorch rebuilds a dense tensor, read as descriptions of a view of a storage. */
#ifndef TSR_FORMATS_PYTORCH_TENSORS_H
#define TSR_FORMATS_PYTORCH_TENSORS_H

#include "formats/pytorch/checkpoint.h"

/* Whether `value` is a dense tensor or a bare storage. */
bool tsr_torch_is_tensor(tsr_py value);
tsr_status tsr_torch_add_tensor(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name, bool *added);

#endif
