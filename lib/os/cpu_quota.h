/* The CPU time that control groups allow this process, as `docker --cpus` and Kubernetes' limits set it. */
#ifndef TSR_OS_CPU_QUOTA_H
#define TSR_OS_CPU_QUOTA_H

#include <limits.h>

#define TSR_NO_CPU_QUOTA UINT_MAX

/* The tightest quota of the process's group and those above it, in CPUs, rounded up. What cannot be read sets no
 * quota. `root` goes in front of /proc and of each mount point, and is "" but in tests. */
unsigned tsr_read_cpu_quota(const char *root);

/* The process's own, read again only every few seconds. */
unsigned tsr_cpu_quota(void);

#endif
