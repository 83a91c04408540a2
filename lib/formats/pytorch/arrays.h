/* Values whose bytes sit in the pickle itself: bytes objects, and NumPy's arrays and scalars. */
#ifndef TSR_FORMATS_PYTORCH_ARRAYS_H
#define TSR_FORMATS_PYTORCH_ARRAYS_H

#include "formats/pytorch/checkpoint.h"

bool tsr_numpy_is_array(tsr_py value);
tsr_status tsr_numpy_add_array(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name, bool *added);

/* Whether `value` is a NumPy scalar of one of our dtypes, and if so its bytes. */
bool tsr_numpy_scalar(tsr_py value, tsr_dtype *dtype, uint8_t bytes[static 16]);

/* Pickled bytes. Protocol 2 has no such type, and writes each byte as one character of UTF-8 text. */
typedef struct {
    const uint8_t *data;
    size_t size;
    bool as_text;
    bool mutable; /* A bytearray. */
} tsr_py_bytes;

bool tsr_py_as_bytes(tsr_py value, tsr_py_bytes *out);

/* A producer whose context is a tsr_py_bytes. */
tsr_status tsr_py_bytes_produce(void *context, tsr_sink sink, tsr_error *err);

#endif
