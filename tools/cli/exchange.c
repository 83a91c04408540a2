/* tsrdb import and export. */
#include <sys/stat.h>
#include <unistd.h>

#include "input.h"

/* The source is closed before the commit, which needs the memory when there are very many tensors. */
typedef struct {
    tsr_source *source;
    tsr_source_info info; /* Its file names die with the source, so `files` has copies, each ended by a NUL. */
    char *files;
    size_t files_size;
} import_job;

static tsr_status stage_import(cli_call *call, tsr_store *store, tsr_txn *txn, void *context) {
    (void)store;
    import_job *job = context;
    if (cli_given(call, OPT_REPLACE))
        TSR_TRY(tsr_txn_clear(txn, cli_collection(call), call->err));
    tsr_import_options options = TSR_SIZED(tsr_import_options, .cast = cli_given(call, OPT_CAST),
                                           .cast_to = (tsr_dtype)call->options[OPT_CAST].number,
                                           .progress = tsr_cli_progress("importing", job->info.logical_bytes));
    TSR_TRY(tsr_import(txn, cli_collection(call), job->source, &options, call->err));
    for (size_t i = 0, capacity = 0; i < job->info.file_count; i++) {
        size_t size = strlen(job->info.files[i]) + 1;
        TSR_TRY(tsr_reserve(&job->files, &capacity, job->files_size + size, 1, call->err));
        memcpy(job->files + job->files_size, job->info.files[i], size);
        job->files_size += size;
    }
    tsr_source_close(job->source);
    job->source = NULL;
    return TSR_OK;
}

static void report_import(const cli_call *call, const cli_change *change, const import_job *job) {
    const tsr_source_info *info = &job->info;
    cli_text summary = tsr_cli_format("imported %s (%s of %s)", tsr_cli_counted(info->tensors, "tensor").text,
                                      tsr_cli_size(info->logical_bytes).text, info->format);
    if (info->side_files > 0)
        summary = tsr_cli_format("%s and %s", summary.text, tsr_cli_counted(info->side_files, "side file").text);
    tsr_cli_report_commit(call, change, summary.text);
    if (!call->json)
        return;
    tsr_cli_json_string("format", info->format);
    tsr_cli_json_count("tensors", info->tensors);
    tsr_cli_json_count("bytes", info->logical_bytes);
    if (info->side_files > 0)
        tsr_cli_json_count("side_files", info->side_files);
    tsr_cli_json_array("files");
    for (size_t at = 0; at < job->files_size; at += strlen(job->files + at) + 1)
        tsr_cli_json_string(NULL, job->files + at);
}

tsr_status tsr_cli_import(cli_call *call) {
    struct stat file;
    if (stat(call->operands[0], &file) == 0 && S_ISREG(file.st_mode) && !tsr_cli_is_pack(call->operands[0])) {
        call->hint = tsr_cli_format("the store comes first: tsrdb import STORE FILE...");
        return TSR_FAIL(call->err, TSR_ERR_NOT_A_STORE, "%s is a file, not a store", call->operands[0]);
    }
    import_job job = {0}; /* Opened first, so that a refused file creates no store. */
    TSR_TRY(tsr_cli_open_source(call, call->operands + 1, call->operand_count - 1, &job.source));
    job.info = *tsr_source_describe(job.source);
    cli_change change = {.path = call->operands[0],
                         .access = CLI_CREATE,
                         .collection = cli_collection(call),
                         .stage = stage_import,
                         .context = &job};
    tsr_status status = tsr_cli_commit(call, &change);
    if (status == TSR_OK)
        report_import(call, &change, &job);
    tsr_source_close(job.source);
    free(job.files);
    return status;
}

static tsr_status check_stdout(cli_call *call) {
    if (!cli_given(call, OPT_FORMAT) || strcmp(call->options[OPT_FORMAT].text, "pack") != 0)
        return CLI_MISUSE(
            call,
            "export writes files, not standard output, unless with --format pack; for a file called '-', say ./-");
    if (call->json)
        return CLI_MISUSE(call, "the pack and --json cannot both go to standard output");
    if (isatty(STDOUT_FILENO) && !cli_given(call, OPT_FORCE))
        return CLI_MISUSE(call, "standard output is a terminal; redirect it, or use --force");
    return TSR_OK;
}

tsr_status tsr_cli_export(cli_call *call) {
    bool to_stdout = !strcmp(call->operands[1], "-") || !strcmp(call->operands[1], "/dev/stdout");
    if (to_stdout)
        TSR_TRY(check_stdout(call));
    tsr_snapshot *snap = NULL;
    TSR_TRY(tsr_cli_open_snapshot(call, call->operands[0], cli_collection(call), &snap));
    tsr_export_options options = TSR_SIZED(
        tsr_export_options, .format = call->options[OPT_FORMAT].text, .glob = call->options[OPT_GLOB].text,
        .force = cli_given(call, OPT_FORCE), .skip_unsupported = cli_given(call, OPT_SKIP_UNSUPPORTED),
        .dequantize = cli_given(call, OPT_DEQUANTIZE), .cast = cli_given(call, OPT_CAST),
        .cast_to = (tsr_dtype)call->options[OPT_CAST].number,
        .shard_size = (uint64_t)call->options[OPT_SHARD_SIZE].number, .progress = tsr_cli_progress("exporting", 0),
        .remarks = tsr_cli_remarks(), .strip_prefix = call->options[OPT_STRIP_PREFIX].text);
    tsr_export_result result = {.struct_size = sizeof result};
    tsr_status status = to_stdout ? tsr_export_stream(snap, tsr_cli_stdout(), &options, &result, call->err)
                                  : tsr_export(snap, call->operands[1], &options, &result, call->err);
    tsr_snapshot_close(snap);
    call->misused = status == TSR_ERR_ARGUMENT;
    TSR_TRY(status);
    if (call->json) {
        tsr_cli_json_object(NULL);
        tsr_cli_json_string("format", result.format);
        tsr_cli_json_count("tensors", result.tensors);
        tsr_cli_json_count("bytes", result.bytes);
        tsr_cli_json_count("file_count", result.files);
    } else {
        tsr_cli_remark("exported %s as %s (%s in %s)", tsr_cli_counted(result.tensors, "tensor").text, result.format,
                       tsr_cli_size(result.bytes).text, tsr_cli_counted(result.files, "file").text);
    }
    return TSR_OK;
}
