/* A store handle: only a path and options, since everything else can change under it. */
#ifndef TSR_STORE_H
#define TSR_STORE_H

#include <stdatomic.h>

#include "store/format/head.h"

struct tsr_store {
    atomic_size_t references;
    bool collect_on_network;
    char path[];
};

tsr_store *tsr_store_retain(tsr_store *store);

/* Whether HEAD is no longer `head`, which excuses a file that it named for being gone. */
bool tsr_head_has_moved(const tsr_store *store, const tsr_head *head);

/* Checks a caller's collection name, and turns NULL into the default. */
tsr_status tsr_check_collection(const char **collection, tsr_error *err);

tsr_status tsr_no_collection(const tsr_store *store, const char *collection, tsr_error *err);

/* Tells an observer, read with TSR_READ_SIZED, of a finding. The rest of the arguments make its message. */
void tsr_notify(const tsr_observer *observer, tsr_finding finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fails a public function that was given NULL where it needs something. */
#define TSR_NEED(condition, err)                                                                   \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return TSR_FAIL((err), TSR_ERR_ARGUMENT, "%s: a required argument is NULL", __func__); \
    } while (0)

/* The same for the handle that a function gives out, which it also clears. */
#define TSR_NEED_OUT(out, err) \
    do {                       \
        TSR_NEED(out, err);    \
        *(out) = NULL;         \
    } while (0)

/* Marks a collection that a repair left incomplete: how many tensors it lacks. */
#define TSR_LOST_KEY "tsrdb.lost"

#endif
