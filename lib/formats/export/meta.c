#include "formats/export/meta.h"

#include <jansson.h>

#include "tensor/llama_cpp.h"

#define QUANTIZATION "quantization_config"

typedef struct tsr_export_entry entry;

tsr_status tsr_export_meta_fill(tsr_export_meta *meta, const tsr_meta *stored, tsr_error *err) {
    meta->count = 0;
    TSR_TRY(tsr_reserve(&meta->entries, &meta->capacity, stored->count + 1, sizeof(entry), err));
    while (tsr_meta_at(stored, meta->count, &meta->entries[meta->count].key, &meta->entries[meta->count].value))
        meta->count++;
    return TSR_OK;
}

bool tsr_export_meta_at(const tsr_export_meta *meta, size_t index, const char **key, tsr_value *value) {
    if (index >= meta->count)
        return false;
    *key = meta->entries[index].key;
    *value = meta->entries[index].value;
    return true;
}

static int compare_key(const void *key, const void *element) {
    return strcmp(key, ((const entry *)element)->key);
}

static entry *find(const tsr_export_meta *meta, const char *key) {
    return meta->count > 0 ? bsearch(key, meta->entries, meta->count, sizeof(entry), compare_key) : NULL;
}

bool tsr_export_meta_get(const tsr_export_meta *meta, const char *key, tsr_value *value) {
    const entry *found = find(meta, key);
    if (found)
        *value = found->value;
    return found != NULL;
}

void tsr_export_meta_drop(tsr_export_meta *meta, const char *key) {
    entry *found = find(meta, key);
    if (found)
        memmove(found, found + 1, (size_t)(meta->entries + --meta->count - found) * sizeof(entry));
}

tsr_status tsr_export_meta_add(tsr_export_meta *meta, const char *key, const tsr_value *value, tsr_error *err) {
    if (find(meta, key))
        return TSR_OK;
    TSR_TRY(tsr_reserve(&meta->entries, &meta->capacity, meta->count + 1, sizeof(entry), err));
    size_t at = meta->count++;
    for (; at > 0 && strcmp(meta->entries[at - 1].key, key) > 0; at--)
        meta->entries[at] = meta->entries[at - 1];
    meta->entries[at] = (entry){key, *value};
    return TSR_OK;
}

/* transformers looks at the top of a configuration, and in that of a multimodal model's text. */
tsr_status tsr_config_drop_quantization(tsr_value *config, tsr_arena *arena, tsr_error *err) {
    json_error_t problem;
    json_t *root = json_loadb(config->data, config->size, 0, &problem);
    if (!root && memmem(config->data, config->size, QUANTIZATION, strlen(QUANTIZATION)))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "cannot take " QUANTIZATION " out of config.json: line %d: %s",
                        problem.line, problem.text);
    bool found = json_object_del(root, QUANTIZATION) == 0;
    found |= json_object_del(json_object_get(root, "text_config"), QUANTIZATION) == 0;
    char *text = found ? json_dumps(root, JSON_INDENT(2)) : NULL;
    json_decref(root);
    if (!found)
        return TSR_OK;
    config->size = text ? strlen(text) : 0;
    config->data = text ? tsr_arena_copy(arena, text, config->size) : NULL;
    free(text);
    return config->data ? TSR_OK : tsr_out_of_memory(err);
}

tsr_status tsr_export_meta_drop_quantization(tsr_export_meta *meta, tsr_arena *arena, tsr_error *err) {
    tsr_export_meta_drop(meta, QUANTIZATION);
    tsr_export_meta_drop(meta, "_quantization_metadata"); /* ComfyUI's. */
    entry *config = find(meta, "config.json");
    return config && !config->value.is_array ? tsr_config_drop_quantization(&config->value, arena, err) : TSR_OK;
}

void tsr_export_meta_set_file_type(tsr_export_meta *meta, tsr_dtype to, bool dequantized) {
    entry *type = find(meta, TSR_FILE_TYPE_KEY);
    if (type)
        tsr_llama_cpp_retype(&type->value, to, dequantized);
}
