/* tsrdb drop, prune and gc: giving space back. */
#include "cli.h"

typedef tsr_status (*collector)(cli_call *call, const cli_place *place, const tsr_gc_options *options,
                                tsr_gc_result *result);

static void report_space(const cli_call *call, const tsr_gc_result *result) {
    bool dry_run = cli_given(call, OPT_DRY_RUN);
    if (call->json) {
        tsr_cli_json_bool("dry_run", dry_run);
        tsr_cli_json_count("dropped", result->dropped);
        tsr_cli_json_count("freed_bytes", result->freed_bytes);
        tsr_cli_json_count("moved_bytes", result->moved_bytes);
        tsr_cli_json_count("deferred_bytes", result->deferred_bytes);
        return;
    }
    if (cli_hushed(call))
        return;
    cli_text line = tsr_cli_format("%s %s", dry_run ? "would free" : "freed", tsr_cli_size(result->freed_bytes).text);
    if (result->dropped > 0)
        line = tsr_cli_format("%s by dropping %s", line.text, tsr_cli_counted(result->dropped, "collection").text);
    if (result->moved_bytes > 0)
        line = tsr_cli_format("%s, moving %s", line.text, tsr_cli_size(result->moved_bytes).text);
    tsr_cli_line("%s", line.text);
    if (result->deferred_bytes > 0 && tsr_is_url(call->operands[0]))
        tsr_cli_remark("%s must wait for a later 'tsrdb gc': a push may be in progress (see --thorough)",
                       tsr_cli_size(result->deferred_bytes).text);
    else if (result->deferred_bytes > 0)
        tsr_cli_remark("%s must wait for a later 'tsrdb gc': another writer needs it, or the store is on a network "
                       "file system (see --network)",
                       tsr_cli_size(result->deferred_bytes).text);
}

static tsr_status read_ranking(cli_call *call, tsr_gc_options *options) {
    static const char *const modes[] = {"min", "max"};
    size_t mode = 0;
    if (cli_given(call, OPT_KEEP_BEST) != cli_given(call, OPT_METRIC))
        return CLI_MISUSE(call, "--keep-best and --metric need each other");
    if (cli_given(call, OPT_MODE) && !cli_given(call, OPT_METRIC))
        return CLI_MISUSE(call, "--mode needs --keep-best and --metric");
    if (cli_given(call, OPT_MODE))
        TSR_TRY(CLI_CHOOSE(call, OPT_MODE, modes, &mode));
    options->keep_best = (uint64_t)call->options[OPT_KEEP_BEST].number;
    options->metric = call->options[OPT_METRIC].text;
    options->higher_is_better = mode == 1;
    return TSR_OK;
}

static tsr_status give_back(cli_call *call, collector collect) {
    tsr_order order;
    TSR_TRY(tsr_cli_order(call, &order));
    cli_place place;
    TSR_TRY(tsr_cli_open_place(call, call->operands[0], CLI_EXISTING, &place));
    cli_findings findings = {.call = call, .hushed = cli_hushed(call)};
    tsr_observer observer = tsr_cli_observer(&findings, "checking and compacting");
    tsr_gc_options options = TSR_SIZED(tsr_gc_options, .observer = &observer, .dry_run = cli_given(call, OPT_DRY_RUN),
                                       .thorough = cli_given(call, OPT_THOROUGH), .order = order,
                                       .skip_verify = cli_given(call, OPT_NO_VERIFY));
    tsr_gc_result result = {.struct_size = sizeof result};
    tsr_cli_begin_findings(call);
    tsr_status status = collect(call, &place, &options, &result);
    tsr_cli_end_findings(call);
    if (status == TSR_OK)
        report_space(call, &result);
    tsr_cli_close_place(&place);
    return status;
}

static tsr_status drop(cli_call *call, const cli_place *place, const tsr_gc_options *options, tsr_gc_result *result) {
    tsr_status status = place->remote ? tsr_remote_drop(place->remote, cli_collection(call), options, result, call->err)
                                      : tsr_store_drop(place->store, cli_collection(call), options, result, call->err);
    return tsr_cli_explain_place(call, status, place, cli_collection(call));
}

static tsr_status prune(cli_call *call, const cli_place *place, const tsr_gc_options *options, tsr_gc_result *result) {
    uint64_t keep_last = (uint64_t)call->options[OPT_KEEP_LAST].number;
    tsr_gc_options ranked = *options;
    TSR_TRY(read_ranking(call, &ranked));
    return place->remote ? tsr_remote_prune(place->remote, call->operands[1], keep_last, &ranked, result, call->err)
                         : tsr_store_prune(place->store, call->operands[1], keep_last, &ranked, result, call->err);
}

static tsr_status gc(cli_call *call, const cli_place *place, const tsr_gc_options *options, tsr_gc_result *result) {
    return place->remote ? tsr_remote_gc(place->remote, options, result, call->err)
                         : tsr_store_gc(place->store, options, result, call->err);
}

tsr_status tsr_cli_drop(cli_call *call) {
    return give_back(call, drop);
}

tsr_status tsr_cli_prune(cli_call *call) {
    return give_back(call, prune);
}

tsr_status tsr_cli_gc(cli_call *call) {
    return give_back(call, gc);
}
