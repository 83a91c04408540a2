/* The immutable objects of a remote. docs/remote-format.md gives their names. */
#ifndef TSR_REMOTE_FORMAT_OBJECT_H
#define TSR_REMOTE_FORMAT_OBJECT_H

#include <stdio.h>

#include "base/codec.h"

#define TSR_OBJECTS_FOLDER "objects/"

typedef struct {
    uint64_t folder;   /* The id of the push that wrote it. */
    uint64_t checksum; /* Of all its bytes. */
    uint64_t size;
} tsr_object;

typedef struct {
    char text[sizeof TSR_OBJECTS_FOLDER + 16 + 1 + 16];
} tsr_object_key;

static inline tsr_object_key tsr_key_of_object(const tsr_object *object) {
    tsr_object_key key;
    (void)snprintf(key.text, sizeof key.text, TSR_OBJECTS_FOLDER "%016" PRIx64 "/%016" PRIx64, object->folder,
                   object->checksum);
    return key;
}

static inline void tsr_put_object(tsr_encoder *out, const tsr_object *object) {
    tsr_put_word(out, object->folder);
    tsr_put_word(out, object->checksum);
    tsr_put_number(out, object->size);
}

static inline tsr_object tsr_take_object(tsr_decoder *in, uint64_t size_limit) {
    tsr_object object;
    object.folder = tsr_take_word(in);
    object.checksum = tsr_take_word(in);
    object.size = tsr_take_at_most(in, size_limit);
    return object;
}

/* Takes the fields that end a record. Returns false if one of them must be understood, which this release does not. */
static inline bool tsr_take_optional_fields(tsr_decoder *in, tsr_bytes *fields) {
    bool understood = true;
    *fields = tsr_bytes_of(in->next, in->left);
    for (tsr_field field; tsr_take_field(in, &field);)
        understood &= !tsr_must_understand(field.tag);
    return understood;
}

#endif
