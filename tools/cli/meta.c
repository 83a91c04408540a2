/* tsrdb meta: the metadata of a collection, a tensor or a foreign file. */
#include "input.h"

static tsr_status print_key(cli_call *call, const cli_meta *meta, const char *wanted) {
    cli_guess guess = {.wanted = wanted};
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; tsr_cli_meta_at(meta, i, &key, &value); i++) {
        if (strcmp(key, wanted) != 0) {
            tsr_cli_consider(&guess, key);
            continue;
        }
        if (call->json)
            tsr_cli_json_value(NULL, &value);
        else
            tsr_cli_print_value(&value);
        return TSR_OK;
    }
    tsr_cli_suggest(call, &guess, "");
    return TSR_FAIL(call->err, TSR_ERR_NOT_FOUND, "no metadata key '%s'", wanted);
}

static tsr_status print_all(cli_input *in, const tsr_view *view) {
    cli_call *call = in->call;
    cli_meta meta;
    TSR_TRY(tsr_cli_get_meta(in, view, &meta));
    if (cli_given(call, OPT_GET))
        return print_key(call, &meta, call->options[OPT_GET].text);
    if (!call->json)
        return tsr_cli_print_meta(&meta, NULL, call->err);
    tsr_cli_json_meta(NULL, &meta);
    return TSR_OK;
}

static tsr_status read_meta(cli_input *in) {
    tsr_view *view = NULL;
    if (in->call->operands[1])
        TSR_TRY(tsr_cli_find(in, in->call->operands[1], &view));
    tsr_status status = print_all(in, view);
    tsr_view_release(view);
    return status;
}

/* Applies one KEY=VALUE, or only checks it if `txn` is NULL. */
static tsr_status assign(cli_call *call, tsr_txn *txn, const char *assignment) {
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return CLI_MISUSE(call, "--set takes KEY=VALUE, not '%s'", assignment);
    uint64_t number = 0;
    tsr_value value;
    TSR_TRY(tsr_cli_parse_value(call, equals + 1, &number, &value));
    if (!txn)
        return TSR_OK;
    char *key = strndup(assignment, (size_t)(equals - assignment));
    if (!key)
        return tsr_out_of_memory(call->err);
    tsr_status status = tsr_txn_set_meta(txn, cli_collection(call), call->operands[1], key, &value, call->err);
    free(key);
    return status;
}

static tsr_status stage_edits(cli_call *call, tsr_store *store, tsr_txn *txn, void *context) {
    (void)context;
    const char *collection = cli_collection(call), *tensor = call->operands[1];
    const cli_setting *removals = &call->options[OPT_UNSET], *assignments = &call->options[OPT_SET];
    tsr_snapshot *snap = NULL; /* A mistyped name must not create a collection. */
    tsr_status status = tsr_snapshot_open(store, collection, NULL, &snap, call->err);
    tsr_snapshot_close(snap);
    for (size_t i = 0; status == TSR_OK && i < removals->count; i++)
        status = tsr_txn_set_meta(txn, collection, tensor, removals->all[i], NULL, call->err);
    for (size_t i = 0; status == TSR_OK && i < assignments->count; i++)
        status = assign(call, txn, assignments->all[i]);
    return tsr_cli_explain(call, status, store, collection, tensor);
}

tsr_status tsr_cli_meta(cli_call *call) {
    if (cli_given(call, OPT_TYPE) && !cli_given(call, OPT_SET))
        return CLI_MISUSE(call, "--type needs --set");
    if (!cli_given(call, OPT_SET) && !cli_given(call, OPT_UNSET))
        return cli_given(call, OPT_EXPECT) ? CLI_MISUSE(call, "--expect-generation needs --set or --unset")
                                           : tsr_cli_with_input(call, read_meta);
    if (cli_given(call, OPT_GET))
        return CLI_MISUSE(call, "--get does not go with --set or --unset");
    for (size_t i = 0; i < call->options[OPT_SET].count; i++)
        TSR_TRY(assign(call, NULL, call->options[OPT_SET].all[i]));
    cli_change change = {.path = call->operands[0], .collection = cli_collection(call), .stage = stage_edits};
    TSR_TRY(tsr_cli_commit(call, &change));
    tsr_cli_report_commit(call, &change, "edited the metadata");
    return TSR_OK;
}
