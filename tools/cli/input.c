/* One way to read tensors, whether from a store or from a foreign file. */
#include "input.h"

#include <sys/stat.h>

static void print_remark(void *context, const char *message) {
    (void)context;
    tsr_cli_remark("%s", message);
}

tsr_remarks tsr_cli_remarks(void) {
    return (tsr_remarks){.note = print_remark};
}

tsr_status tsr_cli_open_source(cli_call *call, char *const *paths, size_t count, tsr_source **out) {
    tsr_source_options options =
        TSR_SIZED(tsr_source_options, .format = call->options[OPT_FORMAT].text, .glob = call->options[OPT_GLOB].text,
                  .prefix = call->options[OPT_PREFIX].text, .skip_unsupported = cli_given(call, OPT_SKIP_UNSUPPORTED),
                  .remarks = tsr_cli_remarks(),
                  .skip_side_files = call->command->run != tsr_cli_import || cli_given(call, OPT_NO_SIDE_FILES));
    return tsr_source_open((const char *const *)paths, count, &options, out, call->err);
}

static bool note_collection(void *context, const tsr_collection_info *info) {
    (void)info;
    *(bool *)context = true;
    return false;
}

static tsr_status open_collection(cli_input *in, const char *collection) {
    cli_call *call = in->call;
    tsr_snapshot_options options = TSR_SIZED(tsr_snapshot_options, .skip_verify = cli_given(call, OPT_NO_VERIFY));
    tsr_status status = tsr_snapshot_open(in->store, collection, &options, &in->snap, call->err);
    bool has_collections = false;
    if (status == TSR_ERR_NOT_FOUND && !collection &&
        tsr_store_collections(in->store, false, note_collection, &has_collections, NULL) == TSR_OK && !has_collections)
        return TSR_OK;
    return tsr_cli_explain(call, status, in->store, collection ? collection : CLI_DEFAULT_COLLECTION, NULL);
}

tsr_status tsr_cli_open_input(cli_call *call, const char *path, const char *collection, cli_input *in) {
    *in = (cli_input){.call = call, .path = path};
    tsr_status status = tsr_store_open(path, NULL, &in->store, call->err);
    struct stat file;
    if (status == TSR_OK)
        return open_collection(in, collection);
    if (status == TSR_ERR_ARGUMENT || tsr_cli_is_pack(path)) /* A URL, or a pack that cannot be read. */
        return status;
    if (stat(path, &file) != 0)
        return errno == ENOENT ? TSR_FAIL(call->err, TSR_ERR_NOT_FOUND, "there is no store or file at %s", path)
                               : status;
    if (S_ISDIR(file.st_mode) && status != TSR_ERR_NOT_A_STORE && status != TSR_ERR_NOT_FOUND)
        return status;

    tsr_error as_store = *call->err;
    status = tsr_cli_open_source(call, (char *const[]){(char *)path}, 1, &in->source);
    if (status != TSR_OK && S_ISDIR(file.st_mode))
        return TSR_FAIL(call->err, status, "%s; as a model directory: %s", as_store.message, call->err->message);
    return status;
}

void tsr_cli_close_input(cli_input *in) {
    tsr_iter_close(in->iter);
    tsr_snapshot_close(in->snap);
    tsr_store_close(in->store);
    tsr_source_close(in->source);
}

tsr_status tsr_cli_guard(cli_input *in, tsr_status (*use)(void *context, tsr_error *err), void *context) {
    return in->source ? tsr_source_guard(in->source, use, context, in->call->err) : use(context, in->call->err);
}

typedef struct {
    tsr_status (*use)(cli_input *in);
    cli_input *in;
} input_job;

static tsr_status run_job(void *context, tsr_error *err) {
    (void)err;
    const input_job *job = context;
    return job->use(job->in);
}

tsr_status tsr_cli_with_input(cli_call *call, tsr_status (*use)(cli_input *in)) {
    cli_input in;
    tsr_status status = tsr_cli_open_input(call, call->operands[0], call->options[OPT_COLLECTION].text, &in);
    if (status == TSR_OK && in.source && cli_given(call, OPT_COLLECTION))
        status = CLI_MISUSE(call, "%s is not a store, so it has no collection to pick", in.path);
    if (status == TSR_OK)
        status = tsr_cli_guard(&in, run_job, &(input_job){use, &in});
    tsr_cli_close_input(&in);
    return status;
}

tsr_status tsr_cli_rewind(cli_input *in, const char *prefix) {
    tsr_iter_close(in->iter);
    in->iter = NULL;
    in->position = 0;
    return in->snap ? tsr_iter_open(in->snap, prefix, &in->iter, in->call->err) : TSR_OK;
}

tsr_status tsr_cli_next(cli_input *in, tsr_view **out) {
    *out = NULL;
    if (in->source && in->position < tsr_source_describe(in->source)->tensors)
        return tsr_source_at(in->source, in->position++, out, in->call->err);
    return in->iter ? tsr_iter_next(in->iter, out, in->call->err) : TSR_OK;
}

static void suggest_from_source(cli_input *in, const char *name) {
    cli_guess guess = {.wanted = name};
    tsr_view *view = NULL;
    for (size_t i = 0; tsr_source_at(in->source, i, &view, NULL) == TSR_OK; i++) {
        tsr_cli_consider(&guess, tsr_view_name(view));
        tsr_view_release(view);
    }
    tsr_cli_suggest(in->call, &guess, "");
}

tsr_status tsr_cli_find(cli_input *in, const char *name, tsr_view **out) {
    *out = NULL;
    if (in->snap)
        return tsr_cli_explain(in->call, tsr_snapshot_find(in->snap, name, out, in->call->err), in->store,
                               tsr_snapshot_info(in->snap)->name, name);
    if (!in->source)
        return TSR_FAIL(in->call->err, TSR_ERR_NOT_FOUND, "no tensor '%s': %s is empty", name, in->path);
    tsr_status status = tsr_source_get(in->source, name, out, in->call->err);
    if (status == TSR_ERR_NOT_FOUND)
        suggest_from_source(in, name);
    return status;
}

static tsr_status find_in_source(void *source, const char *name, tsr_view **out, tsr_error *err) {
    return tsr_source_get(source, name, out, err);
}

static bool meta_of_source(void *source, const char *wanted, tsr_value *value) {
    const char *key = NULL;
    for (size_t i = 0; tsr_source_meta_at(source, NULL, i, &key, value); i++)
        if (strcmp(key, wanted) == 0)
            return true;
    return false;
}

tsr_status tsr_cli_with_scales(cli_input *in, tsr_view *view, tsr_view **out, tsr_error *err) {
    tsr_siblings in_source =
        TSR_SIZED(tsr_siblings, .find = find_in_source, .meta = meta_of_source, .context = in->source);
    return tsr_view_with_scales(view, in->source ? &in_source : NULL, out, err);
}

tsr_status tsr_cli_get_meta(cli_input *in, const tsr_view *view, cli_meta *out) {
    *out = (cli_meta){.source = in->source, .tensor = view ? tsr_view_name(view) : NULL};
    if (!in->snap)
        return TSR_OK;
    return view ? tsr_view_meta(view, &out->stored, in->call->err)
                : tsr_snapshot_meta(in->snap, &out->stored, in->call->err);
}

bool tsr_cli_meta_at(const cli_meta *meta, size_t index, const char **key, tsr_value *value) {
    return meta->source ? tsr_source_meta_at(meta->source, meta->tensor, index, key, value)
                        : tsr_meta_at(&meta->stored, index, key, value);
}
