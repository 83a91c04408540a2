/* tsrdb ls, and headers as text and JSON. */
#include <fnmatch.h>
#include <unistd.h>

#include "input.h"
#include "tensor/shape_text.h"
#include "tsrdb_quant.h"

/* As --scheme spells it: "int8-symmetric", and by the same rule "uint4-affine" or "float8-symmetric". */
static cli_text scheme_name(const tsr_tensor *tensor) {
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    bool is_unsigned = info->kind == TSR_KIND_UNSIGNED || info->kind == TSR_KIND_QUNSIGNED;
    const char *kind = is_unsigned ? "uint" : "int";
    return tsr_cli_format("%s%u-%s", info->kind == TSR_KIND_FLOAT ? "float" : kind,
                          8 * info->unit_bytes / info->unit_values,
                          tensor->quant->scheme == TSR_SCHEME_AFFINE ? "affine" : "symmetric");
}

/* The first number at `data`, exactly: every dtype that parameters use widens to a double without loss. */
static cli_text parameter(tsr_dtype dtype, const void *data) {
    double value = 0;
    if (data)
        (void)tsr_convert(dtype, data, 1, TSR_DTYPE_F64, &value, sizeof value, NULL);
    bool is_float = data && tsr_dtype_describe(dtype)->kind == TSR_KIND_FLOAT;
    return is_float ? tsr_cli_real(value) : tsr_cli_format("%.0f", value);
}

static bool is_per_tensor(const tsr_quant *quant) {
    return quant->count == 1 && quant->scales;
}

/* A block's extent on each axis, with the library's 0 for "all" spelled out. */
static const uint64_t *block_shape(const tsr_tensor *tensor, uint64_t *block) {
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        block[axis] =
            tensor->quant->block && tensor->quant->block[axis] ? tensor->quant->block[axis] : tensor->shape[axis];
    return block;
}

cli_text tsr_cli_describe_quant(const tsr_tensor *tensor) {
    const tsr_quant *quant = tensor->quant;
    uint64_t block[TSR_MAX_RANK];
    if (!quant)
        return (cli_text){""};
    if (!is_per_tensor(quant))
        return tsr_cli_format("%s, %s for blocks of %s", scheme_name(tensor).text,
                              tsr_cli_counted(quant->count, "scale").text,
                              tsr_describe_shape(tensor->rank, block_shape(tensor, block)).text);
    cli_text text =
        tsr_cli_format("%s, scale %s", scheme_name(tensor).text, parameter(quant->scale_dtype, quant->scales).text);
    if (quant->scheme != TSR_SCHEME_AFFINE)
        return text;
    return tsr_cli_format("%s, zero point %s", text.text, parameter(quant->zero_dtype, quant->zero_points).text);
}

void tsr_cli_json_header(const tsr_view *view) {
    const tsr_tensor *tensor = tsr_view_tensor(view);
    const tsr_quant *quant = tensor->quant;
    uint64_t block[TSR_MAX_RANK];
    tsr_cli_json_string("name", tsr_view_name(view));
    tsr_cli_json_string("dtype", tsr_dtype_name(tensor->dtype));
    tsr_cli_json_counts("shape", tensor->shape, tensor->rank);
    tsr_cli_json_count("nbytes", tensor->size);
    if (!quant)
        return;
    tsr_cli_json_object("quant");
    tsr_cli_json_string("scheme", scheme_name(tensor).text);
    if (is_per_tensor(quant)) {
        tsr_cli_json_literal("scale", parameter(quant->scale_dtype, quant->scales).text);
        tsr_cli_json_literal("zero_point", parameter(quant->zero_dtype, quant->zero_points).text);
    } else {
        tsr_cli_json_counts("block", block_shape(tensor, block), tensor->rank);
        tsr_cli_json_count("count", quant->count);
    }
    tsr_cli_json_string("scale_dtype", tsr_dtype_name(quant->scale_dtype));
    tsr_cli_json_end();
}

static tsr_status list_tensor(const cli_call *call, cli_table *table, const tsr_view *view) {
    const tsr_tensor *tensor = tsr_view_tensor(view);
    if (!call->json)
        return CLI_ROW(table, call->err, tsr_view_name(view), tsr_dtype_name(tensor->dtype),
                       tsr_describe_shape(tensor->rank, tensor->shape).text, tsr_cli_size(tensor->size).text,
                       tsr_cli_describe_quant(tensor).text);
    tsr_cli_json_object(NULL);
    tsr_cli_json_header(view);
    tsr_cli_json_end();
    return tsr_cli_output_status(call->err);
}

/* What every name that matches `glob` starts with, cut to whole characters that a name could hold. */
static cli_text literal_prefix(const char *glob) {
    cli_text prefix = tsr_cli_format("%.*s", (int)tsr_min(strcspn(glob, "*?[\\"), TSR_MAX_NAME), glob);
    while (!tsr_cli_is_name(prefix.text))
        prefix.text[strlen(prefix.text) - 1] = '\0';
    return prefix;
}

typedef struct {
    const cli_call *call;
    cli_table table;
    uint64_t count, bytes;
    tsr_status status;
} listing;

static listing begin_listing(const cli_call *call) {
    if (call->json)
        tsr_cli_json_array(NULL);
    return (listing){.call = call, .table.alignment = "lllrl"};
}

static bool list_if_matched(void *context, tsr_view *view, uint64_t tie_group) {
    (void)tie_group;
    listing *list = context;
    const char *glob = list->call->operands[1];
    if (!glob || fnmatch(glob, tsr_view_name(view), 0) == 0) {
        list->count++;
        list->bytes += tsr_view_tensor(view)->size;
        list->status = list_tensor(list->call, &list->table, view);
    }
    return list->status == TSR_OK;
}

static tsr_status end_listing(listing *list, tsr_status status) {
    const char *glob = list->call->operands[1];
    tsr_cli_table_end(&list->table);
    TSR_TRY(status);
    if (list->status != TSR_OK || list->call->json || !isatty(STDOUT_FILENO))
        return list->status;
    if (glob && list->count == 0)
        tsr_cli_remark("no name matches '%s'", glob);
    else
        tsr_cli_remark("%s, %s", tsr_cli_counted(list->count, "tensor").text, tsr_cli_size(list->bytes).text);
    return TSR_OK;
}

static tsr_status list_input(cli_input *in) {
    const char *glob = in->call->operands[1];
    TSR_TRY(tsr_cli_rewind(in, literal_prefix(glob ? glob : "").text));
    listing list = begin_listing(in->call);
    tsr_status status = TSR_OK;
    for (tsr_view *view = NULL; list.status == TSR_OK && (status = tsr_cli_next(in, &view)) == TSR_OK && view;) {
        list_if_matched(&list, view, 0);
        tsr_view_release(view);
    }
    return end_listing(&list, status);
}

static tsr_status list_remote(cli_call *call) {
    cli_place place;
    TSR_TRY(tsr_cli_open_place(call, call->operands[0], CLI_EXISTING, &place));
    listing list = begin_listing(call);
    tsr_status status = tsr_remote_tensors(place.remote, cli_collection(call), list_if_matched, &list, call->err);
    tsr_cli_explain_place(call, status, &place, cli_collection(call));
    tsr_cli_close_place(&place);
    return end_listing(&list, status);
}

tsr_status tsr_cli_ls(cli_call *call) {
    return tsr_is_url(call->operands[0]) ? list_remote(call) : tsr_cli_with_input(call, list_input);
}
