/* Works out which values share a scale, from the shapes of a weight and of its scales. No file records it. */
#ifndef TSR_QUANT_TILES_H
#define TSR_QUANT_TILES_H

#include "base/base.h"

/* Fills `block`, as in tsr_quant, or returns false if nothing fits. `config` is the model's config.json, or NULL. */
bool tsr_find_tiles(const tsr_tensor *weight, const tsr_tensor *scales, const char *config, uint64_t *block);

#endif
