/* tsrdb diff: one walk over the sorted names of two inputs, either of which may be foreign. */
#include "input.h"
#include "tensor/shape_text.h"

static const struct {
    tsr_difference bit;
    const char *name;
} aspects[] = {{TSR_DIFF_DTYPE, "dtype"},
               {TSR_DIFF_SHAPE, "shape"},
               {TSR_DIFF_QUANT, "quant"},
               {TSR_DIFF_VALUES, "values"},
               {TSR_DIFF_META, "metadata"}};

typedef struct side {
    cli_input input;
    tsr_view *header; /* NULL at the end. */
} side;

typedef struct comparison {
    cli_call *call;
    side before, after;
    cli_table table;
    uint64_t added, removed, changed, equal;
    tsr_status status; /* Of reporting side files. */
} comparison;

static tsr_status advance(side *s) {
    tsr_view_release(s->header);
    return tsr_cli_next(&s->input, &s->header);
}

static cli_text type_text(const side *s) {
    const tsr_tensor *tensor = tsr_view_tensor(s->header);
    return tsr_cli_format("%s %s", tsr_dtype_name(tensor->dtype), tsr_describe_shape(tensor->rank, tensor->shape).text);
}

static tsr_status report(comparison *c, const char *change, const side *s, unsigned differences) {
    if (c->call->json) {
        tsr_cli_json_object(NULL);
        tsr_cli_json_string("name", tsr_view_name(s->header));
        tsr_cli_json_string("change", change);
        tsr_cli_json_array("differs");
        for (size_t i = 0; i < TSR_COUNT_OF(aspects); i++)
            if (differences & aspects[i].bit)
                tsr_cli_json_string(NULL, aspects[i].name);
        tsr_cli_json_end();
        tsr_cli_json_end();
        return tsr_cli_output_status(c->call->err);
    }
    cli_text type = type_text(s), what = {""};
    if (differences & (TSR_DIFF_DTYPE | TSR_DIFF_SHAPE))
        type = tsr_cli_format("%s -> %s", type_text(&c->before).text, type_text(&c->after).text);
    for (size_t i = 0; i < TSR_COUNT_OF(aspects); i++)
        if (differences & aspects[i].bit)
            what = tsr_cli_format("%s%s%s", what.text, what.text[0] ? ", " : "", aspects[i].name);
    return CLI_ROW(&c->table, c->call->err, change, tsr_view_name(s->header), type.text, what.text);
}

/* A view with values. A store's header can fetch its own, but a foreign file's must be looked up by name. */
static tsr_status comparable(side *s, tsr_view **out) {
    if (s->input.source)
        return tsr_cli_find(&s->input, tsr_view_name(s->header), out);
    *out = tsr_view_retain(s->header);
    return TSR_OK;
}

static tsr_status compare_namesakes(comparison *c) {
    tsr_view *before = NULL, *after = NULL;
    unsigned differences = 0;
    tsr_status status = comparable(&c->before, &before);
    if (status == TSR_OK)
        status = comparable(&c->after, &after);
    if (status == TSR_OK)
        status = tsr_view_compare(before, after, &differences, c->call->err);
    tsr_view_release(before);
    tsr_view_release(after);
    TSR_TRY(status);
    ++*(differences ? &c->changed : &c->equal);
    return differences ? report(c, "changed", &c->after, differences) : TSR_OK;
}

static tsr_status step(comparison *c) {
    int order = c->before.header ? -1 : 1;
    if (c->before.header && c->after.header)
        order = strcmp(tsr_view_name(c->before.header), tsr_view_name(c->after.header));
    c->removed += order < 0;
    c->added += order > 0;
    if (order == 0)
        TSR_TRY(compare_namesakes(c));
    else
        TSR_TRY(order < 0 ? report(c, "removed", &c->before, 0) : report(c, "added", &c->after, 0));
    if (order <= 0)
        TSR_TRY(advance(&c->before));
    return order >= 0 ? advance(&c->after) : TSR_OK;
}

static bool report_side_file(void *context, const char *path, unsigned differences) {
    comparison *c = context;
    const bool added = differences & TSR_DIFF_ADDED, removed = differences & TSR_DIFF_REMOVED;
    const char *change = added ? "added" : removed ? "removed" : "changed";
    ++*(added ? &c->added : removed ? &c->removed : &c->changed);
    if (!c->call->json)
        return (c->status = CLI_ROW(&c->table, c->call->err, change, path, "side file", "")) == TSR_OK;
    tsr_cli_json_object(NULL);
    tsr_cli_json_string("name", path);
    tsr_cli_json_string("change", change);
    tsr_cli_json_array("differs");
    if (!added && !removed)
        tsr_cli_json_string(NULL, "values");
    tsr_cli_json_end();
    tsr_cli_json_bool("side_file", true);
    tsr_cli_json_end();
    return (c->status = tsr_cli_output_status(c->call->err)) == TSR_OK;
}

static tsr_status start(cli_call *call, const char *path, const char *collection, side *s) {
    TSR_TRY(tsr_cli_open_input(call, path, collection, &s->input));
    TSR_TRY(tsr_cli_rewind(&s->input, NULL));
    return advance(s);
}

static tsr_status walk(void *context, tsr_error *err) {
    (void)err;
    comparison *c = context;
    while (c->before.header || c->after.header)
        TSR_TRY(step(c));
    return TSR_OK;
}

static tsr_status walk_guarding_after(void *context, tsr_error *err) {
    (void)err;
    return tsr_cli_guard(&((comparison *)context)->after.input, walk, context);
}

static tsr_status compare(comparison *c) {
    cli_call *call = c->call;
    const char *from = call->options[OPT_COLLECTION].text, *to = call->options[OPT_TO].text;
    TSR_TRY(start(call, call->operands[0], from, &c->before));
    TSR_TRY(start(call, call->operands[call->operand_count - 1], to ? to : from, &c->after));
    if (to && c->after.input.source)
        return CLI_MISUSE(call, "%s is not a store, so it has no collection for --to", c->after.input.path);
    if (!to && call->operand_count == 1)
        tsr_cli_remark("comparing a collection with itself: name OTHER_STORE or --to COLLECTION");
    if (call->json)
        tsr_cli_json_array(NULL);
    TSR_TRY(tsr_cli_guard(&c->before.input, walk_guarding_after, c));
    if (c->before.input.snap && c->after.input.snap)
        TSR_TRY(tsr_snapshot_diff_files(c->before.input.snap, c->after.input.snap, report_side_file, c, call->err));
    return c->status;
}

static void finish(side *s) {
    tsr_view_release(s->header);
    tsr_cli_close_input(&s->input);
}

tsr_status tsr_cli_diff(cli_call *call) {
    comparison c = {.call = call, .table.alignment = "llll"};
    tsr_status status = compare(&c);
    tsr_cli_table_end(&c.table);
    finish(&c.before);
    finish(&c.after);
    if (status == TSR_OK && !call->json)
        tsr_cli_remark("%" PRIu64 " added, %" PRIu64 " removed, %" PRIu64 " changed, %" PRIu64 " equal", c.added,
                       c.removed, c.changed, c.equal);
    call->negative = cli_given(call, OPT_EXIT_CODE) && c.added + c.removed + c.changed > 0;
    return status;
}
