/* Looks up formats by name or by suffix. tsr_format_at, in the public header, lists them. */
#ifndef TSR_FORMATS_TABLE_H
#define TSR_FORMATS_TABLE_H

#include "formats/format.h"

/* Format number `index`, or NULL past the last. */
const tsr_format *tsr_format_by_index(size_t index);

/* The format of that name, or NULL. */
const tsr_format *tsr_format_find(const char *name);

/* Whether the path ends with one of the format's suffixes. */
bool tsr_format_claims_suffix(const tsr_format *format, const char *path);

/* The first format that claims the path's suffix, or NULL. */
const tsr_format *tsr_format_by_suffix(const char *path);

/* Adds the formats that there are to a message, and returns `status`. */
tsr_status tsr_offer_formats(bool for_writing, tsr_status status, tsr_error *err);

/* Looks up an option's value. Returns TSR_ERR_ARGUMENT, with the choices. */
tsr_status tsr_format_parse(const char *name, bool for_writing, const tsr_format **out, tsr_error *err);

#endif
