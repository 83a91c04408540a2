/* PyTorch's dtypes, and the storages that its persistent ids refer to. */
#ifndef TSR_FORMATS_PYTORCH_STORAGES_H
#define TSR_FORMATS_PYTORCH_STORAGES_H

#include "formats/pytorch/checkpoint.h"

/* The dtype of a global such as torch.float32. */
bool tsr_torch_dtype(tsr_py global, tsr_dtype *out);

/* Fills in the storages that the pickle refers to, all but where their bytes are. */
tsr_status tsr_storages_collect(tsr_checkpoint *checkpoint);

/* Or NULL. */
tsr_storage *tsr_storage_find(const tsr_checkpoint *checkpoint, tsr_py key);

/* Whether `value` is a sound reference to a storage. */
bool tsr_storage_resolve(const tsr_checkpoint *checkpoint, tsr_py value, tsr_storage_id *id, tsr_storage **storage);

#endif
