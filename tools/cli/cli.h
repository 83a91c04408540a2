/* The shape of a command line, and what the commands share. */
#ifndef TSR_CLI_H
#define TSR_CLI_H

#include "output.h"
#include "tsrdb_remote.h"

#define CLI_DEFAULT_COLLECTION "main"

/* ---- The table of commands and options (commands.c) ---- */

typedef enum cli_option_id {
    OPT_NONE, /* Ends a command's list. */
    OPT_AS,
    OPT_AXIS,
    OPT_CAST,
    OPT_COLLECTION,
    OPT_DEQUANTIZE,
    OPT_DRY_RUN,
    OPT_DTYPE,
    OPT_EXIT_CODE,
    OPT_EXPECT,
    OPT_FINITE,
    OPT_FOLLOW,
    OPT_FORCE,
    OPT_FORMAT,
    OPT_FROM,
    OPT_FULL,
    OPT_GET,
    OPT_GLOB,
    OPT_GROUP,
    OPT_HELP,
    OPT_INTERVAL,
    OPT_JSON,
    OPT_KEEP_BEST,
    OPT_KEEP_LAST,
    OPT_METRIC,
    OPT_MODE,
    OPT_NETWORK,
    OPT_NO_SIDE_FILES,
    OPT_NO_VERIFY,
    OPT_ORDER,
    OPT_PREFIX,
    OPT_PUT,
    OPT_QUIET,
    OPT_RAW,
    OPT_REMOVE,
    OPT_REPLACE,
    OPT_RESEND,
    OPT_SCHEME,
    OPT_SET,
    OPT_SHAPE,
    OPT_SHARD_SIZE,
    OPT_SKIP_UNSUPPORTED,
    OPT_SLICE,
    OPT_STRIP_PREFIX,
    OPT_THOROUGH,
    OPT_TO,
    OPT_TYPE,
    OPT_UNSET,
    OPT_COUNT
} cli_option_id;

typedef enum cli_value_kind {
    CLI_FLAG,
    CLI_STRING,
    CLI_STRINGS, /* May be given many times. */
    CLI_COLLECTION,
    CLI_NATURAL,
    CLI_INTEGER,
    CLI_BYTES, /* A size, with a unit or without. */
    CLI_DTYPE,
    CLI_FLOAT_DTYPE,
    CLI_FORMAT
} cli_value_kind;

typedef struct cli_option {
    const char *name;
    char letter; /* Or 0. */
    cli_value_kind kind;
    const char *placeholder;
    const char *help;
} cli_option;

/* An option as one command takes it. */
typedef struct cli_use {
    cli_option_id id;
    bool required;
    const char *help; /* Or NULL for the option's own. */
} cli_use;

typedef struct cli_call cli_call;

typedef struct cli_command {
    const char *name;
    const char *operands; /* As in "STORE [GLOB]" or "STORE NAME...", from which the parser counts them. */
    const char *summary;
    const char *synonyms; /* Words that suggest this command, between spaces. */
    const char *description;
    cli_use options[16];
    const char *examples[5];
    tsr_status (*run)(cli_call *call);
} cli_command;

extern const cli_option tsr_cli_options[OPT_COUNT];
extern const cli_use tsr_cli_common_options[]; /* Those that every command takes. */
extern const cli_command tsr_cli_commands[];   /* Ends with a NULL name. */

/* ---- One run of the program ---- */

typedef struct cli_setting {
    const char *text; /* NULL if the option was not given; "" for a flag. */
    int64_t number;   /* For numbers, sizes and dtypes. */
    const char **all; /* Every value of an option that repeats. */
    size_t count, capacity;
} cli_setting;

struct cli_call {
    const cli_command *command;
    char **operands; /* Ends with NULL, so that an optional last operand reads as NULL. */
    size_t operand_count;
    cli_setting options[OPT_COUNT];
    bool json;
    tsr_error *err;
    cli_text hint; /* Printed after the error. */
    bool misused;  /* The failure is in the command line itself. */
    bool negative; /* The command worked and its answer is no: exit with 1, and no error. */
};

static inline bool cli_given(const cli_call *call, cli_option_id id) {
    return call->options[id].text != NULL;
}

/* Whether to leave out the report of a change. A dry run prints it despite --quiet, since it is the only result. */
static inline bool cli_hushed(const cli_call *call) {
    return cli_given(call, OPT_QUIET) && !cli_given(call, OPT_DRY_RUN);
}

static inline const char *cli_collection(const cli_call *call) {
    return cli_given(call, OPT_COLLECTION) ? call->options[OPT_COLLECTION].text : CLI_DEFAULT_COLLECTION;
}

#define CLI_MISUSE(call, ...) ((call)->misused = true, TSR_FAIL((call)->err, TSR_ERR_ARGUMENT, __VA_ARGS__))

/* A store or a remote, for the commands that take either. */
typedef struct cli_place {
    tsr_store *store; /* One of the two is NULL. */
    tsr_remote *remote;
} cli_place;

static inline tsr_status cli_collections(const cli_place *place, tsr_order order, bool measure,
                                         tsr_collection_visitor visit, void *context, tsr_error *err) {
    return place->remote ? tsr_remote_collections(place->remote, order, visit, context, err)
                         : tsr_store_collections_by(place->store, order, measure, visit, context, err);
}

/* parse.c */
tsr_status tsr_cli_find_command(cli_call *call, const char *name);
tsr_status tsr_cli_parse(cli_call *call, char **words); /* Moves the operands to the front of `words`. */
void tsr_cli_free_call(cli_call *call);

/** Finds an option's value in a table of `count` rows, `stride` bytes each, that start with their name. */
tsr_status tsr_cli_choose(cli_call *call, cli_option_id id, const void *rows, size_t count, size_t stride,
                          size_t *index);
#define CLI_CHOOSE(call, id, rows, index) tsr_cli_choose(call, id, rows, TSR_COUNT_OF(rows), sizeof((rows)[0]), index)

/* help.c */
void tsr_cli_overview(void);
void tsr_cli_help(const cli_command *command);
cli_text tsr_cli_synopsis(const cli_command *command);

/* ---- Nearly right names (suggest.c) ---- */

typedef struct cli_guess {
    const char *wanted; /* The rest starts as zero. */
    size_t distance;
    char best[TSR_MAX_NAME + 1];
} cli_guess;

void tsr_cli_consider(cli_guess *guess, const char *candidate);

/** Sets the call's hint to the best candidate, after `prefix`. Returns false if none was near. */
bool tsr_cli_suggest(cli_call *call, const cli_guess *guess, const char *prefix);
void tsr_cli_suggest_dtype(cli_call *call, const char *name);

/** Passes `status` on. If it is TSR_ERR_NOT_FOUND, hints at what was meant by `collection` or `tensor` (or NULL). */
tsr_status tsr_cli_explain(cli_call *call, tsr_status status, tsr_store *store, const char *collection,
                           const char *tensor);
tsr_status tsr_cli_explain_place(cli_call *call, tsr_status status, const cli_place *place, const char *collection);

/* ---- Long work (progress.c) ---- */

/** Starts a bar, on a terminal only, and catches signals, which cancel through the callback. `total` stands in when the
 *  library knows none. */
tsr_progress tsr_cli_progress(const char *label, uint64_t total);

void tsr_cli_catch_signals(void); /* From here on, Ctrl-C sets a flag instead of ending the process. */
int tsr_cli_caught_signal(void);  /* Or 0. */
tsr_status tsr_cli_check_signal(tsr_error *err);

/* ---- Opening and changing stores (store.c) ---- */

/* The value of --order. */
tsr_status tsr_cli_order(cli_call *call, tsr_order *order);

typedef enum cli_access { CLI_EXISTING, CLI_CREATE, CLI_EVEN_DAMAGED } cli_access;

bool tsr_cli_is_pack(const char *path); /* Even a damaged one. */
tsr_status tsr_cli_open_store(cli_call *call, const char *path, cli_access access, tsr_store **out);
tsr_status tsr_cli_open_snapshot(cli_call *call, const char *path, const char *collection, tsr_snapshot **out);

/** Leaves nothing to close after a failure. */
tsr_status tsr_cli_open_place(cli_call *call, const char *path_or_url, cli_access access, cli_place *out);
void tsr_cli_close_place(cli_place *place);

typedef struct cli_change {
    const char *path;
    cli_access access;
    const char *collection; /* The one that --expect-generation checks. */
    const char *label;      /* For the progress bar, or NULL for none. */
    uint64_t total;
    tsr_status (*stage)(cli_call *call, tsr_store *store, tsr_txn *txn, void *context);
    void *context;
    uint64_t generation; /* Out. */
} cli_change;

/** Opens the store, and commits what `stage` does as one transaction. */
tsr_status tsr_cli_commit(cli_call *call, cli_change *change);

/** Tells of a commit: as a remark that starts with `summary`, or as a JSON object that the caller may add to. */
void tsr_cli_report_commit(const cli_call *call, const cli_change *change, const char *summary);

/** Prints each finding, as a line or into the JSON array that tsr_cli_begin_findings opens. */
typedef struct cli_findings {
    const cli_call *call;
    bool hushed; /* Only warnings are printed, unless as JSON. The rest starts as zero. */
    uint64_t counts[TSR_FINDING_RECOVERED + 1];
} cli_findings;

tsr_observer tsr_cli_observer(cli_findings *findings, const char *label);
void tsr_cli_begin_findings(const cli_call *call);
void tsr_cli_end_findings(const cli_call *call); /* The JSON object around the array stays open. */

/* ---- The commands ---- */

tsr_status tsr_cli_cat(cli_call *call);
tsr_status tsr_cli_collections(cli_call *call);
tsr_status tsr_cli_cp(cli_call *call);
tsr_status tsr_cli_diff(cli_call *call);
tsr_status tsr_cli_drop(cli_call *call);
tsr_status tsr_cli_export(cli_call *call);
tsr_status tsr_cli_files(cli_call *call);
tsr_status tsr_cli_gc(cli_call *call);
tsr_status tsr_cli_import(cli_call *call);
tsr_status tsr_cli_info(cli_call *call);
tsr_status tsr_cli_ls(cli_call *call);
tsr_status tsr_cli_meta(cli_call *call);
tsr_status tsr_cli_mv(cli_call *call);
tsr_status tsr_cli_newest(cli_call *call);
tsr_status tsr_cli_prune(cli_call *call);
tsr_status tsr_cli_pull(cli_call *call);
tsr_status tsr_cli_push(cli_call *call);
tsr_status tsr_cli_put(cli_call *call);
tsr_status tsr_cli_quantize(cli_call *call);
tsr_status tsr_cli_repair(cli_call *call);
tsr_status tsr_cli_rm(cli_call *call);
tsr_status tsr_cli_show(cli_call *call);
tsr_status tsr_cli_tie(cli_call *call);
tsr_status tsr_cli_verify(cli_call *call);

#endif
