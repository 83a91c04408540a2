/* A directory of torch.distributed.checkpoint. Its index, .metadata, is a pickle that lists the items of a flattened
 * state. Each plain value, and each box of a tensor, is an archive of torch.save somewhere in a rank's .distcp file. */
#ifndef TSR_FORMATS_PYTORCH_DISTRIBUTED_H
#define TSR_FORMATS_PYTORCH_DISTRIBUTED_H

#include "formats/format.h"

bool tsr_distcp_is_index(const tsr_file *file);

/* Goes by the name: one of these with a single item looks like any file of torch.save. */
bool tsr_distcp_is_part(const tsr_file *file);

/* Adds the whole checkpoint. */
tsr_status tsr_distcp_read(tsr_source *source, const tsr_file *index, tsr_error *err);

/* Fails, and says what to import instead, or what is missing. */
tsr_status tsr_distcp_refuse_part(tsr_source *source, const tsr_file *file, tsr_error *err);

#endif
