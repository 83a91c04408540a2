/* DTensor and ShardedTensor, of which torch.save writes only what the calling rank holds. */
#ifndef TSR_FORMATS_PYTORCH_SHARDED_H
#define TSR_FORMATS_PYTORCH_SHARDED_H

#include "formats/pytorch/checkpoint.h"

bool tsr_torch_is_sharded(tsr_py value);

/* Adds this rank's part, for the framework to join with the others'. */
tsr_status tsr_torch_add_sharded(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name, bool *added);

#endif
