/* tsrdb cat and show: one tensor, for a program or for a person. */
#include <math.h>
#include <unistd.h>

#include "input.h"
#include "tensor/shape_text.h"
#include "tsrdb_inspect.h"
#include "tsrdb_quant.h"

#define BINS 12
#define BAR_WIDTH 40

typedef struct selection {
    tsr_view *view;
    tsr_range ranges[TSR_MAX_RANK];
    size_t count;
    uint32_t rank;
    uint64_t shape[TSR_MAX_RANK];
} selection;

static tsr_status parse_slice(cli_call *call, selection *part) {
    if (cli_given(call, OPT_SLICE)) {
        tsr_status status = tsr_slice_parse(call->options[OPT_SLICE].text, tsr_view_tensor(part->view)->rank,
                                            part->ranges, &part->count, call->err);
        call->misused = status == TSR_ERR_ARGUMENT;
        TSR_TRY(status);
    }
    return tsr_view_slice_shape(part->view, part->ranges, part->count, &part->rank, part->shape, call->err);
}

/* Runs `use` on the part of a tensor that NAME and --slice pick. */
static tsr_status with_selection(cli_input *in, tsr_status (*use)(cli_input *in, const selection *part)) {
    selection part = {0};
    tsr_view *found = NULL;
    TSR_TRY(tsr_cli_find(in, in->call->operands[1], &found));
    tsr_status status = TSR_OK;
    if (cli_given(in->call, OPT_AS))
        status = tsr_cli_with_scales(in, found, &part.view, in->call->err);
    else
        part.view = tsr_view_retain(found);
    tsr_view_release(found);
    if (status == TSR_OK)
        status = parse_slice(in->call, &part);
    if (status == TSR_OK)
        status = use(in, &part);
    tsr_view_release(part.view);
    return status;
}

static tsr_status write_payload(cli_input *in, const selection *part) {
    cli_call *call = in->call;
    if (isatty(STDOUT_FILENO) && !cli_given(call, OPT_FORCE)) {
        call->hint = tsr_cli_format("redirect the output, look with 'tsrdb show', or insist with --force");
        return TSR_FAIL(call->err, TSR_ERR_ARGUMENT, "refusing to write raw bytes to a terminal");
    }
    if (!cli_given(call, OPT_AS))
        return tsr_view_stream(part->view, part->ranges, part->count, tsr_cli_stdout(), call->err);
    return tsr_view_convert_stream(part->view, part->ranges, part->count, (tsr_dtype)call->options[OPT_AS].number,
                                   tsr_cli_stdout(), call->err);
}

static tsr_status cat_input(cli_input *in) {
    return with_selection(in, write_payload);
}

tsr_status tsr_cli_cat(cli_call *call) {
    return tsr_cli_with_input(call, cat_input);
}

static void print_fact(const char *label, const char *text) {
    tsr_cli_line("%-12s%s", label, text);
}

/* Only a walk over the collection finds the other names of a tie group. */
static tsr_status show_ties(cli_input *in, const tsr_view *view) {
    uint64_t group = tsr_view_tie_group(view);
    if (group == 0)
        return TSR_OK;
    TSR_TRY(tsr_cli_rewind(in, NULL));
    if (in->call->json)
        tsr_cli_json_array("tied_to");
    tsr_status status = TSR_OK;
    for (tsr_view *other = NULL; (status = tsr_cli_next(in, &other)) == TSR_OK && other; tsr_view_release(other)) {
        if (tsr_view_tie_group(other) != group || !strcmp(tsr_view_name(other), tsr_view_name(view)))
            continue;
        if (in->call->json)
            tsr_cli_json_string(NULL, tsr_view_name(other));
        else
            print_fact("tied to", tsr_view_name(other));
    }
    if (in->call->json)
        tsr_cli_json_end();
    return status;
}

static void print_header(const cli_call *call, const selection *part) {
    const tsr_tensor *tensor = tsr_view_tensor(part->view);
    print_fact("name", tsr_view_name(part->view));
    print_fact("dtype", tsr_dtype_name(tensor->dtype));
    print_fact("shape", tsr_describe_shape(tensor->rank, tensor->shape).text);
    print_fact("size", tsr_cli_size(tensor->size).text);
    if (tensor->quant)
        print_fact("quant", tsr_cli_describe_quant(tensor).text);
    if (tensor->shard) {
        print_fact("shard of", tsr_describe_shape(tensor->rank, tensor->shard->global_shape).text);
        print_fact("at offset", tsr_describe_shape(tensor->rank, tensor->shard->offset).text);
    }
    if (cli_given(call, OPT_SLICE))
        print_fact("slice", tsr_cli_format("[%s], of shape %s", call->options[OPT_SLICE].text,
                                           tsr_describe_shape(part->rank, part->shape).text)
                                .text);
}

static void json_header(const cli_call *call, const selection *part) {
    const tsr_tensor *tensor = tsr_view_tensor(part->view);
    tsr_cli_json_object(NULL);
    tsr_cli_json_header(part->view);
    if (tensor->shard) {
        tsr_cli_json_object("shard");
        tsr_cli_json_counts("global_shape", tensor->shard->global_shape, tensor->rank);
        tsr_cli_json_counts("offset", tensor->shard->offset, tensor->rank);
        tsr_cli_json_end();
    }
    if (cli_given(call, OPT_SLICE))
        tsr_cli_json_counts("slice_shape", part->shape, part->rank);
}

static tsr_status print_values(const cli_call *call, const selection *part) {
    tsr_print_options options = TSR_SIZED(tsr_print_options, .threshold = cli_given(call, OPT_FULL) ? UINT64_MAX : 0,
                                          .line_width = isatty(STDOUT_FILENO) ? tsr_cli_columns(STDOUT_FILENO) : 0,
                                          .raw = cli_given(call, OPT_RAW));
    tsr_cli_print("\n");
    TSR_TRY(tsr_view_print(part->view, part->ranges, part->count, &options, tsr_cli_stdout(), call->err));
    tsr_cli_print("\n");
    return TSR_OK;
}

static void print_histogram(const tsr_stats *stats, const uint64_t *histogram) {
    uint64_t tallest = 1;
    for (size_t bin = 0; bin < BINS; bin++)
        tallest = tsr_max(tallest, histogram[bin]);
    tsr_cli_print("\n");
    for (size_t bin = 0; bin < BINS; bin++) {
        double from = (double)bin / BINS, to = (double)(bin + 1) / BINS; /* max - min could overflow. */
        char bar[BAR_WIDTH + 1] = {0};
        memset(bar, '#', (size_t)ceil((double)histogram[bin] / (double)tallest * BAR_WIDTH));
        tsr_cli_print("%10.4g .. %-10.4g |%-*s| %" PRIu64 "\n", stats->min * (1 - from) + stats->max * from,
                      stats->min * (1 - to) + stats->max * to, BAR_WIDTH, bar, histogram[bin]);
    }
}

static void show_stats(const cli_call *call, const tsr_stats *stats, const uint64_t *histogram) {
    static const char *const measure_names[] = {"min", "max", "mean", "std"};
    static const char *const count_names[] = {"count", "zeros", "nans", "infinities"};
    const double measures[] = {stats->min, stats->max, stats->mean, stats->deviation};
    const uint64_t counts[] = {stats->count, stats->zeros, stats->nans, stats->infinities};
    if (call->json)
        tsr_cli_json_object("stats");
    else
        tsr_cli_print("\n");
    for (size_t i = 0; i < TSR_COUNT_OF(measures); i++)
        if (call->json)
            tsr_cli_json_literal(measure_names[i], isfinite(measures[i]) ? tsr_cli_real(measures[i]).text : "null");
        else if (!isnan(measures[i]))
            print_fact(measure_names[i], tsr_cli_format("%.7g", measures[i]).text);
    for (size_t i = 0; i < TSR_COUNT_OF(counts); i++)
        if (call->json)
            tsr_cli_json_count(count_names[i], counts[i]);
        else
            print_fact(count_names[i], tsr_cli_format("%" PRIu64, counts[i]).text);
    if (call->json) {
        tsr_cli_json_counts("histogram", histogram, BINS);
        tsr_cli_json_end();
    } else if (stats->min < stats->max) {
        print_histogram(stats, histogram);
    }
}

static tsr_status measure(const cli_call *call, const selection *part) {
    uint64_t histogram[BINS] = {0};
    tsr_stats_options options = TSR_SIZED(tsr_stats_options, .progress = tsr_cli_progress("measuring", 0),
                                          .histogram = histogram, .bins = BINS, .raw = cli_given(call, OPT_RAW));
    tsr_stats stats = {.struct_size = sizeof stats};
    tsr_status status = tsr_view_stats(part->view, part->ranges, part->count, &options, &stats, call->err);
    if (status == TSR_OK)
        show_stats(call, &stats, histogram);
    else if (status == TSR_ERR_UNSUPPORTED && call->json)
        tsr_cli_json_literal("stats", "null");
    return status == TSR_ERR_UNSUPPORTED ? TSR_OK : status;
}

/* The view whose numbers to show: a weight with its scales applied, where that keeps its shape. Says so if not. */
static tsr_status find_numbers(cli_input *in, tsr_view *view, tsr_view **out) {
    tsr_error why;
    tsr_status status = cli_given(in->call, OPT_RAW) ? TSR_OK : tsr_cli_with_scales(in, view, out, &why);
    if (status != TSR_OK && status != TSR_ERR_UNSUPPORTED)
        return tsr_pass(in->call->err, &why);
    if (*out && tsr_view_tensor(*out)->dtype == tsr_view_tensor(view)->dtype)
        return TSR_OK;
    if (*out || status != TSR_OK)
        tsr_cli_remark("showing the stored codes; %s", *out ? "'tsrdb cat --as f32' gives the weight" : why.message);
    tsr_view_release(*out);
    *out = tsr_view_retain(view);
    return TSR_OK;
}

static tsr_status show_numbers(cli_input *in, const selection *part) {
    selection numbers = *part;
    numbers.view = NULL;
    TSR_TRY(find_numbers(in, part->view, &numbers.view));
    tsr_status status = in->call->json ? TSR_OK : print_values(in->call, &numbers);
    if (status == TSR_OK)
        status = measure(in->call, &numbers);
    tsr_view_release(numbers.view);
    return status;
}

static tsr_status show_tensor(cli_input *in, const selection *part) {
    const cli_call *call = in->call;
    (call->json ? json_header : print_header)(call, part);
    TSR_TRY(show_ties(in, part->view));
    cli_meta meta;
    TSR_TRY(tsr_cli_get_meta(in, part->view, &meta));
    if (call->json)
        tsr_cli_json_meta("metadata", &meta);
    else
        TSR_TRY(tsr_cli_print_meta(&meta, "metadata  ", call->err));
    return show_numbers(in, part);
}

static tsr_status show_input(cli_input *in) {
    return with_selection(in, show_tensor);
}

tsr_status tsr_cli_show(cli_call *call) {
    return tsr_cli_with_input(call, show_input);
}
