/* tsrdb files: listing, printing and changing side files. */
#include <stdio.h>
#include <unistd.h>

#include "cli.h"

static tsr_status list_file(const cli_call *call, cli_table *table, const tsr_view *file) {
    uint64_t size = tsr_view_tensor(file)->size;
    if (!call->json)
        return CLI_ROW(table, call->err, tsr_view_name(file), tsr_cli_size(size).text);
    tsr_cli_json_object(NULL);
    tsr_cli_json_string("name", tsr_view_name(file));
    tsr_cli_json_count("nbytes", size);
    tsr_cli_json_end();
    return tsr_cli_output_status(call->err);
}

static tsr_status list(cli_call *call, tsr_snapshot *snap) {
    tsr_iter *iter = NULL;
    TSR_TRY(tsr_iter_open_files(snap, NULL, &iter, call->err));
    if (call->json)
        tsr_cli_json_array(NULL);
    cli_table table = {.alignment = "lr"};
    tsr_status status = TSR_OK;
    for (tsr_view *file = NULL;
         status == TSR_OK && (status = tsr_iter_next(iter, &file, call->err)) == TSR_OK && file;) {
        status = list_file(call, &table, file);
        tsr_view_release(file);
    }
    tsr_cli_table_end(&table);
    tsr_iter_close(iter);
    const tsr_collection_info *info = tsr_snapshot_info(snap);
    if (status == TSR_OK && !call->json && isatty(STDOUT_FILENO))
        tsr_cli_remark("%s, %s", tsr_cli_counted(info->side_files, "side file").text,
                       tsr_cli_size(info->side_file_bytes).text);
    return status;
}

static void suggest_file(cli_call *call, tsr_snapshot *snap) {
    cli_guess guess = {.wanted = call->operands[1]};
    tsr_iter *iter = NULL;
    if (tsr_iter_open_files(snap, NULL, &iter, NULL) != TSR_OK)
        return;
    for (tsr_view *file = NULL; tsr_iter_next(iter, &file, NULL) == TSR_OK && file; tsr_view_release(file))
        tsr_cli_consider(&guess, tsr_view_name(file));
    tsr_iter_close(iter);
    tsr_cli_suggest(call, &guess, "");
}

static void print_for_terminal(const char *text, size_t size) {
    for (const char *end = text + size; text < end;) {
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        size_t length = (size_t)((newline ? newline : end) - text);
        tsr_cli_escape(text, length, CLI_TERMINAL, tsr_cli_write);
        tsr_cli_write("\n", 1);
        text += length + (newline != NULL);
    }
}

static tsr_status print(cli_call *call, tsr_snapshot *snap) {
    tsr_view *file = NULL;
    tsr_status status = tsr_snapshot_get_file(snap, call->operands[1], &file, call->err);
    if (status == TSR_ERR_NOT_FOUND)
        suggest_file(call, snap);
    TSR_TRY(status);
    const tsr_tensor *contents = tsr_view_tensor(file);
    if (isatty(STDOUT_FILENO))
        print_for_terminal(contents->data, contents->size);
    else
        tsr_cli_write(contents->data, contents->size);
    tsr_view_release(file);
    return tsr_cli_output_status(call->err);
}

typedef struct {
    char *data;
    size_t size, capacity;
} input;

static tsr_status read_stdin(input *in, tsr_error *err) {
    while (!feof(stdin)) {
        TSR_TRY(tsr_reserve(&in->data, &in->capacity, in->size + TSR_MIB, 1, err));
        in->size += fread(in->data + in->size, 1, in->capacity - in->size, stdin);
        if (ferror(stdin))
            return tsr_fail_system(err, errno, "read", "standard input");
    }
    return TSR_OK;
}

static tsr_status stage_change(cli_call *call, tsr_store *store, tsr_txn *txn, void *context) {
    (void)store;
    const input *in = context;
    if (cli_given(call, OPT_REMOVE))
        return tsr_txn_remove_file(txn, cli_collection(call), call->operands[1], call->err);
    return tsr_txn_put_file(txn, cli_collection(call), call->operands[1], in->data, in->size, call->err);
}

static tsr_status change_file(cli_call *call) {
    const bool puts = cli_given(call, OPT_PUT);
    if (!call->operands[1] || (puts && cli_given(call, OPT_REMOVE)))
        return CLI_MISUSE(call, "give a NAME, and either --put or --remove");
    input in = {0};
    cli_change change = {.path = call->operands[0],
                         .access = puts ? CLI_CREATE : CLI_EXISTING,
                         .collection = cli_collection(call),
                         .stage = stage_change,
                         .context = &in};
    tsr_status status = puts ? read_stdin(&in, call->err) : TSR_OK;
    if (status == TSR_OK)
        status = tsr_cli_commit(call, &change);
    free(in.data);
    if (status == TSR_OK)
        tsr_cli_report_commit(call, &change, puts ? "stored 1 side file" : "removed 1 side file");
    return status;
}

tsr_status tsr_cli_files(cli_call *call) {
    if (cli_given(call, OPT_PUT) || cli_given(call, OPT_REMOVE))
        return change_file(call);
    if (cli_given(call, OPT_EXPECT))
        return CLI_MISUSE(call, "--expect-generation goes with --put or --remove");
    if (call->json && call->operands[1])
        return CLI_MISUSE(call, "a side file is printed as it is; --json goes with the list");
    tsr_snapshot *snap = NULL;
    TSR_TRY(tsr_cli_open_snapshot(call, call->operands[0], cli_collection(call), &snap));
    tsr_status status = call->operands[1] ? print(call, snap) : list(call, snap);
    tsr_snapshot_close(snap);
    return status;
}
