/* Shared libraries that are loaded when they are first needed, and then stay. After a failure, dlerror() says why. */
#ifndef TSR_OS_ON_DEMAND_H
#define TSR_OS_ON_DEMAND_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

/* Looks where the system would, and then at `path`, where the build found it. */
static inline void *tsr_open_library(const char *soname, const char *path) {
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    if (library || access(path, F_OK) != 0) /* Trying a path that is not there would replace the reason. */
        return library;
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* `slot` is the address of a pointer, to a function or to data. */
static inline bool tsr_find_symbol(void *library, const char *name, void *slot) {
    void *address = dlsym(library, name);
    memcpy(slot, (const void *)&address, sizeof address);
    return address != NULL;
}

#endif
