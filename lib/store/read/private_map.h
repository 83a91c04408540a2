/* Copy-on-write pages of a data file. A mapping for each tensor would run out, so one serves each payload once. */
#ifndef TSR_STORE_READ_PRIVATE_MAP_H
#define TSR_STORE_READ_PRIVATE_MAP_H

#include "store/format/extent.h"
#include "store/io/data_file.h"

/* A smaller payload is not worth a mapping of its own. */
#define TSR_MIN_OWN_MAPPING (64 * TSR_KIB)

typedef struct tsr_private_map tsr_private_map;

/* Takes a payload's bytes in the file's private map, which is made in `*slot` if need be, and returns the address of
 * byte `offset` of the file. NULL if they were taken before, or there is no such map. */
uint8_t *tsr_private_map_claim(_Atomic(tsr_private_map *) *slot, const tsr_data_file *file, const tsr_extent *payload,
                               uint64_t offset);

void tsr_private_map_free(tsr_private_map *private_map);

/* A further private mapping, from a page boundary. NULL if none can be had. */
uint8_t *tsr_map_privately(const tsr_data_file *file, uint64_t offset, uint64_t size);

#endif
