/* The list of formats. */
#include "base/base.h"
#include "formats/format.h"

/* Each row, such as X(gguf), names a `const tsr_format tsr_format_gguf`. */
// clang-format off
#define FORMATS(X) \
    /* Made for model weights. */ \
    X(safetensors) \
    X(gguf) \
    /* From Python: PyTorch, NumPy, HDF5. */ \
    X(pytorch) X(npy) X(npz) X(hdf5) \
    /* From runtimes: ONNX, ztensor, ExecuTorch, bytecon. */ \
    X(onnx) X(ztensor) X(executorch) X(bytecon) \
    /* End. */
// clang-format on

#define DECLARE(name) extern const tsr_format tsr_format_##name;
FORMATS(DECLARE)

#define AS_ROW(name) &tsr_format_##name,
static const tsr_format *const formats[] = {FORMATS(AS_ROW) NULL};

const tsr_format_info *tsr_format_at(size_t index) {
    return index < TSR_COUNT_OF(formats) && formats[index] ? &formats[index]->info : NULL;
}

const tsr_format *tsr_format_find(const char *name) {
    const tsr_format *const *format = formats;
    while (*format && strcmp((*format)->info.name, name) != 0)
        format++;
    return *format;
}
