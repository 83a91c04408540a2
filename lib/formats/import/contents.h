/* A source's tensors and metadata, sorted for lookup once its readers have run. */
#ifndef TSR_FORMATS_IMPORT_CONTENTS_H
#define TSR_FORMATS_IMPORT_CONTENTS_H

#include "formats/import/source_state.h"

/* Sorts what the readers found, and keeps one of each name or key that came twice. */
tsr_status tsr_source_finish(tsr_source *source, tsr_error *err);

/* The metadata of a record, or of the collection for NULL. */
const tsr_meta_entry *tsr_source_meta(const tsr_source *source, const tsr_record *record, size_t *count);

#endif
