/* tsrdb quantize. */
#include "cli.h"
#include "tsrdb_quant.h"

typedef struct tally {
    const cli_call *call;
    cli_table table;
    uint64_t tensors, quantized, bytes_before, bytes_after;
} tally;

static tsr_status read_recipe(cli_call *call, tsr_recipe *recipe) {
    static const struct {
        const char *name;
        tsr_scheme scheme;
        uint32_t bits;
        tsr_dtype blocks;
    } schemes[] = {{"int8-symmetric", TSR_SCHEME_SYMMETRIC, 8, 0},
                   {"int8-affine", TSR_SCHEME_AFFINE, 8, 0},
                   {"int4-symmetric", TSR_SCHEME_SYMMETRIC, 4, 0},
                   {"int4-affine", TSR_SCHEME_AFFINE, 4, 0},
                   {"q8_0", .blocks = TSR_DTYPE_Q8_0},
                   {"q4_0", .blocks = TSR_DTYPE_Q4_0}};
    size_t index = 0;
    TSR_TRY(CLI_CHOOSE(call, OPT_SCHEME, schemes, &index));
    int64_t axis = call->options[OPT_AXIS].number, group = call->options[OPT_GROUP].number;
    if (axis < -TSR_MAX_RANK || axis >= TSR_MAX_RANK)
        return CLI_MISUSE(call, "no tensor has an axis %" PRId64 ": the highest rank is %d", axis, TSR_MAX_RANK);
    if (cli_given(call, OPT_GROUP) && group == 0)
        return CLI_MISUSE(call, "--group takes a number from 1 up, not 0");
    if (schemes[index].blocks && (cli_given(call, OPT_AXIS) || cli_given(call, OPT_GROUP)))
        return CLI_MISUSE(call, "%s has a scale for each 32 values of a row, so it takes no --axis or --group",
                          schemes[index].name);
    *recipe = TSR_SIZED(tsr_recipe, .blocks = schemes[index].blocks, .scheme = schemes[index].scheme,
                        .bits = schemes[index].bits, .has_axis = cli_given(call, OPT_AXIS), .axis = (int32_t)axis,
                        .group = (uint64_t)group);
    return TSR_OK;
}

static void json_tensor(const tsr_quantize_report *report) {
    tsr_cli_json_object(NULL);
    tsr_cli_json_string("name", report->name);
    tsr_cli_json_bool("quantized", report->quantized);
    tsr_cli_json_count("bytes_before", report->bytes_before);
    tsr_cli_json_count("bytes_after", report->bytes_after);
    tsr_cli_json_real("max_error", report->max_error);
    tsr_cli_json_end();
}

/* A row that cannot be printed gives a warning; the quantization goes on. */
static void print_tensor(tally *sums, const tsr_quantize_report *report) {
    tsr_error err;
    cli_text dtypes =
        tsr_cli_format("%s -> %s", tsr_dtype_name(report->dtype_before), tsr_dtype_name(report->dtype_after));
    if (CLI_ROW(&sums->table, &err, report->name, dtypes.text, tsr_cli_size(report->bytes_before).text, "->",
                tsr_cli_size(report->bytes_after).text,
                tsr_cli_format("largest error %.4g", report->max_error).text) == TSR_ERR_MEMORY)
        tsr_cli_warn("%s: %s", report->name, err.message);
}

static void note_tensor(void *context, const tsr_quantize_report *report) {
    tally *sums = context;
    sums->tensors++;
    sums->quantized += report->quantized;
    sums->bytes_before += report->tied ? 0 : report->bytes_before;
    sums->bytes_after += report->tied ? 0 : report->bytes_after;
    if (sums->call->json)
        json_tensor(report);
    else if (report->quantized && !cli_hushed(sums->call))
        print_tensor(sums, report);
}

static void print_totals(const cli_call *call, const tally *sums) {
    uint64_t before = sums->bytes_before, after = sums->bytes_after;
    if (call->json) {
        tsr_cli_json_end();
        tsr_cli_json_string("collection", call->options[OPT_TO].text);
        tsr_cli_json_count("bytes_before", before);
        tsr_cli_json_count("bytes_after", after);
        return;
    }
    if (cli_hushed(call))
        return;
    uint64_t change = tsr_max(before, after) - tsr_min(before, after);
    tsr_cli_line("quantized %" PRIu64 " of %s into '%s': %s -> %s, %s %s (%.1f%%)", sums->quantized,
                 tsr_cli_counted(sums->tensors, "tensor").text, call->options[OPT_TO].text, tsr_cli_size(before).text,
                 tsr_cli_size(after).text, after <= before ? "saved" : "grew by", tsr_cli_size(change).text,
                 100.0 * (double)change / (double)tsr_max(before, 1));
}

tsr_status tsr_cli_quantize(cli_call *call) {
    tsr_recipe recipe;
    TSR_TRY(read_recipe(call, &recipe));
    tsr_store *store = NULL;
    TSR_TRY(tsr_cli_open_store(call, call->operands[0], CLI_EXISTING, &store));
    tally sums = {.call = call, .table.alignment = "llrlrl"};
    tsr_quantize_options options =
        TSR_SIZED(tsr_quantize_options, .recipe = &recipe, .pattern = call->operands[1],
                  .progress = tsr_cli_progress("quantizing", 0), .report = note_tensor, .context = &sums);
    if (call->json) {
        tsr_cli_json_object(NULL);
        tsr_cli_json_array("tensors");
    }
    tsr_status status =
        tsr_store_quantize(store, cli_collection(call), call->options[OPT_TO].text, &options, call->err);
    tsr_cli_table_end(&sums.table);
    if (status == TSR_OK)
        print_totals(call, &sums);
    tsr_cli_explain(call, status, store, cli_collection(call), call->operands[1]);
    tsr_store_close(store);
    return status;
}
