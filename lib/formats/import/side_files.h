/* The side files that a source brings along with its tensors. */
#ifndef TSR_FORMATS_IMPORT_SIDE_FILES_H
#define TSR_FORMATS_IMPORT_SIDE_FILES_H

#include "base/bytes.h"
#include "formats/format.h"

/* False if the options leave side files out. */
bool tsr_source_wants_files(const tsr_source *source);

/* Why no store can hold a side file at this path under the source's prefix, or NULL. */
const char *tsr_source_path_objection(const tsr_source *source, const char *path);

/* Adds a side file, in the folder of the source's prefix if it has one. The path is copied, and the contents must last
 * as long as the source. Of two at one path the later wins, with a remark if they differ. */
tsr_status tsr_source_add_file(tsr_source *source, const char *path, tsr_bytes contents, tsr_error *err);

/* Adds the graph of the model in `file`, which is being read. */
tsr_status tsr_source_add_graph(tsr_source *source, const tsr_file *file, tsr_bytes graph, tsr_error *err);

/* Whether a glob picks tensors, so that a graph might lack some. */
bool tsr_source_is_partial(const tsr_source *source);

/* Whether the latest tsr_source_add took its tensor. */
bool tsr_source_took_last(const tsr_source *source);

/* Leaves one side file for each path, once all are added. */
void tsr_source_settle_files(tsr_source *source);

tsr_status tsr_source_put_files(const tsr_source *source, tsr_txn *txn, const char *collection, tsr_error *err);

#endif
