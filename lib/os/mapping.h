/* Memory mappings, and hints about their pages. */
#ifndef TSR_OS_MAPPING_H
#define TSR_OS_MAPPING_H

#include "base/base.h"

#define TSR_HUGE_PAGE (2 * TSR_MIB)

size_t tsr_page_size(void);

/* Maps the first `size` bytes of a file, not 0, read-only. `path` names it in a message. */
tsr_status tsr_map_shared(int fd, uint64_t size, const char *path, const uint8_t **out, tsr_error *err);

/* Maps a range of a file, from a page boundary, so that writes go to private copies of its pages. NULL on failure. */
uint8_t *tsr_map_private(int fd, uint64_t offset, uint64_t size);

/* Like tsr_map_shared, and with the same pages of the page cache, but of a kind that the next function can copy. */
tsr_status tsr_map_template(int fd, uint64_t size, const char *path, const uint8_t **out, tsr_error *err);

/* What tsr_map_private gives, for pages of a template, with no need for a descriptor or a name. NULL on failure, and
 * always before Linux 5.13. */
uint8_t *tsr_map_from_template(const uint8_t *pages, size_t size);

/* Zeros, of which only the pages in use take memory. NULL on failure. */
void *tsr_map_zeros(size_t size);

/* Harmless on NULL. */
void tsr_unmap_pages(const void *map, size_t size);

typedef enum {
    TSR_ADVISE_HUGE_PAGES,
    TSR_ADVISE_SEQUENTIAL,
    TSR_ADVISE_WILL_NEED,      /* Start reading them from the disk. The kernel silently caps each request. */
    TSR_ADVISE_RELEASE,        /* Take them out of this process. The page cache keeps them; private copies are lost. */
    TSR_ADVISE_ZEROS_IN_CHILD, /* For tsr_map_zeros: a forked child starts them afresh. */
} tsr_advice;

/* A hint about the pages that hold a range. */
void tsr_advise(const void *data, size_t size, tsr_advice advice);

/* Starts reading the pages that hold a range, and no others, from the disk. */
void tsr_start_reading(const void *data, size_t size);

/* Whether touching a mapped byte is safe now. Costs a system call. */
bool tsr_is_readable(const void *byte);

enum { TSR_MOST_PROBES = 256 };

/* The same for up to TSR_MOST_PROBES bytes, in one system call. Also false where a sandbox refuses that call. */
bool tsr_are_readable(const void *const *bytes, size_t count);

/* Reads in the pages that hold a range. Touching one that was cut off or cannot be read raises SIGBUS, whereas this
 * returns EIO, or ENOMEM. */
int tsr_fault_in(const void *data, size_t size);

#endif
