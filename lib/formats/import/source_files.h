/* The files that a source has mapped. A file may name others, but only inside its own model. */
#ifndef TSR_FORMATS_IMPORT_SOURCE_FILES_H
#define TSR_FORMATS_IMPORT_SOURCE_FILES_H

#include "base/bytes.h"
#include "formats/format.h"

/* Maps a file, or copies a pipe to a temporary one, once for each path. */
tsr_status tsr_source_map(tsr_source *source, const char *path, const tsr_file **out, tsr_error *err);
bool tsr_source_has_read(const tsr_source *source, const char *path);

/* Says that a reader has taken the tensors of this sibling, so that it is not read again or reported as left out. */
void tsr_source_mark_read(const tsr_file *file);
void tsr_source_unmap_all(tsr_source *source);

/* Whether a resolved path is inside a directory. A Hugging Face cache keeps its files as links into blobs/, so that
 * counts too: the repository's own, or the one that all repositories share. */
bool tsr_belongs_to_directory(const char *resolved, const char *directory);

/* The same for the directory of `file`, before or after links are followed. */
bool tsr_belongs_to_model(const char *resolved, const tsr_file *file);

/* The modules.json in a directory whose path ends with a slash, or no bytes. */
tsr_bytes tsr_source_map_modules(tsr_source *source, const char *directory);

/* Maps a file that `file` names, once however often it is asked for. The name is untrusted: it must be relative and
 * stay inside the directory of `file`, as must a symlink unless it leads to a blob of the same Hugging Face cache.
 * `name_size` is as in tsr_entry. Returns TSR_ERR_NOT_FOUND or TSR_ERR_FORMAT. */
tsr_status tsr_source_open_sibling(tsr_source *source, const tsr_file *file, const char *name, size_t name_size,
                                   const tsr_file **out, tsr_error *err);

#endif
