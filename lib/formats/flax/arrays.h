/* Flax's arrays. One is an extension that holds (shape, dtype, bytes). One over 1 GiB is a map of flat chunks. */
#ifndef TSR_FORMATS_FLAX_ARRAYS_H
#define TSR_FORMATS_FLAX_ARRAYS_H

#include "formats/flax/msgpack.h"
#include "formats/import/entry.h"

enum { TSR_FLAX_ARRAY = 1, TSR_FLAX_COMPLEX = 2, TSR_FLAX_SCALAR = 3 }; /* Types of extension. */

typedef struct {
    tsr_text type_name;
    const tsr_dtype_info *type; /* NULL if a store has no such dtype. */
    uint64_t shape[TSR_MAX_RANK];
    tsr_entry entry; /* All but its name. Its rank may be over the limit, and narrow values are not yet packed. */
} tsr_flax_array;

/* Reads the body of an array's or a scalar's extension. */
tsr_status tsr_flax_read_array(tsr_reader body, tsr_flax_array *out);

/* Whether the map whose head was just read stands for a chunked array. */
bool tsr_flax_is_chunked(tsr_reader reader, const tsr_msgpack_item *map);

/* Reads the entries of such a map. */
tsr_status tsr_flax_read_chunked(tsr_source *source, tsr_reader *reader, const tsr_msgpack_item *map,
                                 tsr_flax_array *out);

#endif
