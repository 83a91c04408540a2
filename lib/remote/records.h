/* Fetches a remote's catalog and inventories, and replaces the catalog. */
#ifndef TSR_REMOTE_RECORDS_H
#define TSR_REMOTE_RECORDS_H

#include "remote/format/catalog.h"
#include "remote/format/inventory.h"
#include "remote/handle.h"

/* Replaces `out`, which is zeroed or a catalog. Returns TSR_ERR_NOT_FOUND if nothing has been pushed. */
tsr_status tsr_fetch_catalog(tsr_remote *remote, tsr_catalog *out, tsr_error *err);

/* Finds a collection in it. Returns TSR_ERR_NOT_FOUND. */
tsr_status tsr_find_shipped(const tsr_remote *remote, const tsr_catalog *catalog, const char *collection,
                            const tsr_shipped **out, tsr_error *err);

/* Replaces `out`, which is zeroed or an inventory. One that is absent is TSR_ERR_CORRUPT. Messages lack a subject. */
tsr_status tsr_fetch_inventory(tsr_remote *remote, const tsr_object *object, tsr_inventory *out, tsr_error *err);

/* The same for a collection, which must have the contents that the catalog says. */
tsr_status tsr_fetch_shipped(tsr_remote *remote, const tsr_shipped *collection, tsr_inventory *out, tsr_error *err);

/* Adds to a damage error what it harms, and returns `status`. `name` is a tensor's, or NULL for the metadata. */
tsr_status tsr_blame_shipped(const tsr_remote *remote, const char *collection, const char *name, tsr_status status,
                             tsr_error *err);

/* Whether damage to a collection is explained by its having been replaced or dropped, and collected, since. */
bool tsr_is_overtaken(tsr_remote *remote, const tsr_shipped *collection);

/* Work that is overtaken starts over this often. A reader then returns TSR_ERR_CONFLICT, by tsr_outrun. */
enum { TSR_MAX_RESTARTS = 10 };
tsr_status tsr_outrun(const tsr_remote *remote, const char *collection, tsr_error *err);

/* Changes a catalog, and says whether it did. It may be called again, with a later catalog that may already have the
 * change, because a success can be mistaken for a failure. */
typedef tsr_status (*tsr_catalog_edit)(void *context, tsr_catalog *catalog, bool *changed, tsr_error *err);

/* Edits the latest catalog, or with `create` a new one, and replaces it unless another writer has got in between, in
 * which case it starts over. Returns TSR_ERR_OUTCOME_UNKNOWN if it cannot learn whether the change was made. */
tsr_status tsr_update_catalog(tsr_remote *remote, bool create, tsr_catalog_edit edit, void *context, tsr_error *err);

/* Returns TSR_ERR_UNSUPPORTED for a web server or a pack. */
tsr_status tsr_check_writable(const tsr_remote *remote, tsr_error *err);

#endif
