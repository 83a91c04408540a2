/* A store handle: little more than a path and options, since everything else can change under it. */
#ifndef TSR_STORE_IO_STORE_H
#define TSR_STORE_IO_STORE_H

#include <stdatomic.h>

#include "store/io/head_file.h"

struct tsr_store {
    atomic_size_t references;
    bool is_pack; /* Then `path` is a file, and HEAD is made up from it. */
    bool collect_on_network;
    bool provisional;          /* As in tsr_store_options. */
    atomic_int undone_by;      /* The process that removes the store if it is still empty at the end, or 0. */
    unsigned directories_made; /* At the open. They are removed with the store. */
    atomic_bool has_read_head;
    _Atomic(tsr_head *) kept_head; /* Or NULL. */
    const char *link;              /* The path as it was given, made absolute, if that is not `path`. Or NULL. */
    char path[];
};

/* A handle on a resolved path, which is not examined. `link` may be NULL. */
tsr_status tsr_store_new(const char *path, const char *link, bool is_pack, tsr_store **out, tsr_error *err);
tsr_store *tsr_store_retain(tsr_store *store);

/* A handle on wherever the store's link leads now, which is the same handle if it has not moved or leads nowhere. */
tsr_status tsr_store_follow_link(tsr_store *store, tsr_store **out, tsr_error *err);

/* As tsr_head_read and tsr_head_has_moved, for a pack too. */
tsr_status tsr_store_read_head(const tsr_store *store, tsr_head *out, tsr_error *err);
bool tsr_store_has_moved(const tsr_store *store, const tsr_head *head);

/* Whether one small read shows that HEAD still has that checksum, wherever the store's link leads now. */
bool tsr_store_looks_unchanged(const tsr_store *store, uint64_t checksum);

/* Refuses a pack, with TSR_ERR_NOT_A_STORE. */
tsr_status tsr_store_check_writable(const tsr_store *store, tsr_error *err);

/* The current HEAD, and its return. A handle that is used again keeps a long one, which is then read only when it has
 * changed. Otherwise, opening each of many collections would take quadratic time. */
tsr_status tsr_store_take_head(tsr_store *store, tsr_head *out, tsr_error *err);
void tsr_store_return_head(tsr_store *store, tsr_head *head);

/* Makes a provisional store again, if another handle has taken it back. */
tsr_status tsr_store_revive(tsr_store *store, tsr_error *err);

/* Keeps a provisional store. */
static inline void tsr_store_confirm(tsr_store *store) {
    atomic_store(&store->undone_by, 0);
}

tsr_status tsr_no_collection(const tsr_store *store, const char *collection, tsr_error *err);

#endif
