/* Runs the right format's reader on a file, or on every shard that an index names. */
#ifndef TSR_FORMATS_IMPORT_READ_H
#define TSR_FORMATS_IMPORT_READ_H

#include "formats/format.h"

/* Reads a file, with the other parts of its set. */
tsr_status tsr_source_read_file(tsr_source *source, const tsr_file *file, tsr_error *err);

/* Reads the shards that the index in `file` names. */
tsr_status tsr_source_read_index(tsr_source *source, const tsr_file *file, tsr_error *err);

/* Whether this is a sound shard index, none of whose shards exists. */
bool tsr_index_is_bare(const char *path);

/* Reads a file or a shard index. */
tsr_status tsr_source_read_path(tsr_source *source, const char *path, tsr_error *err);

#endif
