/* Borrowed strings that carry their size, and names put together from them. */
#ifndef TSR_FORMATS_SYNTAX_TEXT_H
#define TSR_FORMATS_SYNTAX_TEXT_H

#include "formats/syntax/sort.h"

/* It may hold NUL, and need not end with one. An empty text does, since a size of 0 can mean "use strlen". */
typedef struct {
    const char *data;
    size_t size;
} tsr_text;

static inline bool tsr_text_is(tsr_text text, const char *word) {
    return text.size == strlen(word) && memcmp(text.data, word, text.size) == 0;
}

static inline tsr_text tsr_text_of(const char *string) {
    return (tsr_text){string, strlen(string)};
}

/* For sorting texts, or structs that start with one. */
static inline int tsr_compare_texts(const void *left, const void *right) {
    const tsr_text *a = left, *b = right;
    int order = memcmp(a->data, b->data, tsr_min(a->size, b->size));
    return order ? order : tsr_compare_numbers(a->size, b->size);
}

/* The arguments for "%.*s". */
#define TSR_SHOW_TEXT(text) (int)tsr_min((text).size, TSR_MAX_NAME), (text).data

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

#endif
