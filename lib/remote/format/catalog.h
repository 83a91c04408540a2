/* The catalog: the root of a remote, and its only object that is ever replaced. docs/remote-format.md has the bytes. */
#ifndef TSR_REMOTE_FORMAT_CATALOG_H
#define TSR_REMOTE_FORMAT_CATALOG_H

#include "base/arena.h"
#include "remote/format/object.h"

#define TSR_CATALOG_KEY "catalog"
#define TSR_MAX_CATALOG (32 * TSR_MIB)
#define TSR_MAX_INVENTORY (1024 * TSR_MIB)

enum { TSR_MAX_LEASE_DONORS = 4 };

/* A collection, as the catalog lists it. */
typedef struct {
    tsr_collection_info info; /* stored_bytes is what a pull into an empty store downloads. */
    uint64_t saved;           /* The generation by which TSR_ORDER_SAVED goes. */
    uint64_t contents; /* Their checksum, which is the same in every store and remote that has the same collection. */
    tsr_object inventory;
    tsr_bytes fields;
} tsr_shipped;

/* A push that has not finished. It keeps the objects of its own folder, and all that its donors' inventories need. */
typedef struct {
    uint64_t folder;
    uint64_t purpose; /* Equal for two tries at the same push. */
    uint64_t renewed; /* In seconds since 1970. */
    size_t donor_count;
    tsr_object donors[TSR_MAX_LEASE_DONORS];
    tsr_bytes fields;
} tsr_lease;

/* Zeroed, it is that of a new remote. */
typedef struct {
    uint64_t write_features;
    uint64_t revision;   /* Counts every replacement, so that no two catalogs are equal. */
    uint64_t generation; /* Counts the pushes that changed a collection. */
    size_t count, capacity;
    tsr_shipped *collections; /* Oldest first. */
    size_t lease_count, lease_capacity;
    tsr_lease *leases;
    tsr_bytes fields;
    tsr_arena storage;
} tsr_catalog;

/* Copies what it needs of untrusted bytes. `where` is for messages. `out` needs tsr_catalog_free either way. */
tsr_status tsr_catalog_decode(tsr_bytes encoded, const char *where, tsr_catalog *out, tsr_error *err);

/* Into an empty encoder. */
tsr_status tsr_catalog_encode(const tsr_catalog *catalog, tsr_encoder *out, tsr_error *err);

/* Leaves it zeroed. */
void tsr_catalog_free(tsr_catalog *catalog);

/* These two give NULL if there is none. What they give lasts until the catalog is changed. */
tsr_shipped *tsr_catalog_find(const tsr_catalog *catalog, const char *collection);
tsr_lease *tsr_catalog_lease(const tsr_catalog *catalog, uint64_t folder);

/* Lists a collection as the newest, in place of any of its name, which must outlast the catalog. With `keep_order` it
 * counts as saved when that one was, or else before all others. */
tsr_status tsr_catalog_publish(tsr_catalog *catalog, const tsr_shipped *collection, bool keep_order, tsr_error *err);
void tsr_catalog_drop(tsr_catalog *catalog, tsr_shipped *collection);

/* Ends the earliest if there are too many. */
tsr_status tsr_catalog_add_lease(tsr_catalog *catalog, const tsr_lease *lease, tsr_error *err);
void tsr_catalog_end_lease(tsr_catalog *catalog, tsr_lease *lease);

#endif
