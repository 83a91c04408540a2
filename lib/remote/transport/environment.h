/* Settings that may be absent. They are copied when a transport opens, since another thread may later call setenv. */
#ifndef TSR_REMOTE_TRANSPORT_ENVIRONMENT_H
#define TSR_REMOTE_TRANSPORT_ENVIRONMENT_H

#include "base/arena.h"

/* NULL if it is unset or empty. */
static inline const char *tsr_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static inline const char *tsr_either(const char *preferred, const char *otherwise) {
    return preferred ? preferred : otherwise;
}

/* The copy of NULL is NULL. */
static inline tsr_status tsr_keep_text(tsr_arena *arena, const char *text, const char **out, tsr_error *err) {
    *out = text ? tsr_arena_copy(arena, text, strlen(text)) : NULL;
    return *out || !text ? TSR_OK : tsr_out_of_memory(err);
}

#endif
