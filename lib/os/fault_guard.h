/* Survives reading a mapped file that was cut short or cannot be read, which otherwise raises SIGBUS.
 *
 * While a guard is raised, a fault in one of its ranges, on any thread, turns the rest of that range into zeros and is
 * noted. The reader thus runs on to its end, even inside another library, and its result is then thrown away. The
 * signal handler is in place only while some guard is raised, and hands other faults to the one that it displaced. */
#ifndef TSR_OS_FAULT_GUARD_H
#define TSR_OS_FAULT_GUARD_H

#include <stdatomic.h>

#include "base/bytes.h"

/* Starts zeroed. */
typedef struct {
    unsigned raised;
    _Atomic(const struct tsr_guarded_range *) faulted; /* The latest range that had a fault, or NULL. */
} tsr_fault_guard;

typedef struct tsr_guarded_range {
    tsr_fault_guard *guard;
    tsr_bytes bytes;
    struct tsr_guarded_range *next, **link;
} tsr_guarded_range;

/* Puts a whole mapping under a guard. `range` must stay in place until it is removed, before the mapping goes. */
void tsr_guard_add(tsr_fault_guard *guard, tsr_bytes mapping, tsr_guarded_range *range);

/* Harmless on a zeroed range. */
void tsr_guard_remove(tsr_guarded_range *range);

/* These nest, and any threads may call them at once. */
void tsr_guard_raise(tsr_fault_guard *guard);
void tsr_guard_lower(tsr_fault_guard *guard);

/* The other way to survive, for a mapping that others read too and that must stay as it is. While any guard is raised,
 * this gives the status of `read`, or abandons it and returns false if it faults in `mapping`. So wherever `read`
 * touches that, it must hold no lock and own nothing. */
bool tsr_guard_try(tsr_bytes mapping, tsr_status (*read)(void *context, tsr_error *err), void *context,
                   tsr_status *status, tsr_error *err);

#endif
