/* Works out which values share a scale, from the shapes of a weight and of its scales. No file records it. */
#ifndef TSR_QUANT_TILES_H
#define TSR_QUANT_TILES_H

#include "base/base.h"

typedef enum { TSR_TILES_FOUND, TSR_TILES_MISFIT, TSR_TILES_AMBIGUOUS } tsr_tiling;

/* Fills `block`, as in tsr_quant, with the tile that each scale covers. `config` is the text of the model's
 * config.json, or NULL. `blockwise` says that the scales have the name that DeepSeek's blocks of 128 gave them. */
tsr_tiling tsr_find_tiles(const tsr_tensor *weight, const tsr_tensor *scales, const char *config, bool blockwise,
                          uint64_t *block);

#endif
