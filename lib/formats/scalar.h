/* Metadata values one item at a time, for formats whose own metadata has other types. */
#ifndef TSR_SCALAR_H
#define TSR_SCALAR_H

#include "formats/json.h"

typedef enum {
    TSR_SCALAR_NULL,
    TSR_SCALAR_BOOL,
    TSR_SCALAR_UNSIGNED,
    TSR_SCALAR_NEGATIVE, /* `number` is its two's complement. */
    TSR_SCALAR_FLOAT,
    TSR_SCALAR_TEXT
} tsr_scalar_kind;

typedef struct {
    tsr_scalar_kind kind;
    uint64_t number;
    double real;
    tsr_text text;
} tsr_scalar;

/* Item `index` of an array, or item 0 of any other value. Bytes are an array of numbers, and JSON is text. */
tsr_scalar tsr_value_scalar(const tsr_value *value, uint64_t index);

/* Writes NaN and the infinities as Python's json does. */
tsr_status tsr_json_write_scalar(tsr_sink sink, const tsr_scalar *scalar, tsr_error *err);
tsr_status tsr_json_write_value(tsr_sink sink, const tsr_value *value, tsr_error *err);

#endif
