/* Names that are made of pieces, and objects of several arrays, which come in as one tensor for each part. */
#ifndef TSR_IMPORT_PARTS_H
#define TSR_IMPORT_PARTS_H

#include "formats/format.h"
#include "formats/syntax/json.h"

#define TSR_TEXT(literal) ((tsr_text){(literal), sizeof(literal) - 1})

static inline tsr_text tsr_text_over(const void *data, size_t size) {
    return (tsr_text){size ? data : "", size};
}

static inline int tsr_text_compare(tsr_text a, tsr_text b) {
    return tsr_compare_texts(&a, &b);
}

/* Removes `prefix` from the text, if it starts so. */
static inline bool tsr_text_take(tsr_text *text, const char *prefix) {
    size_t size = strlen(prefix);
    if (text->size < size || memcmp(text->data, prefix, size) != 0)
        return false;
    *text = tsr_text_over(text->data + size, text->size - size);
    return true;
}

/* A name made of pieces. One that outgrows the buffer is cut off, and is then still too long for a store. */
typedef struct {
    size_t size;
    char data[2 * TSR_MAX_NAME];
} tsr_joined_name;

static inline void tsr_name_append(tsr_joined_name *name, tsr_text piece) {
    size_t size = tsr_min(piece.size, sizeof name->data - 1 - name->size);
    memcpy(name->data + name->size, piece.data, size);
    name->size += size;
    name->data[name->size] = '\0';
}

static inline tsr_status tsr_source_set_text(tsr_source *source, tsr_meta_owner owner, tsr_text key, tsr_text text,
                                             tsr_error *err) {
    const tsr_value value = {.type = TSR_VALUE_STRING, .data = text.data, .size = text.size};
    return tsr_source_set_meta(source, owner, key.data, key.size, &value, err);
}

/* Records that the latest tensor, named "<object>.<part>", is that part of an object of this layout and shape. */
static inline tsr_status tsr_source_mark_part(tsr_source *source, tsr_text part, tsr_text layout, uint32_t rank,
                                              const uint64_t *shape, tsr_error *err) {
    const tsr_value dims = {
        .type = TSR_VALUE_U64, .is_array = true, .count = rank, .data = shape, .size = rank * sizeof *shape};
    TSR_TRY(tsr_source_set_text(source, TSR_META_LAST_TENSOR, TSR_TEXT("tsrdb.part"), part, err));
    TSR_TRY(tsr_source_set_text(source, TSR_META_LAST_TENSOR, TSR_TEXT("tsrdb.layout"), layout, err));
    return tsr_source_set_meta(source, TSR_META_LAST_TENSOR, "tsrdb.layout_shape", 0, &dims, err);
}

#endif
