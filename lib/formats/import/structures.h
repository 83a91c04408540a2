/* Keeps the nesting and plain values of all, where several files, or a file and a collection, each have some. */
#ifndef TSR_FORMATS_IMPORT_STRUCTURES_H
#define TSR_FORMATS_IMPORT_STRUCTURES_H

#include "formats/import/source_state.h"

/* Gives all of a source's structures that share a key their merged value. The metadata must be in order. */
tsr_status tsr_source_merge_structures(tsr_source *source, tsr_error *err);

/* Sets a key of the collection. A structure is merged into the one that is there. */
tsr_status tsr_put_collection_meta(tsr_txn *txn, const char *collection, const tsr_meta_entry *entry, tsr_error *err);

#endif
