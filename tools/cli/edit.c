/* tsrdb rm, mv, tie and cp: changes that take nothing from outside a store. */
#include "cli.h"

static bool named_earlier(const cli_call *call, size_t index) {
    for (size_t i = 1; i < index; i++)
        if (!strcmp(call->operands[i], call->operands[index]))
            return true;
    return false;
}

static tsr_status stage_removal(cli_call *call, tsr_store *store, tsr_txn *txn, void *context) {
    uint64_t *removed = context;
    for (size_t i = 1; i < call->operand_count; i++) {
        tsr_status status = tsr_txn_remove(txn, cli_collection(call), call->operands[i], call->err);
        if (status == TSR_OK)
            ++*removed;
        else if (status != TSR_ERR_NOT_FOUND || !named_earlier(call, i))
            return tsr_cli_explain(call, status, store, cli_collection(call), call->operands[i]);
    }
    return TSR_OK;
}

tsr_status tsr_cli_rm(cli_call *call) {
    uint64_t removed = 0;
    cli_change change = {
        .path = call->operands[0], .collection = cli_collection(call), .stage = stage_removal, .context = &removed};
    TSR_TRY(tsr_cli_commit(call, &change));
    tsr_cli_report_commit(call, &change, tsr_cli_format("removed %s", tsr_cli_counted(removed, "tensor").text).text);
    return TSR_OK;
}

static tsr_status stage_rename(cli_call *call, tsr_store *store, tsr_txn *txn, void *context) {
    (void)context;
    tsr_status status = tsr_txn_rename(txn, cli_collection(call), call->operands[1], call->operands[2], call->err);
    return tsr_cli_explain(call, status, store, cli_collection(call), call->operands[1]);
}

tsr_status tsr_cli_mv(cli_call *call) {
    cli_change change = {.path = call->operands[0], .collection = cli_collection(call), .stage = stage_rename};
    TSR_TRY(tsr_cli_commit(call, &change));
    tsr_cli_report_commit(call, &change, "renamed 1 tensor");
    return TSR_OK;
}

static tsr_status stage_tie(cli_call *call, tsr_store *store, tsr_txn *txn, void *context) {
    (void)context;
    tsr_status status = tsr_txn_tie(txn, cli_collection(call), call->operands[2], call->operands[1], call->err);
    return tsr_cli_explain(call, status, store, cli_collection(call), call->operands[1]);
}

tsr_status tsr_cli_tie(cli_call *call) {
    cli_change change = {.path = call->operands[0], .collection = cli_collection(call), .stage = stage_tie};
    TSR_TRY(tsr_cli_commit(call, &change));
    tsr_cli_report_commit(call, &change, "tied 2 names");
    return TSR_OK;
}

static const char *destination(const cli_call *call) {
    return cli_given(call, OPT_TO) ? call->options[OPT_TO].text : cli_collection(call);
}

static tsr_status stage_copy(cli_call *call, tsr_store *store, tsr_txn *txn, void *context) {
    (void)store;
    return tsr_txn_copy_collection(txn, destination(call), context, call->err);
}

tsr_status tsr_cli_cp(cli_call *call) {
    tsr_snapshot *source = NULL;
    TSR_TRY(tsr_cli_open_snapshot(call, call->operands[0], cli_collection(call), &source));
    const tsr_collection_info *info = tsr_snapshot_info(source);
    cli_change change = {.path = call->operands[1],
                         .access = CLI_CREATE,
                         .collection = destination(call),
                         .label = "copying",
                         .total = info->logical_bytes + info->side_file_bytes,
                         .stage = stage_copy,
                         .context = source};
    cli_text summary = tsr_cli_format("copied %s (%s)", tsr_cli_counted(info->tensors, "tensor").text,
                                      tsr_cli_size(info->logical_bytes).text);
    if (info->side_files > 0)
        summary = tsr_cli_format("%s and %s", summary.text, tsr_cli_counted(info->side_files, "side file").text);
    tsr_status status = tsr_cli_commit(call, &change);
    if (status == TSR_OK)
        tsr_cli_report_commit(call, &change, summary.text);
    tsr_snapshot_close(source);
    return status;
}
