#include "formats/directory/config_dtype.h"

#include <regex.h>

#include "formats/export/side_files.h"
#include "formats/syntax/buffer.h"
#include "formats/syntax/model_files.h"

static const struct {
    tsr_dtype dtype;
    const char *name;
} floats[] = {
    {TSR_DTYPE_F64, "float64"}, {TSR_DTYPE_F32, "float32"}, {TSR_DTYPE_F16, "float16"}, {TSR_DTYPE_BF16, "bfloat16"}};

typedef struct {
    uint64_t bytes[TSR_COUNT_OF(floats)];
    size_t commonest;
} census;

static tsr_status take_census(tsr_export_job *job, census *out, tsr_error *err) {
    for (size_t index = 0; index < job->count; index++) {
        const tsr_item *item = NULL;
        TSR_TRY(tsr_export_item(job, index, &item, err));
        for (size_t i = 0; i < TSR_COUNT_OF(floats); i++)
            if (item->tensor->dtype == floats[i].dtype &&
                (out->bytes[i] += item->tensor->size) > out->bytes[out->commonest])
                out->commonest = i;
    }
    return TSR_OK;
}

static bool is_outdated(const census *found, tsr_text name) {
    for (size_t i = 0; i < TSR_COUNT_OF(floats); i++)
        if (tsr_text_is(name, floats[i].name))
            return found->bytes[i] == 0;
    return false;
}

/* Edits the text, since Python's JSON may hold Infinity, and all else should stay as it is. `out` stays empty if there
 * is nothing to correct. */
static tsr_status replace_names(const char *text, const regex_t *setting, const census *found, tsr_buffer *out,
                                tsr_error *err) {
    const char *right = floats[found->commonest].name, *copied = text;
    for (regmatch_t match[3]; regexec(setting, text, TSR_COUNT_OF(match), match, 0) == 0; text += match[0].rm_eo) {
        tsr_text name = {text + match[2].rm_so, (size_t)(match[2].rm_eo - match[2].rm_so)};
        if (!is_outdated(found, name))
            continue;
        TSR_TRY(tsr_buffer_append(out, copied, (size_t)(name.data - copied), err));
        TSR_TRY(tsr_buffer_append(out, right, strlen(right), err));
        copied = name.data + name.size;
    }
    return out->size ? tsr_buffer_append(out, copied, strlen(copied), err) : TSR_OK;
}

tsr_status tsr_correct_config_dtype(tsr_exporter *self, const char *folder, tsr_error *err) {
    tsr_export_file *file = tsr_export_find_file(&self->job, folder, TSR_CONFIG_FILE);
    tsr_bytes config;
    census found = {0};
    if (!file)
        return TSR_OK;
    TSR_TRY(tsr_export_read_file(&self->job, file, &config, err));
    TSR_TRY(take_census(&self->job, &found, err));
    const char *text = tsr_arena_copy(&self->arena, config.data, config.size);
    if (!text)
        return tsr_out_of_memory(err);
    /* In a quantized model the name is what it computes in, and not what it stores. */
    if (found.bytes[found.commonest] == 0 || strlen(text) != config.size || strstr(text, "\"quantization_config\""))
        return TSR_OK;

    regex_t setting;
    if (regcomp(&setting, "\"(torch_)?dtype\"[[:space:]]*:[[:space:]]*\"([a-z0-9]+)\"", REG_EXTENDED) != 0)
        return tsr_out_of_memory(err);
    tsr_buffer corrected = {0};
    tsr_status status = replace_names(text, &setting, &found, &corrected, err);
    regfree(&setting);
    if (status == TSR_OK && corrected.size > 0) {
        file->contents = tsr_bytes_of(tsr_arena_copy(&self->arena, corrected.data, corrected.size), corrected.size);
        status = file->contents.data ? TSR_OK : tsr_out_of_memory(err);
        tsr_export_remark(&self->job, "set the dtype in %s to %s, which the weights have", file->path,
                          floats[found.commonest].name);
    }
    free(corrected.data);
    return status;
}
