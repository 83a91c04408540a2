/* Recognizes quantized weights whose scales are tensors of their own, by the names that their libraries give them. */
#ifndef TSR_QUANT_LAYOUTS_H
#define TSR_QUANT_LAYOUTS_H

#include "tensor/view.h"

#define TSR_NOT_DECODED(layout) "it is quantized by " layout ", whose layout tsrdb does not decode"

/* The names of one weight's tensors are a common stem with these endings. An ending that starts with neither '_' nor
 * '.' must be a whole part of the dotted name. */
typedef struct {
    const char *codes;
    unsigned dtypes;       /* That the codes may have. */
    const char *scale;     /* The tensor that marks the layout, or NULL if the codes' own name does. */
    const char *refusal;   /* Why it cannot be dequantized, or NULL. */
    const char *others[6]; /* Further tensors that it may have. */
    const char *weight;    /* The ending of the dequantized weight, if not that of the codes. */
} tsr_weight_layout;

/* What recognition found. */
typedef struct {
    const tsr_weight_layout *layout; /* NULL if the tensor holds no such codes. */
    tsr_siblings siblings;
    const char *name; /* Borrowed from the view. */
    size_t stem;      /* Its length without the ending. */
} tsr_weight;

/* `siblings` is as in tsr_view_holds. Looks at the whole tensor behind a slice. */
tsr_status tsr_weight_recognize(const tsr_view *view, const tsr_siblings *siblings, tsr_weight *out, tsr_error *err);

/* The weight's tensor with that ending, or NULL with TSR_OK. */
tsr_status tsr_weight_find(const tsr_weight *weight, const char *ending, tsr_view **out, tsr_error *err);

/* The value of a key in the metadata of the weight's collection or file. Returns false if there is none. */
static inline bool tsr_weight_meta(const tsr_weight *weight, const char *key, tsr_value *value) {
    return weight->siblings.meta && weight->siblings.meta(weight->siblings.context, key, value);
}

#endif
