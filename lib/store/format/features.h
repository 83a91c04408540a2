/* What a store needs of the release that uses it, a bit for each feature. */
#ifndef TSR_STORE_FORMAT_FEATURES_H
#define TSR_STORE_FORMAT_FEATURES_H

#include "base/base.h"

typedef struct {
    uint64_t read, write;
} tsr_features;

/* Those that this release has. */
extern const tsr_features tsr_known_features;

static inline void tsr_add_features(tsr_features *features, tsr_features more) {
    features->read |= more.read;
    features->write |= more.write;
}

#endif
