/* What the reading commands look at: a collection of a store, or a foreign file. */
#ifndef TSR_CLI_INPUT_H
#define TSR_CLI_INPUT_H

#include "cli.h"
#include "tsrdb_formats.h"
#include "tsrdb_quant.h"

/* ---- Opening and walking (input.c) ---- */

typedef struct cli_input {
    cli_call *call;
    const char *path;
    tsr_store *store;
    tsr_snapshot *snap; /* NULL in a foreign file, and in a store that has no collection yet. */
    tsr_iter *iter;
    tsr_source *source;
    size_t position; /* In `source`. */
} cli_input;

/** Opens `path`. A NULL `collection` is the default one, which may be absent from an empty store. Close the input even
 *  after a failure. */
tsr_status tsr_cli_open_input(cli_call *call, const char *path, const char *collection, cli_input *in);
void tsr_cli_close_input(cli_input *in);

/** Runs `use`, and fails if the input is a foreign file that changed meanwhile. */
tsr_status tsr_cli_guard(cli_input *in, tsr_status (*use)(void *context, tsr_error *err), void *context);

/** Runs `use`, guarded, on the input that the first operand and -c name. */
tsr_status tsr_cli_with_input(cli_call *call, tsr_status (*use)(cli_input *in));

/** Walks the headers from the start; NULL marks the end. `prefix` only saves time: other names may still come. */
tsr_status tsr_cli_rewind(cli_input *in, const char *prefix);
tsr_status tsr_cli_next(cli_input *in, tsr_view **out);

/** A view that can be sliced, copied and compared. */
tsr_status tsr_cli_find(cli_input *in, const char *name, tsr_view **out);

/** tsr_view_with_scales, among the input's tensors. */
tsr_status tsr_cli_with_scales(cli_input *in, tsr_view *view, tsr_view **out, tsr_error *err);

tsr_status tsr_cli_open_source(cli_call *call, char *const *paths, size_t count, tsr_source **out);
tsr_remarks tsr_cli_remarks(void);

typedef struct cli_meta {
    tsr_meta stored;
    const tsr_source *source; /* If not NULL, the entries are those of its `tensor`. */
    const char *tensor;
} cli_meta;

/** The metadata of a view from tsr_cli_find, or of the input itself if `view` is NULL. */
tsr_status tsr_cli_get_meta(cli_input *in, const tsr_view *view, cli_meta *out);
bool tsr_cli_meta_at(const cli_meta *meta, size_t index, const char **key, tsr_value *value);

/* ---- Headers as text and JSON (list.c) ---- */

cli_text tsr_cli_describe_quant(const tsr_tensor *tensor); /* Empty if there is none. */
void tsr_cli_json_header(const tsr_view *view);            /* Members of an open object. */

/* ---- Metadata as text and JSON (values.c) ---- */

tsr_status tsr_cli_print_meta(const cli_meta *meta, const char *label, tsr_error *err); /* `label` may be NULL. */
void tsr_cli_print_value(const tsr_value *value);
void tsr_cli_json_meta(const char *key, const cli_meta *meta);
void tsr_cli_json_value(const char *key, const tsr_value *value);

/** Reads `text` as the call's --type. `number` is room that the value may point into. */
tsr_status tsr_cli_parse_value(cli_call *call, const char *text, uint64_t *number, tsr_value *out);

#endif
