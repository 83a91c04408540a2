#include "remote/push/lease.h"

#include "base/series.h"
#include "os/random.h"

enum { RENEW_AFTER_S = 600 };

typedef struct {
    const tsr_shipped **items;
    size_t count;
} donor_list;

static void add_donor(donor_list *list, const tsr_shipped *donor) {
    for (size_t i = 0; donor && i < list->count; i++)
        if (list->items[i]->contents == donor->contents)
            return;
    if (donor && list->count < TSR_MAX_LEASE_DONORS)
        list->items[list->count++] = donor;
}

size_t tsr_choose_donors(const tsr_tenancy *tenancy, const tsr_catalog *catalog,
                         const tsr_shipped *donors[TSR_MAX_LEASE_DONORS]) {
    donor_list list = {.items = donors};
    const tsr_shipped *destination = tsr_catalog_find(catalog, tenancy->to);
    if (tenancy->kind == TSR_PUSH_ANCHORS && destination && destination->contents == tenancy->contents)
        add_donor(&list, destination);
    if (tenancy->kind != TSR_PUSH_CHANGES)
        return list.count;
    for (size_t i = catalog->count; i-- > 0;)
        if (catalog->collections[i].contents == tenancy->contents)
            add_donor(&list, &catalog->collections[i]);
    add_donor(&list, destination);
    uint64_t series = tsr_series_of(tsr_string_bytes(tenancy->to));
    for (size_t i = catalog->count; i-- > 0 && list.count < TSR_MAX_LEASE_DONORS - 1;)
        if (tsr_series_of(tsr_string_bytes(catalog->collections[i].info.name)) == series)
            add_donor(&list, &catalog->collections[i]);
    for (size_t i = catalog->count; i-- > 0;)
        add_donor(&list, &catalog->collections[i]);
    return list.count;
}

static uint64_t seconds_now(void) {
    return (uint64_t)time(NULL);
}

static void renew_if_due(tsr_tenancy *tenancy, tsr_lease *listed, bool *changed) {
    *changed = listed->renewed + RENEW_AFTER_S <= seconds_now();
    if (*changed)
        listed->renewed = seconds_now();
    tenancy->lease.renewed = listed->renewed;
}

typedef struct {
    tsr_tenancy *tenancy;
    tsr_lease fresh;
} application;

static tsr_status enter(void *context, tsr_catalog *catalog, bool *changed, tsr_error *err) {
    application *applying = context;
    tsr_tenancy *tenancy = applying->tenancy;
    for (size_t i = 0; i < catalog->lease_count; i++) {
        if (catalog->leases[i].purpose != applying->fresh.purpose)
            continue;
        tenancy->lease = catalog->leases[i];
        tenancy->lease.fields = TSR_NO_BYTES;
        tenancy->resumed = tenancy->lease.folder != applying->fresh.folder;
        renew_if_due(tenancy, &catalog->leases[i], changed);
        return TSR_OK;
    }
    const tsr_shipped *donors[TSR_MAX_LEASE_DONORS];
    tenancy->lease = applying->fresh;
    tenancy->resumed = false;
    tenancy->lease.donor_count = tsr_choose_donors(tenancy, catalog, donors);
    for (size_t i = 0; i < tenancy->lease.donor_count; i++)
        tenancy->lease.donors[i] = donors[i]->inventory;
    if (tenancy->kind == TSR_PUSH_ANCHORS && tenancy->lease.donor_count == 0)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "collection '%s' has been replaced", tenancy->to);
    *changed = true;
    return tsr_catalog_add_lease(catalog, &tenancy->lease, err);
}

/* Whether a lease was entered is of no matter to the caller, for whom nothing has changed. */
static tsr_status update_lease(tsr_remote *remote, bool create, tsr_catalog_edit edit, void *context, tsr_error *err) {
    tsr_status status = tsr_update_catalog(remote, create, edit, context, err);
    if (status != TSR_ERR_OUTCOME_UNKNOWN)
        return status;
    TSR_TRY(tsr_check_stop(remote, err));
    return TSR_FAIL(err, TSR_ERR_UNREACHABLE, "%s stopped answering before anything was committed",
                    tsr_remote_url(remote));
}

tsr_status tsr_take_lease(tsr_tenancy *tenancy, tsr_error *err) {
    const uint64_t purpose[] = {tenancy->kind, tsr_hash(tenancy->to, strlen(tenancy->to)), tenancy->contents};
    application applying = {tenancy, {.purpose = tsr_hash(purpose, sizeof purpose), .renewed = seconds_now()}};
    TSR_TRY(tsr_random_id(&applying.fresh.folder, err));
    return update_lease(tenancy->remote, true, enter, &applying, err);
}

static tsr_status lease_ended(const tsr_tenancy *tenancy, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CONFLICT, "the push to %s was taken for abandoned, and its objects collected",
                    tsr_remote_url(tenancy->remote));
}

static tsr_status renew(void *context, tsr_catalog *catalog, bool *changed, tsr_error *err) {
    tsr_tenancy *tenancy = context;
    tsr_lease *listed = tsr_catalog_lease(catalog, tenancy->lease.folder);
    if (!listed)
        return lease_ended(tenancy, err);
    renew_if_due(tenancy, listed, changed);
    return TSR_OK;
}

tsr_status tsr_renew_lease(tsr_tenancy *tenancy, tsr_error *err) {
    bool due = tenancy->lease.renewed + RENEW_AFTER_S <= seconds_now();
    return due ? update_lease(tenancy->remote, false, renew, tenancy, err) : TSR_OK;
}

typedef struct {
    const tsr_tenancy *tenancy;
    const tsr_shipped *collection;
    bool keep_order;
    uint64_t generation;
} commitment;

static tsr_status commit(void *context, tsr_catalog *catalog, bool *changed, tsr_error *err) {
    commitment *committing = context;
    const tsr_tenancy *tenancy = committing->tenancy;
    tsr_lease *listed = tsr_catalog_lease(catalog, tenancy->lease.folder);
    tsr_shipped *current = tsr_catalog_find(catalog, tenancy->to);
    bool equal = current && current->contents == tenancy->contents;
    committing->generation = current ? current->info.generation : 0;
    if (!listed) /* Perhaps by this very commit, or by another try at the same push. */
        return equal && current->inventory.folder == tenancy->lease.folder ? TSR_OK : lease_ended(tenancy, err);
    *changed = true;
    tsr_catalog_end_lease(catalog, listed);
    if (equal) { /* To readers nothing changes. */
        current->inventory = committing->collection->inventory;
        current->info.stored_bytes = committing->collection->info.stored_bytes;
    } else if (tenancy->kind != TSR_PUSH_ANCHORS) {
        TSR_TRY(tsr_catalog_publish(catalog, committing->collection, committing->keep_order, err));
        committing->generation = catalog->generation;
    }
    return TSR_OK;
}

tsr_status tsr_commit_lease(tsr_tenancy *tenancy, const tsr_shipped *collection, bool keep_order, uint64_t *generation,
                            tsr_error *err) {
    commitment committing = {.tenancy = tenancy, .collection = collection, .keep_order = keep_order};
    TSR_TRY(tsr_update_catalog(tenancy->remote, false, commit, &committing, err));
    *generation = committing.generation;
    return TSR_OK;
}
