#include "os/parallel.h"

#include <sched.h>
#include <sys/resource.h>

#include "base/base.h"
#include "os/cpu_quota.h"

/* A thread that faults on a mapped file has one read in flight, and a disk needs several to reach its speed. */
enum { THREADS_FOR_DISK = 6 };

static atomic_uint chosen_limit;

void tsr_set_threads(unsigned count) {
    atomic_store(&chosen_limit, count);
}

static unsigned count_cpus(void) {
    cpu_set_t cpus;
    unsigned allowed = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (unsigned)CPU_COUNT(&cpus) : TSR_MAX_THREADS;
    return (unsigned)tsr_min(allowed, tsr_cpu_quota());
}

/* What the application chose, or else one for each CPU but at least `least`. */
static unsigned limit_or_cpus(unsigned least) {
    unsigned long limit = atomic_load(&chosen_limit);
    const char *from_environment = limit ? NULL : getenv("TSRDB_THREADS");
    if (from_environment)
        limit = strtoul(from_environment, NULL, 10);
    if (limit == 0)
        limit = tsr_max(count_cpus(), least);
    return (unsigned)tsr_min(limit, TSR_MAX_THREADS);
}

unsigned tsr_thread_limit(void) {
    return limit_or_cpus(1);
}

unsigned tsr_disk_thread_limit(void) {
    return limit_or_cpus(THREADS_FOR_DISK);
}

unsigned tsr_get_threads(void) {
    return tsr_thread_limit();
}

long tsr_count_disk_waits(void) {
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_majflt : 0;
}

void tsr_workers_run(tsr_workers *workers, size_t count, tsr_task task, void *context) {
    if (count > workers->crew.size + 1) {
        if (workers->crew.size == 0)
            workers->disk_reads = tsr_count_disk_waits();
        unsigned least = tsr_count_disk_waits() > workers->disk_reads ? THREADS_FOR_DISK : 1;
        tsr_crew_grow(&workers->crew, tsr_min(count, limit_or_cpus(least)) - 1);
    }
    tsr_crew_run(&workers->crew, count, task, context);
}

void tsr_parallel_for(size_t count, tsr_task task, void *context) {
    tsr_workers workers = {0};
    tsr_workers_run(&workers, count, task, context);
    tsr_crew_dismiss(&workers.crew);
}
