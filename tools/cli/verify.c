/* tsrdb verify and repair. */
#include "cli.h"
#include "tensor/shape_text.h"
#include "tsrdb_inspect.h"

/* A search for NaN and infinities, after the checksums have been checked. */
typedef struct finite_scan {
    cli_call *call;
    tsr_store *store;
    tsr_progress progress;
    uint64_t done, total; /* Bytes of the current collection. */
    uint64_t offenders, undecodable;
    tsr_status status;
} finite_scan;

static bool report_scan(void *context, uint64_t done, uint64_t total) {
    (void)total;
    finite_scan *scan = context;
    return tsr_report(&scan->progress, scan->done + done, scan->total, NULL) == TSR_OK;
}

static void print_offender(const cli_call *call, const char *collection, const tsr_view *view,
                           const tsr_non_finite *found) {
    const tsr_tensor *tensor = tsr_view_tensor(view);
    uint64_t index[TSR_MAX_RANK], rest = found->first;
    for (uint32_t axis = tensor->rank; axis-- > 0; rest /= tensor->shape[axis])
        index[axis] = rest % tensor->shape[axis];
    if (!call->json) {
        tsr_cli_line("tensor '%s' in '%s' is not finite: %" PRIu64 " NaN and %" PRIu64 " infinite, the first at %s",
                     tsr_view_name(view), collection, found->nans, found->infinities,
                     tsr_describe_shape(tensor->rank, index).text);
        return;
    }
    tsr_cli_json_object(NULL);
    tsr_cli_json_string("collection", collection);
    tsr_cli_json_string("tensor", tsr_view_name(view));
    tsr_cli_json_count("nans", found->nans);
    tsr_cli_json_count("infinities", found->infinities);
    tsr_cli_json_counts("first", index, tensor->rank);
    tsr_cli_json_end();
}

static tsr_status scan_tensor(finite_scan *scan, const char *collection, tsr_view *view) {
    tsr_non_finite found = {0};
    tsr_status status = tsr_view_count_non_finite(view, &(tsr_progress){report_scan, scan}, &found, scan->call->err);
    scan->done += tsr_view_tensor(view)->size;
    if (status == TSR_OK && found.nans + found.infinities > 0) {
        scan->offenders++;
        print_offender(scan->call, collection, view, &found);
    }
    scan->undecodable += status == TSR_ERR_UNSUPPORTED;
    return status == TSR_ERR_UNSUPPORTED || status == TSR_ERR_CORRUPT ? TSR_OK : status; /* Damage is listed already. */
}

static bool scan_collection(void *context, const tsr_collection_info *info) {
    finite_scan *scan = context;
    tsr_error *err = scan->call->err;
    if (cli_given(scan->call, OPT_COLLECTION) && strcmp(info->name, cli_collection(scan->call)) != 0)
        return true;
    scan->progress = tsr_cli_progress("scanning", 0);
    scan->done = 0;
    scan->total = info->logical_bytes;
    tsr_snapshot *snap = NULL;
    tsr_iter *iter = NULL;
    tsr_status status = tsr_snapshot_open(scan->store, info->name, NULL, &snap, err);
    if (status == TSR_OK)
        status = tsr_iter_open(snap, NULL, &iter, err);
    for (tsr_view *view = NULL; status == TSR_OK && (status = tsr_iter_next(iter, &view, err)) == TSR_OK && view;) {
        status = scan_tensor(scan, info->name, view);
        tsr_view_release(view);
    }
    tsr_iter_close(iter);
    tsr_snapshot_close(snap);
    /* Damage has been reported already, and a missing collection was dropped since it was listed. */
    scan->status = status == TSR_ERR_CORRUPT || status == TSR_ERR_NOT_FOUND ? TSR_OK : status;
    return scan->status == TSR_OK;
}

static tsr_status check_finite(cli_call *call, tsr_store *store) {
    finite_scan scan = {.call = call, .store = store};
    if (call->json)
        tsr_cli_json_array("not_finite");
    tsr_status status = tsr_store_collections(store, false, scan_collection, &scan, call->err);
    if (call->json)
        tsr_cli_json_end();
    TSR_TRY(status);
    TSR_TRY(scan.status);
    if (scan.undecodable > 0)
        tsr_cli_warn("could not look for NaN in %s of a dtype that does not convert",
                     tsr_cli_counted(scan.undecodable, "tensor").text);
    if (scan.offenders > 0)
        return TSR_FAIL(call->err, TSR_ERR_NOT_FINITE, "found NaN or infinity in %s",
                        tsr_cli_counted(scan.offenders, "tensor").text);
    return TSR_OK;
}

typedef struct extent {
    const char *only;
    uint64_t collections, tensors, bytes, side_files;
} extent;

static bool add_to_extent(void *context, const tsr_collection_info *info) {
    extent *sums = context;
    if (!sums->only || !strcmp(sums->only, info->name)) {
        sums->collections++;
        sums->tensors += info->tensors;
        sums->side_files += info->side_files;
        sums->bytes += info->logical_bytes;
    }
    return true;
}

static tsr_status verify(cli_call *call, const cli_place *place) {
    extent sums = {.only = call->options[OPT_COLLECTION].text};
    cli_findings findings = {.call = call};
    tsr_observer observer = tsr_cli_observer(&findings, "verifying");
    tsr_cli_begin_findings(call);
    tsr_status status = place->remote ? tsr_remote_verify(place->remote, sums.only, &observer, call->err)
                                      : tsr_store_verify(place->store, sums.only, &observer, call->err);
    tsr_cli_end_findings(call);
    if (status == TSR_ERR_CORRUPT) {
        tsr_error first = *call->err;
        if (cli_given(call, OPT_FINITE) && check_finite(call, place->store) == TSR_ERR_CANCELLED)
            return TSR_ERR_CANCELLED;
        *call->err = first;
        return status;
    }
    TSR_TRY(tsr_cli_explain_place(call, status, place, cli_collection(call)));
    if (cli_given(call, OPT_FINITE))
        TSR_TRY(check_finite(call, place->store));
    if (!call->json && cli_collections(place, TSR_ORDER_CHANGED, false, add_to_extent, &sums, NULL) == TSR_OK)
        tsr_cli_remark("ok: %s (%s)%s%s in %s", tsr_cli_counted(sums.tensors, "tensor").text,
                       tsr_cli_size(sums.bytes).text, sums.side_files ? " and " : "",
                       sums.side_files ? tsr_cli_counted(sums.side_files, "side file").text : "",
                       tsr_cli_counted(sums.collections, "collection").text);
    return TSR_OK;
}

tsr_status tsr_cli_verify(cli_call *call) {
    if (cli_given(call, OPT_FINITE) && tsr_is_url(call->operands[0]))
        return CLI_MISUSE(call, "--finite needs a store: pull the collection first");
    cli_place place;
    TSR_TRY(tsr_cli_open_place(call, call->operands[0], CLI_EVEN_DAMAGED, &place));
    tsr_status status = verify(call, &place);
    if (call->json)
        tsr_cli_json_bool("ok", status == TSR_OK);
    tsr_cli_close_place(&place);
    return status;
}

static tsr_status repair_store(cli_call *call, tsr_store *store, tsr_store *replica) {
    cli_findings findings = {.call = call};
    tsr_observer observer = tsr_cli_observer(&findings, "repairing");
    tsr_repair_options options = TSR_SIZED(tsr_repair_options, .observer = &observer, .replica = replica);
    tsr_cli_begin_findings(call);
    TSR_TRY(tsr_store_repair(store, &options, call->err));
    const uint64_t *counts = findings.counts;
    if (!call->json)
        tsr_cli_remark("the store is sound: %" PRIu64 " healed, %" PRIu64 " recovered, %" PRIu64
                       " dropped, %s set aside",
                       counts[TSR_FINDING_HEALED], counts[TSR_FINDING_RECOVERED], counts[TSR_FINDING_DROPPED],
                       tsr_cli_counted(counts[TSR_FINDING_SET_ASIDE], "file").text);
    return TSR_OK;
}

tsr_status tsr_cli_repair(cli_call *call) {
    tsr_store *store = NULL, *replica = NULL;
    tsr_status status = tsr_cli_open_store(call, call->operands[0], CLI_EVEN_DAMAGED, &store);
    if (status == TSR_OK && cli_given(call, OPT_FROM))
        status = tsr_cli_open_store(call, call->options[OPT_FROM].text, CLI_EXISTING, &replica);
    if (status == TSR_OK)
        status = repair_store(call, store, replica);
    tsr_store_close(replica);
    tsr_store_close(store);
    return status;
}
