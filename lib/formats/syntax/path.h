/* The parts of a path. */
#ifndef TSR_FORMATS_SYNTAX_PATH_H
#define TSR_FORMATS_SYNTAX_PATH_H

#include <strings.h>

#include "base/base.h"

/* Ignores case. */
static inline bool tsr_has_suffix(const char *text, const char *suffix) {
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcasecmp(text + size - suffix_size, suffix) == 0;
}

static inline const char *tsr_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

#endif
