/* Checks all of a pack that lies outside its extents. */
#ifndef TSR_STORE_IO_PACK_CHECK_H
#define TSR_STORE_IO_PACK_CHECK_H

#include "store/io/pack_file.h"

/* Returns TSR_ERR_CORRUPT unless every header is sound, they add up to what the root says, any two extents are the same
 * or disjoint, and the padding is zeros. With the extents' own checksums, that leaves no bit of the file unchecked. */
tsr_status tsr_pack_check(tsr_pack *pack, tsr_error *err);

#endif
