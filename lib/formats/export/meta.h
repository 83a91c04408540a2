/* Metadata on its way out, which unlike a store's can be corrected. */
#ifndef TSR_FORMATS_EXPORT_META_H
#define TSR_FORMATS_EXPORT_META_H

#include "base/arena.h"
#include "tsrdb.h"

/* Starts zeroed. It borrows its keys and values, which are in byte order of keys. The owner frees `entries`. */
typedef struct tsr_export_meta {
    struct tsr_export_entry {
        const char *key;
        tsr_value value;
    } * entries;
    size_t count, capacity;
} tsr_export_meta;

/* Replaces the entries with those of `stored`. */
tsr_status tsr_export_meta_fill(tsr_export_meta *meta, const tsr_meta *stored, tsr_error *err);

/* As tsr_meta_at and tsr_meta_get. */
bool tsr_export_meta_at(const tsr_export_meta *meta, size_t index, const char **key, tsr_value *value);
bool tsr_export_meta_get(const tsr_export_meta *meta, const char *key, tsr_value *value);

void tsr_export_meta_drop(tsr_export_meta *meta, const char *key);

/* Does nothing if the key is there. */
tsr_status tsr_export_meta_add(tsr_export_meta *meta, const char *key, const tsr_value *value, tsr_error *err);

/* Takes `quantization_config` out of the text of a config.json. A new text goes in the arena. */
tsr_status tsr_config_drop_quantization(tsr_value *config, tsr_arena *arena, tsr_error *err);

/* Removes what would tell a loader to expect codes and scales. New values go in the arena. */
tsr_status tsr_export_meta_drop_quantization(tsr_export_meta *meta, tsr_arena *arena, tsr_error *err);

/* Corrects GGUF's general.file_type for tensors that were cast, or also dequantized, to `to`. */
void tsr_export_meta_set_file_type(tsr_export_meta *meta, tsr_dtype to, bool dequantized);

#endif
