/* tsrdb push and pull. */
#include "cli.h"

#define DEFAULT_INTERVAL_MS 1000

static const char *destination(const cli_call *call) {
    return cli_given(call, OPT_TO) ? call->options[OPT_TO].text : cli_collection(call);
}

static void report(const cli_call *call, const char *verb, const tsr_transfer_result *result) {
    if (call->json) {
        tsr_cli_json_object(NULL);
        tsr_cli_json_string("collection", destination(call));
        tsr_cli_json_count("generation", result->generation);
        tsr_cli_json_bool("changed", result->changed);
        tsr_cli_json_count("tensors", result->tensors);
        tsr_cli_json_count("logical_bytes", result->logical_bytes);
        tsr_cli_json_count("transferred_bytes", result->transferred_bytes);
        tsr_cli_json_end();
    } else if (result->changed) {
        tsr_cli_remark("%s %s (%s) by moving %s; '%s' is at generation %" PRIu64, verb,
                       tsr_cli_counted(result->tensors, "tensor").text, tsr_cli_size(result->logical_bytes).text,
                       tsr_cli_size(result->transferred_bytes).text, destination(call), result->generation);
    } else {
        tsr_cli_remark("'%s' is up to date, at generation %" PRIu64, destination(call), result->generation);
    }
}

/* No message repeats an operand, since it may hold a password. */
static tsr_status check_operands(cli_call *call) {
    if (tsr_is_url(call->operands[0]) && !tsr_is_url(call->operands[1]))
        return CLI_MISUSE(call, "the store comes first, and then the URL");
    if (tsr_is_url(call->operands[1]))
        return TSR_OK;
    call->hint = tsr_cli_format("'tsrdb cp' copies from one local store or pack to another");
    return CLI_MISUSE(call,
                      "expected a URL after the store: s3://BUCKET/PREFIX, file:///PATH or, to pull, https://...");
}

static tsr_status push(cli_call *call, tsr_snapshot *snap) {
    cli_place place;
    TSR_TRY(tsr_cli_open_place(call, call->operands[1], CLI_EXISTING, &place));
    tsr_push_options options =
        TSR_SIZED(tsr_push_options, .to = destination(call), .progress = tsr_cli_progress("pushing", 0),
                  .resend = cli_given(call, OPT_RESEND));
    tsr_transfer_result result = {.struct_size = sizeof result};
    tsr_status status = tsr_push(snap, place.remote, &options, &result, call->err);
    if (status == TSR_OK)
        report(call, "pushed", &result);
    tsr_cli_close_place(&place);
    return status;
}

tsr_status tsr_cli_push(cli_call *call) {
    TSR_TRY(check_operands(call));
    tsr_snapshot *snap = NULL;
    TSR_TRY(tsr_cli_open_snapshot(call, call->operands[0], cli_collection(call), &snap));
    tsr_status status = push(call, snap);
    tsr_snapshot_close(snap);
    return status;
}

static tsr_status read_interval(cli_call *call, uint64_t *milliseconds) {
    *milliseconds = DEFAULT_INTERVAL_MS;
    if (!cli_given(call, OPT_INTERVAL))
        return TSR_OK;
    if (!cli_given(call, OPT_FOLLOW))
        return CLI_MISUSE(call, "--interval needs --follow");
    const char *text = call->options[OPT_INTERVAL].text;
    char *end = NULL;
    double seconds = strtod(text, &end);
    if (*end || !(seconds >= 0.001 && seconds <= 1e6))
        return CLI_MISUSE(call, "--interval takes seconds, from 0.001 to 1000000, not '%s'", text);
    *milliseconds = (uint64_t)(seconds * 1000);
    return TSR_OK;
}

typedef struct {
    const cli_call *call;
    tsr_error last_failure; /* A remote that stays down is told of once. */
} follower;

static bool tell_of_pull(void *context, const tsr_transfer_result *result, const tsr_error *failure) {
    follower *it = context;
    if (failure && strcmp(failure->message, it->last_failure.message) != 0)
        tsr_cli_warn("tsrdb: %s; trying again", failure->message);
    it->last_failure = failure ? *failure : (tsr_error){0};
    if (result)
        report(it->call, "pulled", result);
    (void)tsr_cli_progress("pulling", 0); /* The next bar starts afresh. */
    return tsr_cli_flush(NULL) == TSR_OK;
}

static tsr_status pull(cli_call *call, const cli_place *place, uint64_t interval_ms) {
    const char *path = call->operands[0], *collection = cli_collection(call);
    tsr_pull_options options =
        TSR_SIZED(tsr_pull_options, .to = destination(call), .glob = call->options[OPT_GLOB].text,
                  .progress = tsr_cli_progress("pulling", 0));
    tsr_cli_json_lines(cli_given(call, OPT_FOLLOW));
    if (cli_given(call, OPT_FOLLOW))
        return tsr_follow(path, place->remote, collection, &options, interval_ms, tell_of_pull,
                          &(follower){.call = call}, call->err);
    tsr_transfer_result result = {.struct_size = sizeof result};
    tsr_status status = tsr_pull(path, place->remote, collection, &options, &result, call->err);
    if (status == TSR_OK)
        report(call, "pulled", &result);
    return tsr_cli_explain_place(call, status, place, collection);
}

tsr_status tsr_cli_pull(cli_call *call) {
    uint64_t interval_ms;
    cli_place place;
    TSR_TRY(check_operands(call));
    TSR_TRY(read_interval(call, &interval_ms));
    TSR_TRY(tsr_cli_open_place(call, call->operands[1], CLI_EXISTING, &place));
    tsr_status status = pull(call, &place, interval_ms);
    tsr_cli_close_place(&place);
    return status;
}
