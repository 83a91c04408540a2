/* A tensor that was saved in boxes, one or more from each rank of a training job, as one stream of values. */
#ifndef TSR_FORMATS_IMPORT_PIECES_H
#define TSR_FORMATS_IMPORT_PIECES_H

#include "formats/import/entry.h"

/* Makes `whole`, which has its dtype and shape, produce the values of `pieces` in bounded memory. The array must last
 * as long as the source, and is reordered. Pieces that fill the same box are replicas: reading fails if they differ.
 * Returns TSR_ERR_NOT_FOUND if values are missing, and TSR_ERR_FORMAT if pieces overlap or do not fit. */
tsr_status tsr_pieces_join(tsr_source *source, tsr_piece *pieces, size_t count, tsr_entry *whole, tsr_error *err);

#endif
