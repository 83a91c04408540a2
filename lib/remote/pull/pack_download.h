/* Downloads the pack at a remote's URL. */
#ifndef TSR_REMOTE_PULL_PACK_DOWNLOAD_H
#define TSR_REMOTE_PULL_PACK_DOWNLOAD_H

#include "remote/pull/spool_folder.h"

/* Goes on from where an earlier try stopped, and opens the pack, verified whole. */
tsr_status tsr_download_pack(tsr_remote *remote, const tsr_spool_folder *folder, tsr_store **out, tsr_error *err);

#endif
