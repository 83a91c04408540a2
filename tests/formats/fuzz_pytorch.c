#include "formats/fuzz.h"

FUZZ_FORMAT("pytorch")
