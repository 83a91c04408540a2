#include "store/format/features.h"

/* Alone in its file, so that a test can link in a later release's. */
const tsr_features tsr_known_features = {0, 0};
