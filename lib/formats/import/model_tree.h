/* Walks a model's directory, once its weights have been read, and adds all that is not weights as side files. */
#ifndef TSR_FORMATS_IMPORT_MODEL_TREE_H
#define TSR_FORMATS_IMPORT_MODEL_TREE_H

#include "formats/format.h"

#define TSR_LIMIT_SIDE_FILE (256 * TSR_MIB)
#define TSR_LIMIT_SIDE_FILE_BYTES (1024 * TSR_MIB) /* Of all in one directory. */
#define TSR_LIMIT_SIDE_FILES 10000

/* `root` ends with a slash. What cannot be kept is named in a remark. */
tsr_status tsr_source_read_tree(tsr_source *source, const char *root, tsr_error *err);

/* Whether the weights at `path`, a file or a folder, were kept as side files. */
bool tsr_source_kept_weights(const tsr_source *source, const char *path);

/* Whether a file's name says that it holds a trainer's state, or a tokenizer, whatever its format. */
bool tsr_is_training_state(const char *name);

#endif
