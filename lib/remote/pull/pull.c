#include "remote/pull/pull.h"

#include <fnmatch.h>

#include "remote/pull/install.h"
#include "remote/pull/pack_download.h"
#include "remote/records.h"

typedef struct {
    tsr_pull_request *request;
    tsr_store *store;
    tsr_spool_folder folder;
} puller;

/* What one try holds. */
typedef struct {
    const puller *pull;
    tsr_catalog catalog;
    const tsr_shipped *shipped;
    tsr_inventory inventory;
    tsr_store *pack;
    tsr_contents_writer wanted;
    uint64_t tensors, logical_bytes; /* Of those. */
    tsr_holdings holdings;
} attempt;

static tsr_status select_entry(void *context, const tsr_entry *entry, tsr_error *err) {
    attempt *self = context;
    const tsr_pull_request *request = self->pull->request;
    const char *glob = request->options.glob;
    tsr_view *header;
    TSR_TRY(tsr_blame_shipped(request->remote, request->from, entry->name, tsr_entry_header(entry, &header, err), err));
    bool wanted = !header || !glob || fnmatch(glob, entry->name, 0) == 0;
    if (header && wanted) {
        self->tensors++;
        self->logical_bytes += tsr_view_tensor(header)->size;
    }
    tsr_view_release(header);
    return wanted ? tsr_contents_add(&self->wanted, entry, err) : TSR_OK;
}

/* Whether the destination has the contents of that checksum, undamaged. If so, fills in the result. */
static bool is_up_to_date(attempt *self, uint64_t checksum) {
    tsr_pull_request *request = self->pull->request;
    tsr_snapshot *snap = tsr_hold_collection(&self->holdings, self->pull->store, request->options.to);
    tsr_contents_writer ours = {0};
    uint64_t found = 0;
    bool equal = snap && tsr_snapshot_entries(snap, tsr_contents_add, &ours, NULL) == TSR_OK &&
                 tsr_contents_finish(&ours, &found, NULL) == TSR_OK && found == checksum;
    tsr_contents_writer_free(&ours);
    tsr_observer observer = TSR_SIZED(tsr_observer, .progress = tsr_until_stopped(request->remote));
    if (!equal || tsr_snapshot_verify(snap, &observer, NULL) != TSR_OK)
        return false;
    const tsr_collection_info *info = tsr_snapshot_info(snap);
    request->result.tensors = info->tensors;
    request->result.logical_bytes = info->logical_bytes;
    request->result.generation = info->generation;
    return true;
}

static tsr_status install_wanted(attempt *self, tsr_error *err) {
    const puller *pull = self->pull;
    tsr_pull_request *request = pull->request;
    if (request->options.glob && self->tensors == 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no tensor in collection '%s' of %s matches '%s'", request->from,
                        tsr_remote_url(request->remote), request->options.glob);
    uint64_t checksum;
    TSR_TRY(tsr_contents_finish(&self->wanted, &checksum, err));
    if ((request->options.glob || self->pack) && is_up_to_date(self, checksum))
        return TSR_OK;
    tsr_hold_collection(&self->holdings, pull->store, request->options.to);
    tsr_hold_latest(&self->holdings, pull->store, request->options.to);
    tsr_installation job = {.remote = request->remote,
                            .folder = &pull->folder,
                            .store = pull->store,
                            .from = request->from,
                            .to = request->options.to,
                            .contents = tsr_encoded(&self->wanted.encoded),
                            .inventory = self->pack ? NULL : &self->inventory,
                            .holdings = &self->holdings};
    TSR_TRY(tsr_install(&job, &request->result.generation, err));
    request->result.tensors = self->tensors;
    request->result.logical_bytes = self->logical_bytes;
    request->result.changed = true;
    return TSR_OK;
}

static tsr_status pull_collection(attempt *self, tsr_error *err) {
    tsr_pull_request *request = self->pull->request;
    TSR_TRY(tsr_fetch_catalog(request->remote, &self->catalog, err));
    TSR_TRY(tsr_find_shipped(request->remote, &self->catalog, request->from, &self->shipped, err));
    request->contents = self->shipped->contents;
    if (!request->options.glob && is_up_to_date(self, request->contents))
        return TSR_OK;
    TSR_TRY(tsr_fetch_shipped(request->remote, self->shipped, &self->inventory, err));
    TSR_TRY(tsr_contents_walk(self->inventory.contents, select_entry, self, err));
    return install_wanted(self, err);
}

static tsr_status pull_pack(attempt *self, tsr_error *err) {
    const tsr_pull_request *request = self->pull->request;
    if (strcmp(request->from, "main") != 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no collection '%s' in %s: a pack has only 'main'", request->from,
                        tsr_remote_url(request->remote));
    TSR_TRY(tsr_download_pack(request->remote, &self->pull->folder, &self->pack, err));
    tsr_snapshot *snap;
    TSR_TRY(tsr_snapshot_open(self->pack, NULL, NULL, &snap, err));
    self->holdings.snaps[self->holdings.count++] = snap;
    TSR_TRY(tsr_snapshot_entries(snap, select_entry, self, err));
    return install_wanted(self, err);
}

static tsr_status try_pull(const puller *pull, bool *overtaken, tsr_error *err) {
    tsr_remote *remote = pull->request->remote;
    attempt self = {.pull = pull};
    tsr_status status = tsr_remote_is_pack(remote) ? pull_pack(&self, err) : pull_collection(&self, err);
    *overtaken = status == TSR_ERR_CORRUPT && self.shipped && tsr_is_overtaken(remote, self.shipped);
    tsr_holdings_close(&self.holdings);
    tsr_contents_writer_free(&self.wanted);
    tsr_store_close(self.pack);
    tsr_inventory_free(&self.inventory);
    tsr_catalog_free(&self.catalog);
    return status;
}

static tsr_status pull_in_turn(puller *pull, tsr_error *err) {
    const tsr_pull_request *request = pull->request;
    TSR_TRY(tsr_store_open(request->path, &TSR_SIZED(tsr_store_options, .create = true, .provisional = true),
                           &pull->store, err));
    if (tsr_store_is_pack(pull->store))
        return TSR_FAIL(err, TSR_ERR_NOT_A_STORE, "%s is a pack, which is read-only: pull into a store", request->path);
    TSR_TRY(tsr_spool_folder_open(&pull->folder, request->remote, pull->store, request->options.to, err));
    for (unsigned restarts = 0; restarts <= TSR_MAX_RESTARTS; restarts++) {
        bool overtaken = false;
        tsr_status status = try_pull(pull, &overtaken, err);
        if (!overtaken)
            return status;
    }
    return tsr_outrun(request->remote, request->from, err);
}

static tsr_status pull_and_tidy(void *context, tsr_error *err) {
    puller pull = {.request = context};
    tsr_status status = pull_in_turn(&pull, err);
    bool may_pass = status == TSR_ERR_CANCELLED || status == TSR_ERR_UNREACHABLE || status == TSR_ERR_REFUSED ||
                    status == TSR_ERR_CONFLICT || (status == TSR_ERR_CORRUPT && pull.request->will_retry);
    tsr_spool_folder_close(&pull.folder, may_pass);
    tsr_store_close(pull.store);
    return status;
}

tsr_status tsr_pull_prepare(tsr_pull_request *request, const tsr_pull_options *options, tsr_error *err) {
    TSR_TRY(TSR_READ_SIZED(tsr_pull_options, &request->options, options, err));
    TSR_TRY(tsr_choose_collection(&request->from, "main", err));
    return tsr_choose_collection(&request->options.to, request->from, err);
}

tsr_status tsr_pull_once(tsr_pull_request *request, tsr_error *err) {
    tsr_remote *remote = request->remote;
    uint64_t moved_before = atomic_load(&remote->moved);
    request->result = (tsr_transfer_result){.struct_size = sizeof request->result};
    tsr_status status = tsr_remote_run(remote, &request->options.progress, pull_and_tidy, request, err);
    request->result.transferred_bytes = atomic_load(&remote->moved) - moved_before;
    return status;
}

tsr_status tsr_pull(const char *path, tsr_remote *remote, const char *collection, const tsr_pull_options *options,
                    tsr_transfer_result *result, tsr_error *err) {
    TSR_NEED(path && remote, err);
    TSR_TRY(TSR_CHECK_SIZED(tsr_transfer_result, result, err));
    tsr_pull_request request = {.path = path, .remote = remote, .from = collection};
    TSR_TRY(tsr_pull_prepare(&request, options, err));
    tsr_status status = tsr_pull_once(&request, err);
    tsr_write_sized(result, &request.result, sizeof request.result);
    return status;
}
