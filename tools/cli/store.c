/* Opening stores, committing to them, and telling what came of it. */
#include <sys/stat.h>

#include "cli.h"

tsr_status tsr_cli_order(cli_call *call, tsr_order *order) {
    static const char *const names[] = {
        [TSR_ORDER_CHANGED] = "changed", [TSR_ORDER_SAVED] = "saved", [TSR_ORDER_NAME] = "name"};
    size_t index = TSR_ORDER_CHANGED;
    if (cli_given(call, OPT_ORDER))
        TSR_TRY(CLI_CHOOSE(call, OPT_ORDER, names, &index));
    *order = (tsr_order)index;
    return TSR_OK;
}

bool tsr_cli_is_pack(const char *path) {
    tsr_store *store = NULL;
    bool is_pack = tsr_store_open(path, &TSR_SIZED(tsr_store_options, .allow_damaged = true), &store, NULL) == TSR_OK &&
                   tsr_store_is_pack(store);
    tsr_store_close(store);
    return is_pack;
}

tsr_status tsr_cli_open_store(cli_call *call, const char *path, cli_access access, tsr_store **out) {
    tsr_store_options options =
        TSR_SIZED(tsr_store_options, .provisional = true, .allow_damaged = access == CLI_EVEN_DAMAGED,
                  .collect_on_network = cli_given(call, OPT_NETWORK));
    /* A new store would fail any --expect-generation but 0, so do not create one. */
    options.create = access == CLI_CREATE && call->options[OPT_EXPECT].number == 0;
    tsr_status status = tsr_store_open(path, &options, out, call->err);
    struct stat file;
    if (status == TSR_ERR_NOT_A_STORE && stat(path, &file) == 0 && S_ISREG(file.st_mode))
        call->hint = tsr_cli_format("'tsrdb import STORE FILE' makes a store from a file");
    return status;
}

tsr_status tsr_cli_open_snapshot(cli_call *call, const char *path, const char *collection, tsr_snapshot **out) {
    tsr_store *store = NULL;
    TSR_TRY(tsr_cli_open_store(call, path, CLI_EXISTING, &store));
    tsr_snapshot_options options = TSR_SIZED(tsr_snapshot_options, .skip_verify = cli_given(call, OPT_NO_VERIFY));
    tsr_status status = tsr_snapshot_open(store, collection, &options, out, call->err);
    tsr_cli_explain(call, status, store, collection, NULL);
    tsr_store_close(store);
    return status;
}

static bool until_signalled(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)done, (void)total;
    return !tsr_cli_caught_signal();
}

tsr_status tsr_cli_open_place(cli_call *call, const char *path_or_url, cli_access access, cli_place *out) {
    *out = (cli_place){0};
    if (!tsr_is_url(path_or_url))
        return tsr_cli_open_store(call, path_or_url, access, &out->store);
    return tsr_remote_open(path_or_url, &TSR_SIZED(tsr_remote_options, .waiting.report = until_signalled), &out->remote,
                           call->err);
}

void tsr_cli_close_place(cli_place *place) {
    tsr_store_close(place->store);
    tsr_remote_close(place->remote);
}

/* A commit that changed nothing gives the store's generation, and the collection's may be earlier. A later one is
 * another writer's, which a script must not take for its own. */
static bool note_earlier_generation(void *context, const tsr_collection_info *info) {
    cli_change *change = context;
    if (strcmp(info->name, change->collection) == 0 && info->generation < change->generation)
        change->generation = info->generation;
    return true;
}

static tsr_status stage_and_commit(cli_call *call, cli_change *change, tsr_store *store, tsr_txn *txn) {
    if (cli_given(call, OPT_EXPECT))
        TSR_TRY(tsr_txn_expect(txn, change->collection, (uint64_t)call->options[OPT_EXPECT].number, call->err));
    TSR_TRY(change->stage(call, store, txn, change->context));
    TSR_TRY(tsr_cli_check_signal(call->err));
    return tsr_txn_commit(txn, &change->generation, call->err);
}

tsr_status tsr_cli_commit(cli_call *call, cli_change *change) {
    tsr_txn_options options = TSR_SIZED(tsr_txn_options, .progress = tsr_cli_progress(change->label, change->total));
    tsr_store *store = NULL;
    TSR_TRY(tsr_cli_open_store(call, change->path, change->access, &store));
    tsr_txn *txn = NULL;
    tsr_status status = tsr_txn_begin(store, &options, &txn, call->err);
    if (status == TSR_OK)
        status = stage_and_commit(call, change, store, txn);
    tsr_txn_close(txn);
    if (status == TSR_OK)
        (void)tsr_store_collections(store, false, note_earlier_generation, change, NULL);
    tsr_store_close(store);
    return status;
}

void tsr_cli_report_commit(const cli_call *call, const cli_change *change, const char *summary) {
    if (!call->json) {
        tsr_cli_remark("%s; '%s' is at generation %" PRIu64, summary, change->collection, change->generation);
        return;
    }
    tsr_cli_json_object(NULL);
    tsr_cli_json_string("collection", change->collection);
    tsr_cli_json_count("generation", change->generation);
}

static void print_finding(void *context, const tsr_finding *finding) {
    static const char *const kinds[] = {
        [TSR_FINDING_DAMAGED] = "damaged",     [TSR_FINDING_HEALED] = "healed",   [TSR_FINDING_DROPPED] = "dropped",
        [TSR_FINDING_SET_ASIDE] = "set_aside", [TSR_FINDING_SKIPPED] = "skipped", [TSR_FINDING_RECOVERED] = "recovered",
    };
    cli_findings *findings = context;
    _Static_assert(TSR_COUNT_OF(kinds) == TSR_COUNT_OF(findings->counts), "a name for each kind");
    findings->counts[finding->kind]++;
    if (findings->call->json) {
        tsr_cli_json_object(NULL);
        tsr_cli_json_string("kind", kinds[finding->kind]);
        tsr_cli_json_string("collection", finding->collection);
        tsr_cli_json_string("tensor", finding->tensor);
        tsr_cli_json_string("file", finding->file);
        tsr_cli_json_string("message", finding->message);
        tsr_cli_json_end();
    } else if (finding->kind == TSR_FINDING_SKIPPED) {
        tsr_cli_warn("%s", finding->message);
    } else if (!findings->hushed) {
        tsr_cli_line("%s", finding->message);
    }
}

tsr_observer tsr_cli_observer(cli_findings *findings, const char *label) {
    return TSR_SIZED(tsr_observer, .progress = tsr_cli_progress(label, 0), .finding = print_finding,
                     .context = findings);
}

void tsr_cli_begin_findings(const cli_call *call) {
    if (call->json) {
        tsr_cli_json_object(NULL);
        tsr_cli_json_array("findings");
    }
}

void tsr_cli_end_findings(const cli_call *call) {
    if (call->json)
        tsr_cli_json_end();
}
