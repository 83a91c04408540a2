/* tsrdb info, collections and newest: a store as a whole. */
#include <time.h>

#include "cli.h"

static cli_text exact_size(uint64_t bytes) {
    cli_text size = tsr_cli_size(bytes);
    return bytes < TSR_KIB ? size : tsr_cli_format("%s (%" PRIu64 " bytes)", size.text, bytes);
}

static void print_info(const cli_call *call, const char *path, const tsr_store_info *info) {
    const struct {
        const char *key, *label;
        uint64_t value;
        bool is_size;
    } facts[] = {
        {"format_version", "format", info->format_version, false},
        {"generation", "generation", info->generation, false},
        {"collections", "collections", info->collections, false},
        {"tensors", "tensors", info->tensors, false},
        {"files", "files", info->files, false},
        {"logical_bytes", "logical", info->logical_bytes, true},
        {"stored_bytes", "stored", info->stored_bytes, true},
        {"reclaimable_bytes", "reclaimable", info->reclaimable_bytes, true},
    };
    cli_text id = tsr_cli_format("%016" PRIx64, info->id);
    if (call->json) {
        tsr_cli_json_object(NULL);
        tsr_cli_json_string("path", path);
        tsr_cli_json_string("id", id.text);
    } else {
        tsr_cli_line("%-13s%s", "path", path);
        tsr_cli_line("%-13s%s", "id", id.text);
    }
    for (size_t i = 0; i < TSR_COUNT_OF(facts); i++)
        if (call->json)
            tsr_cli_json_count(facts[i].key, facts[i].value);
        else if (facts[i].is_size)
            tsr_cli_line("%-13s%s", facts[i].label, exact_size(facts[i].value).text);
        else
            tsr_cli_line("%-13s%" PRIu64, facts[i].label, facts[i].value);
}

tsr_status tsr_cli_info(cli_call *call) {
    tsr_store *store = NULL;
    TSR_TRY(tsr_cli_open_store(call, call->operands[0], CLI_EXISTING, &store));
    tsr_store_info info = {.struct_size = sizeof info};
    tsr_status status = tsr_store_describe(store, &info, call->err);
    if (status == TSR_OK)
        print_info(call, tsr_store_path(store), &info);
    tsr_store_close(store);
    return status;
}

typedef struct collection_list {
    const cli_call *call;
    cli_table table;
    bool measured;
    uint64_t count;
    tsr_status status;
} collection_list;

static cli_text local_time(int64_t seconds) {
    cli_text out = {""};
    struct tm parts;
    if (!localtime_r(&(time_t){seconds}, &parts) || !strftime(out.text, sizeof out.text, "%F %R", &parts))
        return tsr_cli_format("?");
    return out;
}

static void json_measure(const collection_list *list, const char *key, uint64_t bytes) {
    if (list->measured)
        tsr_cli_json_count(key, bytes);
    else
        tsr_cli_json_literal(key, "null");
}

static bool list_collection(void *context, const tsr_collection_info *info) {
    collection_list *list = context;
    tsr_error *err = list->call->err;
    list->count++;
    if (list->call->json) {
        tsr_cli_json_object(NULL);
        tsr_cli_json_string("name", info->name);
        tsr_cli_json_count("generation", info->generation);
        tsr_cli_json_literal("modified", tsr_cli_format("%" PRId64, info->modified).text);
        tsr_cli_json_count("tensors", info->tensors);
        tsr_cli_json_count("logical_bytes", info->logical_bytes);
        json_measure(list, "stored_bytes", info->stored_bytes);
        json_measure(list, "reclaimable_bytes", info->reclaimable_bytes);
        tsr_cli_json_end();
        return true;
    }
    if (list->count == 1)
        list->status =
            CLI_ROW(&list->table, err, "NAME", "GENERATION", "MODIFIED", "TENSORS", "LOGICAL", "STORED", "RECLAIMABLE");
    cli_text stored = tsr_cli_size(info->stored_bytes), reclaimable = tsr_cli_size(info->reclaimable_bytes);
    if (list->status == TSR_OK)
        list->status = CLI_ROW(&list->table, err, info->name, tsr_cli_format("%" PRIu64, info->generation).text,
                               local_time(info->modified).text, tsr_cli_format("%" PRIu64, info->tensors).text,
                               tsr_cli_size(info->logical_bytes).text, list->measured ? stored.text : "?",
                               list->measured ? reclaimable.text : "?");
    return list->status == TSR_OK;
}

tsr_status tsr_cli_collections(cli_call *call) {
    tsr_order order;
    TSR_TRY(tsr_cli_order(call, &order));
    cli_place place;
    TSR_TRY(tsr_cli_open_place(call, call->operands[0], CLI_EXISTING, &place));
    collection_list list = {.call = call, .table.alignment = "lrlrrrr", .measured = true};
    if (call->json)
        tsr_cli_json_array(NULL);
    tsr_status status = cli_collections(&place, order, true, list_collection, &list, call->err);
    /* If damage prevents measuring, still list the names: the user needs them for a repair. */
    if (status == TSR_ERR_CORRUPT && list.count == 0 && place.store) {
        list.measured = false;
        (void)cli_collections(&place, order, false, list_collection, &list, NULL);
    }
    tsr_cli_table_end(&list.table);
    tsr_cli_close_place(&place);
    if (status == TSR_OK && list.count == 0 && !call->json)
        tsr_cli_remark("the %s is empty", tsr_is_url(call->operands[0]) ? "remote" : "store");
    return status != TSR_OK ? status : list.status;
}

tsr_status tsr_cli_newest(cli_call *call) {
    tsr_order order;
    TSR_TRY(tsr_cli_order(call, &order));
    tsr_store *store = NULL;
    TSR_TRY(tsr_cli_open_store(call, call->operands[0], CLI_EXISTING, &store));
    cli_findings findings = {.call = call};
    tsr_observer observer = tsr_cli_observer(&findings, "verifying");
    tsr_snapshot *snap = NULL;
    tsr_cli_begin_findings(call);
    tsr_status status = tsr_snapshot_open_newest_by(store, call->operands[1], order, &observer, &snap, call->err);
    tsr_cli_end_findings(call);
    if (status == TSR_OK && call->json) {
        tsr_cli_json_string("name", tsr_snapshot_info(snap)->name);
        tsr_cli_json_count("generation", tsr_snapshot_info(snap)->generation);
    } else if (status == TSR_OK) {
        tsr_cli_line("%s", tsr_snapshot_info(snap)->name);
    }
    tsr_snapshot_close(snap);
    tsr_store_close(store);
    return status;
}
