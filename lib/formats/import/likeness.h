/* Tells another copy of the model that has been read from weights that go with it. */
#ifndef TSR_FORMATS_IMPORT_LIKENESS_H
#define TSR_FORMATS_IMPORT_LIKENESS_H

#include "formats/format.h"

/* Whether the file or shard index at `path` can be read, and has no tensor of a name that `source` has read. */
bool tsr_source_is_distinct_from(const tsr_source *source, const char *path);

#endif
