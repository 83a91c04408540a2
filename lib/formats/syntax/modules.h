/* SentenceTransformer's modules.json, which gives the folder of each stage of a model. */
#ifndef TSR_FORMATS_SYNTAX_MODULES_H
#define TSR_FORMATS_SYNTAX_MODULES_H

#include "base/bytes.h"

/* The place of the module in `folder`, where 0 is the one with the model's main weights; or -1 if there is none. */
long tsr_module_number(tsr_bytes modules, tsr_bytes folder);

#endif
