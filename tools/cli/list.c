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

static tsr_status list(cli_input *in) {
    cli_call *call = in->call;
    const char *glob = call->operands[1];
    TSR_TRY(tsr_cli_rewind(in, literal_prefix(glob ? glob : "").text));
    if (call->json)
        tsr_cli_json_array(NULL);
    cli_table table = {.alignment = "lllrl"};
    uint64_t count = 0, bytes = 0;
    tsr_status status = TSR_OK;
    for (tsr_view *view = NULL; status == TSR_OK && (status = tsr_cli_next(in, &view)) == TSR_OK && view;) {
        if (!glob || fnmatch(glob, tsr_view_name(view), 0) == 0) {
            count++;
            bytes += tsr_view_tensor(view)->size;
            status = list_tensor(call, &table, view);
        }
        tsr_view_release(view);
    }
    tsr_cli_table_end(&table);
    if (status != TSR_OK || call->json || !isatty(STDOUT_FILENO))
        return status;
    if (glob && count == 0)
        tsr_cli_remark("no name matches '%s'", glob);
    else
        tsr_cli_remark("%s, %s", tsr_cli_counted(count, "tensor").text, tsr_cli_size(bytes).text);
    return TSR_OK;
}

tsr_status tsr_cli_ls(cli_call *call) {
    return tsr_cli_with_input(call, list);
}
