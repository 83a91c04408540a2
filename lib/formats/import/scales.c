#include "formats/import/scales.h"

#include "formats/cast.h"
#include "formats/import/builder.h"
#include "formats/import/source_files.h"
#include "formats/syntax/message.h"
#include "tsrdb_quant.h"

#define CONFIG_KEY "config.json"
#define LONGEST_CONFIG TSR_MIB

static tsr_status view_header(const tsr_record *record, tsr_view **out, tsr_error *err) {
    const tsr_tensor header = tsr_record_header(record);
    return tsr_view_wrap(&header, record->name, NULL, NULL, out, err);
}

static tsr_status find_header(void *source, const char *name, tsr_view **out, tsr_error *err) {
    const tsr_record *record = tsr_source_find(source, name);
    return record ? view_header(record, out, err) : TSR_ERR_NOT_FOUND;
}

/* `owner`, unless NULL, gets the codes that the record's scales belong to, or NULL. */
static tsr_status examine(tsr_source *source, const tsr_record *record, tsr_holding *holds, const tsr_record **owner,
                          tsr_error *err) {
    tsr_view *view = NULL, *codes = NULL;
    TSR_TRY(view_header(record, &view, err));
    tsr_status status =
        tsr_view_holds(view, &TSR_SIZED(tsr_siblings, .find = find_header, .context = source), holds, &codes, err);
    if (owner)
        *owner = codes ? tsr_source_find(source, tsr_view_name(codes)) : NULL;
    tsr_view_release(codes);
    tsr_view_release(view);
    return status;
}

tsr_status tsr_source_drop_unasked(tsr_source *source, tsr_error *err) {
    tsr_name_list taken = {0};
    for (size_t i = 0; i < source->info.tensors; i++) {
        tsr_record *record = &source->records[i];
        const tsr_record *owner = NULL;
        tsr_holding holds = TSR_HOLDS_VALUES;
        if (record->unasked)
            TSR_TRY(examine(source, record, &holds, &owner, err));
        if (!owner || owner->unasked)
            continue;
        TSR_TRY(tsr_source_check_limits(source, record->size, err));
        source->info.logical_bytes += record->size;
        record->unasked = false;
        tsr_name_list_add(&taken, record->name, strlen(record->name));
    }
    size_t kept = 0;
    for (size_t i = 0; i < source->info.tensors; i++)
        if (!source->records[i].unasked)
            source->records[kept++] = source->records[i];
    source->info.tensors = kept;
    if (taken.count > 0)
        tsr_source_remark(source, "also took the scales of the quantized weights that match '%s': %s",
                          source->options.glob, tsr_name_list_finish(&taken));
    return TSR_OK;
}

tsr_status tsr_record_cast(tsr_source *source, const tsr_record *record, tsr_dtype to, tsr_dtype *out, tsr_error *err) {
    const tsr_tensor header = tsr_record_header(record);
    tsr_holding holds = TSR_HOLDS_VALUES;
    *out = header.dtype;
    if (header.quant || !tsr_is_wide_float(header.dtype))
        return TSR_OK;
    TSR_TRY(examine(source, record, &holds, NULL, err));
    if (holds == TSR_HOLDS_VALUES)
        *out = tsr_cast_for(source->inputs[record->input].format, record->name, &header, to);
    return TSR_OK;
}

/* ---- The size of tiles, which only a model's configuration records ---- */

typedef struct {
    tsr_source *source;
    const tsr_value *config;
} configured;

static tsr_status find_configured(void *model, const char *name, tsr_view **out, tsr_error *err) {
    return find_header(((configured *)model)->source, name, out, err);
}

static bool give_config(void *model, const char *key, tsr_value *out) {
    *out = *((configured *)model)->config;
    return strcmp(key, CONFIG_KEY) == 0;
}

/* A block of 0, or one longer than its axis, is the whole axis. */
static uint64_t edge_of(const tsr_tensor *weight, uint32_t axis) {
    const uint64_t edge = weight->quant->block[axis];
    return edge ? tsr_min(edge, weight->shape[axis]) : weight->shape[axis];
}

static bool same_tiles(const tsr_view *a, const tsr_view *b) {
    bool same = true;
    for (uint32_t axis = 0; axis < tsr_view_tensor(a)->rank; axis++)
        same &= edge_of(tsr_view_tensor(a), axis) == edge_of(tsr_view_tensor(b), axis);
    return same;
}

/* Whether the shapes alone could not give the tiles of this weight, or might give other ones than `config` does. */
static bool needs_config(tsr_source *source, const tsr_record *record, const tsr_value *config) {
    const tsr_siblings bare = TSR_SIZED(tsr_siblings, .find = find_header, .context = source);
    configured model = {source, config};
    const tsr_siblings told = TSR_SIZED(tsr_siblings, .find = find_configured, .meta = give_config, .context = &model);
    tsr_view *codes = NULL, *guessed = NULL, *known = NULL;
    bool needed = view_header(record, &codes, NULL) == TSR_OK &&
                  tsr_view_with_scales(codes, &told, &known, NULL) == TSR_OK && known != codes &&
                  (tsr_view_with_scales(codes, &bare, &guessed, NULL) != TSR_OK || !same_tiles(guessed, known));
    tsr_view_release(guessed);
    tsr_view_release(known);
    tsr_view_release(codes);
    return needed;
}

/* The config.json in a file's directory, as a string. Its data stays NULL if there is none. */
static tsr_status read_config(tsr_source *source, const tsr_file *beside, tsr_value *out, tsr_error *err) {
    const tsr_file *file = NULL;
    tsr_error unheard;
    if (tsr_source_open_sibling(source, beside, CONFIG_KEY, 0, &file, &unheard) != TSR_OK || file->size == 0 ||
        file->size > LONGEST_CONFIG || !tsr_is_utf8((const char *)file->data, file->size))
        return TSR_OK;
    *out = (tsr_value){TSR_VALUE_STRING, .data = tsr_arena_copy(&source->arena, file->data, file->size),
                       .size = file->size};
    return out->data ? TSR_OK : tsr_out_of_memory(err);
}

tsr_status tsr_source_keep_config(tsr_source *source, tsr_error *err) {
    tsr_value *configs = tsr_source_alloc(source, source->info.file_count * sizeof *configs); /* Typed once sought. */
    if (!configs)
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < source->info.tensors; i++) {
        const tsr_record *record = &source->records[i];
        const tsr_file *file = source->inputs[record->input].file;
        tsr_value *config = &configs[record->input];
        tsr_holding holds = TSR_HOLDS_VALUES;
        if (record->rank >= 2 && tsr_dtype_describe((tsr_dtype)record->dtype)->unit_bytes == 1)
            TSR_TRY(examine(source, record, &holds, NULL, err));
        if (holds != TSR_HOLDS_CODES)
            continue;
        if (config->type != TSR_VALUE_STRING)
            TSR_TRY(read_config(source, file, config, err));
        config->type = TSR_VALUE_STRING;
        if (config->data && needs_config(source, record, config)) {
            tsr_source_remark(source, "kept " CONFIG_KEY " as metadata, as it gives the tiles of '%s'", record->name);
            return tsr_source_set_meta(source, TSR_META_COLLECTION, CONFIG_KEY, 0, config, err);
        }
    }
    return TSR_OK;
}
