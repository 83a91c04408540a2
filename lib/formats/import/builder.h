/* What a format's reader calls to fill a source with tensors and metadata. */
#ifndef TSR_FORMATS_IMPORT_BUILDER_H
#define TSR_FORMATS_IMPORT_BUILDER_H

#include "formats/import/entry.h"

/* Checks and adds a tensor. One whose name or rank no store can hold counts as unsupported. Two tensors of one name in
 * one file fail the source once the reader has returned. */
tsr_status tsr_source_add(tsr_source *source, const tsr_entry *given, tsr_error *err);

/* Reports an item that cannot be a tensor, for a reason such as "it holds strings". Fails, naming it, unless the
 * options skip such items or the glob leaves it out. `name` and `name_size` are as in tsr_entry. */
tsr_status tsr_source_unsupported(tsr_source *source, const char *name, size_t name_size, tsr_error *err,
                                  const char *reason, ...) __attribute__((format(printf, 5, 6)));

typedef enum { TSR_META_COLLECTION, TSR_META_LAST_TENSOR /* Of the latest tsr_source_add. */ } tsr_meta_owner;

/* Sets a metadata key, copying key and value. `key_size` is as name_size in tsr_entry. */
tsr_status tsr_source_set_meta(tsr_source *source, tsr_meta_owner owner, const char *key, size_t key_size,
                               const tsr_value *value, tsr_error *err);

/* For a sound file that may be listed and read, but would pass for a whole model in a store: tsr_import then fails with
 * `reason`, which must last. If the options skip unsupported items, it is only a remark. */
void tsr_source_forbid_import(tsr_source *source, const char *reason);

void tsr_source_remark(tsr_source *source, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Zeroed, 8-byte aligned memory that lasts as long as the source, or NULL. */
void *tsr_source_alloc(tsr_source *source, size_t size);

/* Has release(context) called when the source is freed, last first and before its files are unmapped; or at once, if
 * this fails. */
tsr_status tsr_source_defer(tsr_source *source, void (*release)(void *context), void *context, tsr_error *err);

/* Fails if one more tensor, of `size` bytes, would pass a limit. */
tsr_status tsr_source_check_limits(const tsr_source *source, uint64_t size, tsr_error *err);

/* Fails as tsr_source_add would for a header whose quantization or shard contradicts it. */
tsr_status tsr_header_check(const tsr_tensor *header, const char *name, tsr_error *err);

/* Tells the shard index, if there is one, that the file holds `name`, though it was not added under that name. */
void tsr_source_mention(tsr_source *source, const char *name, size_t name_size);

#endif
