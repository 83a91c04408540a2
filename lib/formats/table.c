#include "formats/table.h"

#include <strings.h>

#include "formats/syntax/path.h"

/* Each row, such as X(gguf), names a `const tsr_format tsr_format_gguf`. */
// clang-format off
#define FORMATS(X) \
    /* Made for model weights. */ \
    X(safetensors) \
    X(gguf) \
    X(directory) \
    /* From Python: PyTorch, NumPy, HDF5. */ \
    X(pytorch) X(npy) X(npz) X(hdf5) \
    /* From runtimes: ONNX, ztensor, ExecuTorch, bytecon. */ \
    X(onnx) X(ztensor) X(executorch) X(bytecon) \
    /* From other frameworks: Keras, Flax. */ \
    X(keras) X(flax) \
    /* tsrdb's own. */ \
    X(pack) \
    /* End. */
// clang-format on

#define DECLARE(name) extern const tsr_format tsr_format_##name;
FORMATS(DECLARE)

#define AS_ROW(name) &tsr_format_##name,
static const tsr_format *const formats[] = {FORMATS(AS_ROW) NULL};

const tsr_format *tsr_format_by_index(size_t index) {
    return index < TSR_COUNT_OF(formats) ? formats[index] : NULL;
}

const tsr_format_info *tsr_format_at(size_t index) {
    const tsr_format *format = tsr_format_by_index(index);
    return format ? &format->info : NULL;
}

const tsr_format *tsr_format_find(const char *name) {
    const tsr_format *const *format = formats;
    while (*format && strcmp((*format)->info.name, name) != 0)
        format++;
    return *format;
}

bool tsr_format_claims_suffix(const tsr_format *format, const char *path) {
    const char *suffix = strrchr(tsr_base_name(path), '.');
    for (const char *known = format->info.suffixes; suffix && known && *known; known += strspn(known, " ")) {
        size_t size = strcspn(known, " ");
        if (strlen(suffix) == size && strncasecmp(suffix, known, size) == 0)
            return true;
        known += size;
    }
    return false;
}

const tsr_format *tsr_format_by_suffix(const char *path) {
    const tsr_format *format = NULL;
    for (size_t i = 0; (format = tsr_format_by_index(i)) && !tsr_format_claims_suffix(format, path);)
        i++;
    return format;
}

tsr_status tsr_offer_formats(bool for_writing, tsr_status status, tsr_error *err) {
    const tsr_format *format = NULL;
    const char *separator = "; --format takes";
    for (size_t i = 0; err && (format = tsr_format_by_index(i)); i++)
        if (format->write || !for_writing) {
            tsr_fail(err, status, "%s%s %s", err->message, separator, format->info.name);
            separator = ",";
        }
    return status;
}

tsr_status tsr_format_parse(const char *name, bool for_writing, const tsr_format **out, tsr_error *err) {
    *out = tsr_format_find(name);
    if (!*out)
        tsr_fail(err, TSR_ERR_ARGUMENT, "there is no format '%s'", name);
    else if (for_writing && strcmp(name, "pytorch") == 0)
        tsr_fail(err, TSR_ERR_ARGUMENT,
                 "the format pytorch can only be read here, but Python's tsrdb.export_file writes it");
    else if (for_writing && !(*out)->write)
        tsr_fail(err, TSR_ERR_ARGUMENT, "the format %s can only be read", name);
    else
        return TSR_OK;
    return tsr_offer_formats(for_writing, TSR_ERR_ARGUMENT, err);
}
