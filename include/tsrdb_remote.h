/* libtsrdb-remote: collections to and from S3, a directory or a static web server, moving only what changed.
 *
 * A URL is s3://bucket/prefix, file:///path or, for reading, http:// or https://. S3 is configured as the AWS tools
 * are; docs/remotes.md has the variables.
 *
 * The rules at the top of tsrdb.h hold here too. A remote serves one thread at a time, and does not survive fork().
 * Any call on one may fail with TSR_ERR_REFUSED, TSR_ERR_UNREACHABLE, TSR_ERR_NOT_FOUND if nothing has been pushed
 * there, TSR_ERR_CORRUPT if what it holds is damaged, or TSR_ERR_UNSUPPORTED if a later release wrote it or a web
 * server is asked to change. A bucket that does not exist is TSR_ERR_NOT_FOUND with the system error ENXIO. No message
 * holds a credential.
 */
#ifndef TSRDB_REMOTE_H
#define TSRDB_REMOTE_H

#include "tsrdb.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TSR_REMOTE_FORMAT_VERSION 1

typedef struct tsr_remote tsr_remote;

typedef struct tsr_remote_options {
    size_t struct_size;
    uint32_t connections; /* Transfers at once, at most 16. The default is TSRDB_CONNECTIONS, or else 8. */
    uint32_t attempts;    /* At each request. The default is TSRDB_ATTEMPTS, or else 6. */
    uint64_t timeout_ms;  /* For connecting, and for a stalled transfer. The default is TSRDB_TIMEOUT, or else 30 s. */
    tsr_progress waiting; /* Called with zeros while a call without a progress of its own waits, and can cancel it. */
} tsr_remote_options;

/** Whether a path starts like a URL, and so cannot be a store's. */
TSR_API bool tsr_is_url(const char *path);

/** Makes a handle, and contacts nothing. Each call on it sees the remote's latest state. The `waiting` callback is
 *  kept until the handle is closed. Returns TSR_ERR_ARGUMENT for a URL of another kind. */
TSR_API tsr_status tsr_remote_open(const char *url, const tsr_remote_options *options, tsr_remote **out,
                                   tsr_error *err);

/** Releases the handle. */
TSR_API void tsr_remote_close(tsr_remote *remote);

/** The URL without any password or query, borrowed from the handle. */
TSR_API const char *tsr_remote_url(const tsr_remote *remote);

/* ---- Pushing and pulling ------------------------------------------------------------------------------------- */

typedef struct tsr_transfer_result {
    size_t struct_size;
    uint64_t transferred_bytes; /* Sent and received, with the catalog, inventories and retries. */
    uint64_t logical_bytes;     /* The sum of the tensors' payloads. */
    uint64_t tensors;
    uint64_t generation; /* Of the destination collection, afterwards. */
    bool changed;        /* False if the destination was already equal. */
} tsr_transfer_result;

typedef struct tsr_push_options {
    size_t struct_size;
    const char *to;        /* The remote's collection to replace. The default is the snapshot's own name. */
    tsr_progress progress; /* Counts the bytes that the remote lacks, before coding. */
    bool keep_no_base;     /* Do not keep this version in its store, for the next push to make deltas from. */
    bool keep_order; /* As after an edit: it keeps its place in TSR_ORDER_SAVED, or is the oldest if it had none. */
    bool resend;     /* Rely on nothing that the remote has, which heals a collection that is damaged there. */
} tsr_push_options;

/** Replaces one of the remote's collections with a snapshot, all or nothing, and creates the remote if need be. Sends
 *  only verified bytes. After a failure, another push of the same contents goes on where this one stopped. `result` may
 *  be NULL; otherwise the caller sets its struct_size. Returns TSR_ERR_OUTCOME_UNKNOWN if the remote fell silent
 *  while it was committing. */
TSR_API tsr_status tsr_push(tsr_snapshot *snap, tsr_remote *remote, const tsr_push_options *options,
                            tsr_transfer_result *result, tsr_error *err);

typedef struct tsr_pull_options {
    size_t struct_size;
    const char *to;        /* The store's collection to replace. The default is the remote collection's name. */
    const char *glob;      /* Takes only the tensors whose names match this fnmatch pattern. */
    tsr_progress progress; /* Counts the bytes of the collection that are in place. */
} tsr_pull_options;

/** Replaces a collection of the store at `path`, which is created if need be, with one of the remote's, in one commit
 *  after all is verified. The remote's URL may also be that of a pack. After an interruption, what was downloaded is
 *  kept in the store for the next try. `result` is as for tsr_push. Returns TSR_ERR_NOT_FOUND for a missing collection,
 *  or a glob that matches nothing. */
TSR_API tsr_status tsr_pull(const char *path, tsr_remote *remote, const char *collection,
                            const tsr_pull_options *options, tsr_transfer_result *result, tsr_error *err);

/** Hears of each pull that changed the store, with NULL `failure`, and of each failure that will be tried again, with
 *  NULL `result`. Returns false to stop following, which is no error. */
typedef bool (*tsr_follow_visitor)(void *context, const tsr_transfer_result *result, const tsr_error *failure);

/** Pulls, and again whenever the remote's collection changes, which it asks every `interval_ms`. It outlasts a remote
 *  that is unreachable, damaged or not there yet, and a refusal after the first answer. The progress callback, called
 *  with zeros between pulls, can cancel it. */
TSR_API tsr_status tsr_follow(const char *path, tsr_remote *remote, const char *collection,
                              const tsr_pull_options *options, uint64_t interval_ms, tsr_follow_visitor visit,
                              void *context, tsr_error *err);

/* ---- Looking and upkeep -------------------------------------------------------------------------------------- */

/** Visits the remote's collections, oldest first. A push counts as a save. Reads only the catalog; stored_bytes is
 *  what a pull into an empty store downloads, and reclaimable_bytes is 0. */
TSR_API tsr_status tsr_remote_collections(tsr_remote *remote, tsr_order order, tsr_collection_visitor visit,
                                          void *context, tsr_error *err);

/** Takes a view that holds only a header, and may retain it. Returns false to end early, which is no error. */
typedef bool (*tsr_header_visitor)(void *context, tsr_view *view, uint64_t tie_group);

/** Visits the tensors of one of the remote's collections, in byte order of names. Fetches no payload. */
TSR_API tsr_status tsr_remote_tensors(tsr_remote *remote, const char *collection, tsr_header_visitor visit,
                                      void *context, tsr_error *err);

/** Downloads, decodes and checks one collection, or all if `collection` is NULL, through temporary files in TMPDIR.
 *  Reports every damaged tensor, then returns TSR_ERR_CORRUPT with the first. */
TSR_API tsr_status tsr_remote_verify(tsr_remote *remote, const char *collection, const tsr_observer *observer,
                                     tsr_error *err);

/** Deletes the objects that no collection and no push in progress needs, such as those of overwritten versions.
 *  A push counts as in progress for a day after its last sign of life; `thorough` ends them all, and any that is still
 *  running starts over. `result` is as for tsr_store_gc. Deletes nothing if an inventory cannot be read. */
TSR_API tsr_status tsr_remote_gc(tsr_remote *remote, const tsr_gc_options *options, tsr_gc_result *result,
                                 tsr_error *err);

/** Drops a collection, then collects. Once the drop is committed, a failure to collect is only reported, as skipped.
 *  Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_remote_drop(tsr_remote *remote, const char *collection, const tsr_gc_options *options,
                                   tsr_gc_result *result, tsr_error *err);

/** Drops, in one step, all but the newest `keep_last` collections that match an fnmatch pattern, by options->order,
 *  reports each, and collects as tsr_remote_drop does. It keeps the pinned and the best as tsr_store_prune does. It
 *  downloads only metadata: one that lacks an object, or has a damaged inventory, does not count among those kept. */
TSR_API tsr_status tsr_remote_prune(tsr_remote *remote, const char *pattern, uint64_t keep_last,
                                    const tsr_gc_options *options, tsr_gc_result *result, tsr_error *err);

#ifdef __cplusplus
}
#endif

#endif
