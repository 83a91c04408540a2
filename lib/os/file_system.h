/* Kinds of file system. */
#ifndef TSR_OS_FILE_SYSTEM_H
#define TSR_OS_FILE_SYSTEM_H

#include "base/base.h"

/* Whether readers may be on other hosts, whose kernels do not keep an unlinked file alive. */
bool tsr_is_on_network(const char *directory);

/* The same, from the type that statfs gives. */
bool tsr_is_network_type(uint32_t type);

/* Whether a write to the file, even through a shared mapping, changes the times that stat gives on this host. */
bool tsr_dates_every_write(const char *path);

#endif
