/* What the reader and the writer of GGUF share. */
#ifndef TSR_FORMATS_GGUF_TYPES_H
#define TSR_FORMATS_GGUF_TYPES_H

#include "base/base.h"

#define TSR_GGUF_MAGIC "GGUF"
#define TSR_GGUF_ALIGNMENT 32 /* Unless this key says otherwise: */
#define TSR_GGUF_ALIGNMENT_KEY "general.alignment"

/* The prefix of a key whose value is an array of arrays, which a store has no type for. Its bytes stay as in GGUF. */
#define TSR_GGUF_NESTED "tsrdb.gguf_array."

enum { TSR_GGUF_STRING = 8, TSR_GGUF_ARRAY = 9, TSR_GGUF_VALUE_TYPES = 13 };

/* By GGUF's number; 0 for an array. */
extern const tsr_value_type tsr_gguf_value_types[TSR_GGUF_VALUE_TYPES];

/* Above every ggml type that this release knows. */
#define TSR_GGML_TYPES 64

/* The dtype of a ggml type, or NULL. */
const tsr_dtype_info *tsr_ggml_dtype(uint32_t type);

/* ggml wants a power of two, and the format's document a multiple of 8. */
static inline bool tsr_gguf_is_alignment(uint64_t alignment) {
    return alignment > 0 && (alignment % 8 == 0 || (alignment & (alignment - 1)) == 0);
}

/* Whether a key only says how a model was cut into files. */
bool tsr_gguf_is_split_key(const char *key, size_t size);

#endif
