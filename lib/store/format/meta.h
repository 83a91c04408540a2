/* Typed metadata, encoded so that values can be borrowed in place. docs/format.md gives the bytes. */
#ifndef TSR_STORE_FORMAT_META_H
#define TSR_STORE_FORMAT_META_H

#include "base/codec.h"

/* Checks a caller's value and encodes it. */
tsr_status tsr_value_encode(tsr_encoder *out, const char *key, const tsr_value *value, tsr_error *err);

bool tsr_value_is_sound(tsr_bytes encoded);

/* Borrows from a sound value. */
tsr_value tsr_value_decode(tsr_bytes encoded);

/* Checks encoded metadata, which is 8-byte aligned or empty, and borrows it. Returns false if it is malformed. */
bool tsr_meta_open(tsr_bytes encoded, tsr_meta *out);

/* Entry `index`, as the edit that would set it. */
tsr_pair tsr_meta_pair(const tsr_meta *meta, size_t index);

/* Encodes `before` with `edits` into an empty encoder. The edits are in order of keys, each with what tsr_value_encode
 * made, or with no bytes to remove the key. No keys encode as no bytes. */
void tsr_meta_encode(tsr_encoder *out, const tsr_meta *before, const tsr_pair *edits, size_t count);

#endif
