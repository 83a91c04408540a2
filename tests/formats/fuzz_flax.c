#include "formats/fuzz.h"

FUZZ_FORMAT("flax")
