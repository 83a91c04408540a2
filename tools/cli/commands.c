/* Every command and option, once. Parsing and help both follow this table; docs/cli.md and tsrdb.1 are tested against
 * it. */
#include "cli.h"

const cli_option tsr_cli_options[OPT_COUNT] = {
    [OPT_AS] = {"as", 0, CLI_FLOAT_DTYPE, "DTYPE", "Convert or dequantize to f64, f32, f16 or bf16."},
    [OPT_AXIS] = {"axis", 0, CLI_INTEGER, "N", "One scale for each index of this axis; -1 is the last."},
    [OPT_CAST] = {"cast", 0, CLI_FLOAT_DTYPE, "DTYPE", "Convert floats to f64, f32, f16 or bf16."},
    [OPT_COLLECTION] = {"collection", 'c', CLI_COLLECTION, "NAME", "The collection (default: main)."},
    [OPT_DEQUANTIZE] = {"dequantize", 0, CLI_FLAG, NULL, "Write quantized tensors as f32, or as --cast."},
    [OPT_DRY_RUN] = {"dry-run", 'n', CLI_FLAG, NULL, "Say what would happen, and change nothing."},
    [OPT_DTYPE] = {"dtype", 0, CLI_DTYPE, "DTYPE", "Such as f32, bf16, i64, u8, bool or q4_0."},
    [OPT_EXIT_CODE] = {"exit-code", 0, CLI_FLAG, NULL, "Exit with 1 if any tensor or side file differs."},
    [OPT_EXPECT] = {"expect-generation", 0, CLI_NATURAL, "N",
                    "Commit only if the collection written is still at generation N, or absent for 0."},
    [OPT_FINITE] = {"finite", 0, CLI_FLAG, NULL, "Also look for NaN and infinities; exit with 1 if there are any."},
    [OPT_FOLLOW] = {"follow", 0, CLI_FLAG, NULL, "Go on pulling each new version, until interrupted."},
    [OPT_FORCE] = {"force", 'f', CLI_FLAG, NULL, "Replace files that exist."},
    [OPT_FORMAT] = {"format", 0, CLI_FORMAT, "FORMAT", "The foreign file's format (default: by content)."},
    [OPT_FROM] = {"from", 0, CLI_STRING, "OTHER_STORE", "A replica to take sound bytes from."},
    [OPT_FULL] = {"full", 0, CLI_FLAG, NULL, "Print every value."},
    [OPT_GET] = {"get", 0, CLI_STRING, "KEY", "Print one value in full."},
    [OPT_GLOB] = {"glob", 0, CLI_STRING, "GLOB", "Take only the tensors whose names match."},
    [OPT_GROUP] = {"group", 0, CLI_NATURAL, "N", "One scale for each N neighbours along the last axis, or --axis."},
    [OPT_HELP] = {"help", 'h', CLI_FLAG, NULL, "Print this help."},
    [OPT_INTERVAL] = {"interval", 0, CLI_STRING, "SECONDS", "How often --follow asks for a new version (default: 1)."},
    [OPT_JSON] = {"json", 0, CLI_FLAG, NULL, "Print JSON."},
    [OPT_KEEP_BEST] = {"keep-best", 0, CLI_NATURAL, "N", "Also keep this many of the best by --metric."},
    [OPT_KEEP_LAST] = {"keep-last", 0, CLI_NATURAL, "N", "How many of the newest to keep."},
    [OPT_METRIC] = {"metric", 0, CLI_STRING, "KEY", "The metadata key whose number ranks the collections."},
    [OPT_MODE] = {"mode", 0, CLI_STRING, "MODE", "Which end of the metric is best: min (default) or max."},
    [OPT_NETWORK] = {"network", 0, CLI_FLAG, NULL,
                     "Delete files on a network file system too, which faults readers on other hosts."},
    [OPT_NO_SIDE_FILES] = {"no-side-files", 0, CLI_FLAG, NULL,
                           "Take only tensors: no configuration, tokenizer or ONNX graph."},
    [OPT_NO_VERIFY] = {"no-verify", 0, CLI_FLAG, NULL, "Read a stored payload without checking it."},
    [OPT_ORDER] = {"order", 0, CLI_STRING, "ORDER",
                   "What is newer: changed (default), saved, which ignores edits, or name."},
    [OPT_PREFIX] = {"prefix", 0, CLI_STRING, "TEXT", "Put this in front of every name."},
    [OPT_PUT] = {"put", 0, CLI_FLAG, NULL, "Store standard input as NAME."},
    [OPT_QUIET] = {"quiet", 'q', CLI_FLAG, NULL, "Print no remarks, reports or progress bar."},
    [OPT_RAW] = {"raw", 0, CLI_FLAG, NULL, "Show a quantized tensor as it is stored."},
    [OPT_REMOVE] = {"remove", 0, CLI_FLAG, NULL, "Remove NAME."},
    [OPT_REPLACE] = {"replace", 0, CLI_FLAG, NULL, "Make these tensors the whole collection."},
    [OPT_RESEND] = {"resend", 0, CLI_FLAG, NULL, "Send everything again, which heals a damaged remote."},
    [OPT_SCHEME] = {"scheme", 0, CLI_STRING, "SCHEME",
                    "int8-symmetric, int8-affine, int4-symmetric, int4-affine, q8_0 or q4_0."},
    [OPT_SET] = {"set", 0, CLI_STRINGS, "KEY=VALUE", "Set a key. May be repeated."},
    [OPT_SHAPE] = {"shape", 0, CLI_STRING, "SHAPE", "Outermost first, as in 2,3; '' for a scalar."},
    [OPT_SHARD_SIZE] = {"shard-size", 0, CLI_BYTES, "SIZE",
                        "Write safetensors shards of at most SIZE, such as 5GB, and an index."},
    [OPT_SKIP_UNSUPPORTED] = {"skip-unsupported", 0, CLI_FLAG, NULL,
                              "Leave out what has no tensor form in a foreign file, rather than fail."},
    [OPT_SLICE] = {"slice", 0, CLI_STRING, "SLICE", "A part, as in NumPy: 0:8,: or -1 or ...,::2"},
    [OPT_STRIP_PREFIX] = {"strip-prefix", 0, CLI_STRING, "TEXT", "Write only the names that start so, without it."},
    [OPT_THOROUGH] = {"thorough", 0, CLI_FLAG, NULL, "Rewrite every file that holds dead payloads, however few."},
    [OPT_TO] = {"to", 0, CLI_COLLECTION, "COLLECTION", "The collection to replace."},
    [OPT_TYPE] = {"type", 0, CLI_STRING, "TYPE",
                  "The type of each value set: string (default), bool, u8 to u64, i8 to i64, f32, f64, bytes or json."},
    [OPT_UNSET] = {"unset", 0, CLI_STRINGS, "KEY", "Remove a key, if present. May be repeated."},
};

/* clang-format off */
#define USE(option) {.id = OPT_##option}
#define USE_AS(option, text) {.id = OPT_##option, .help = (text)}
#define NEED(option) {.id = OPT_##option, .required = true}
/* clang-format on */
#define READING USE(COLLECTION), USE(FORMAT), USE(SKIP_UNSUPPORTED)
#define WRITING USE(COLLECTION), USE(EXPECT), USE(JSON)
#define COLLECTING USE(DRY_RUN), USE(THOROUGH), USE(NETWORK), USE(JSON)
#define FOREIGN_TOO "\nSTORE may also be any file or model directory that 'tsrdb import' takes."
#define URL_TOO "\nSTORE may also be the URL of a remote."

const cli_use tsr_cli_common_options[] = {USE(QUIET), USE(HELP), USE(NONE)};

const cli_command tsr_cli_commands[] = {
    {
        .name = "import",
        .operands = "STORE FILE...",
        .summary = "Bring in safetensors, GGUF, PyTorch, ONNX, NumPy and other files",
        .synonyms = "add load init create",
        .description = "Imports files in one commit, overwriting equal names, and creates the store if needed. A FILE "
                       "may be a shard index or a model directory, whose other files are kept as side files. A lone "
                       "unnamed tensor takes its file's stem.",
        .options = {USE(REPLACE), USE(GLOB), USE(PREFIX), USE(CAST), USE(NO_SIDE_FILES), USE(FORMAT),
                    USE(SKIP_UNSUPPORTED), WRITING},
        .examples = {"tsrdb import model.tsr model.safetensors", "tsrdb import run.tsr checkpoint.pt -c step-100",
                     "tsrdb import model.tsr gpt2/ --glob 'h.0.*' --cast bf16 --replace"},
        .run = tsr_cli_import,
    },
    {
        .name = "export",
        .operands = "STORE FILE",
        .summary = "Write a collection in another format",
        .synonyms = "save convert dump",
        .description = "Writes a collection to FILE, which appears only once it is whole. With --format directory, "
                       "FILE is a model directory of safetensors and the side files, as Hugging Face's libraries load "
                       "it.\nA pack (.tsrpack) keeps everything, and is read in place of a store. With --format pack, "
                       "FILE may be a pipe, or - for standard output.",
        .options = {USE_AS(FORMAT, "The format to write (default: by FILE's suffix)."), USE(FORCE), USE(GLOB),
                    USE(CAST), USE(DEQUANTIZE), USE(SHARD_SIZE), USE(STRIP_PREFIX),
                    USE_AS(SKIP_UNSUPPORTED, "Leave out what the format cannot hold, rather than fail."),
                    USE(COLLECTION), USE(JSON)},
        .examples = {"tsrdb export model.tsr out.safetensors", "tsrdb export model.tsr model.tsrpack",
                     "tsrdb export model.tsr out.npz -c int8 --dequantize",
                     "tsrdb export model.tsr big.safetensors --shard-size 5GB",
                     "tsrdb export model.tsr layer --format directory --strip-prefix h.0."},
        .run = tsr_cli_export,
    },
    {
        .name = "ls",
        .operands = "STORE [GLOB]",
        .summary = "List tensors",
        .synonyms = "list dir keys",
        .description = "Lists each tensor's name, dtype, shape and size, in byte order of names." FOREIGN_TOO URL_TOO,
        .options = {READING, USE(JSON)},
        .examples = {"tsrdb ls model.tsr", "tsrdb ls model.tsr 'h.0.*' --json", "tsrdb ls model.safetensors"},
        .run = tsr_cli_ls,
    },
    {
        .name = "show",
        .operands = "STORE NAME",
        .summary = "Print a tensor's header, values and statistics",
        .synonyms = "print inspect view stats head",
        .description = "Prints a tensor's header, its values as nested rows, statistics and a histogram." FOREIGN_TOO,
        .options = {USE(SLICE), USE(RAW), USE(FULL), USE(NO_VERIFY), READING,
                    USE_AS(JSON, "Print JSON, which has all but the values.")},
        .examples = {"tsrdb show model.tsr wte.weight", "tsrdb show model.tsr wte.weight --slice 0,:8"},
        .run = tsr_cli_show,
    },
    {
        .name = "cat",
        .operands = "STORE NAME",
        .summary = "Write a tensor's bytes to standard output",
        .synonyms = "get read",
        .description = "Writes a tensor's payload, little-endian and row-major, to standard output. Nothing is written "
                       "until all of it has been verified." FOREIGN_TOO,
        .options = {USE(SLICE), USE(AS), USE(NO_VERIFY), USE_AS(FORCE, "Write even to a terminal."), READING},
        .examples = {"tsrdb cat model.tsr wte.weight > wte.bin",
                     "tsrdb cat model.tsr wte.weight --slice -1,:4 --as f32 | od -f"},
        .run = tsr_cli_cat,
    },
    {
        .name = "put",
        .operands = "STORE NAME",
        .summary = "Store a tensor from standard input",
        .synonyms = "set write",
        .description = "Stores the payload on standard input, little-endian and row-major, whose length must match "
                       "exactly. Overwrites NAME, and creates the store if needed.",
        .options = {NEED(DTYPE), NEED(SHAPE), WRITING},
        .examples = {"head -c 24 /dev/zero | tsrdb put model.tsr bias --dtype f32 --shape 2,3",
                     "printf '\\007' | tsrdb put model.tsr step --dtype u8 --shape ''"},
        .run = tsr_cli_put,
    },
    {
        .name = "rm",
        .operands = "STORE NAME...",
        .summary = "Remove tensors",
        .synonyms = "remove delete del",
        .description = "Removes tensors in one commit. If one is missing, none is removed.",
        .options = {WRITING},
        .examples = {"tsrdb rm model.tsr h.0.attn.bias h.1.attn.bias"},
        .run = tsr_cli_rm,
    },
    {
        .name = "mv",
        .operands = "STORE NAME NEW_NAME",
        .summary = "Rename a tensor",
        .synonyms = "rename move",
        .description = "Renames a tensor, moving no payload. Fails if NEW_NAME is taken.",
        .options = {WRITING},
        .examples = {"tsrdb mv model.tsr wpe.weight positions.weight"},
        .run = tsr_cli_mv,
    },
    {
        .name = "tie",
        .operands = "STORE NAME NEW_NAME",
        .summary = "Give a tensor a second name",
        .synonyms = "ln link alias",
        .description = "Makes NEW_NAME a second name of the tensor NAME, so that frameworks load the two as one. "
                       "Replaces any tensor called NEW_NAME. A later put to either name unties it.",
        .options = {WRITING},
        .examples = {"tsrdb tie model.tsr wte.weight lm_head.weight"},
        .run = tsr_cli_tie,
    },
    {
        .name = "meta",
        .operands = "STORE [NAME]",
        .summary = "List or edit metadata",
        .synonyms = "metadata attrs",
        .description =
            "Lists the metadata of the collection, or of the tensor NAME. With --set or --unset, edits it in "
            "one commit.\nFor listing, STORE may also be anything that 'tsrdb import' takes.",
        .options = {USE(GET), USE(SET), USE(TYPE), USE(UNSET), USE(FORMAT), USE(SKIP_UNSUPPORTED), WRITING},
        .examples = {"tsrdb meta model.tsr", "tsrdb meta model.tsr --set step=100 --type i64",
                     "tsrdb meta model.tsr --get step", "tsrdb meta model.tsr wte.weight --set note=frozen"},
        .run = tsr_cli_meta,
    },
    {
        .name = "files",
        .operands = "STORE [NAME]",
        .summary = "List, print or change side files",
        .synonyms = "config tokenizer assets",
        .description = "Lists the collection's side files, such as its configuration and tokenizer, or prints the one "
                       "called NAME once it has been verified. With --put or --remove, changes it in one commit.",
        .options = {USE(PUT), USE(REMOVE), WRITING},
        .examples = {"echo '{}' | tsrdb files model.tsr config.json --put", "tsrdb files model.tsr",
                     "tsrdb files model.tsr config.json"},
        .run = tsr_cli_files,
    },
    {
        .name = "quantize",
        .operands = "STORE [GLOB]",
        .summary = "Shrink a collection to 8 or 4 bits",
        .synonyms = "compress shrink",
        .description = "Replaces the collection --to with every tensor of the source, quantizing the f64, f32, f16 and "
                       "bf16 ones that match GLOB: per tensor, unless --axis or --group is given. q8_0 and q4_0 are "
                       "GGUF's blocks, and leave alone what llama.cpp needs unquantized. Reports each tensor's largest "
                       "error, and the size saved.",
        .options = {NEED(SCHEME), NEED(TO), USE(AXIS), USE(GROUP), USE_AS(COLLECTION, "The source (default: main)."),
                    USE(JSON)},
        .examples = {"tsrdb quantize model.tsr --scheme int8-symmetric --axis 0 --to int8",
                     "tsrdb quantize model.tsr '*.weight' --scheme int4-affine --group 32 --to int4"},
        .run = tsr_cli_quantize,
    },
    {
        .name = "cp",
        .operands = "STORE DEST_STORE",
        .summary = "Copy a collection, within a store or to another",
        .synonyms = "copy sync clone",
        .description = "Replaces one collection of DEST_STORE atomically, and creates that store if needed. Only bytes "
                       "that it lacks are moved, verified on the way. The stores may be the same.",
        .options = {USE_AS(TO, "The collection to replace (default: the source's name)."),
                    USE_AS(COLLECTION, "The source (default: main)."), USE(EXPECT), USE(JSON)},
        .examples = {"tsrdb cp model.tsr model.tsr --to backup", "tsrdb cp run.tsr serving.tsr -c step-100 --to main"},
        .run = tsr_cli_cp,
    },
    {
        .name = "push",
        .operands = "STORE URL",
        .summary = "Send a collection to S3 or a directory",
        .synonyms = "upload publish send",
        .description =
            "Replaces one collection of the remote at URL atomically, and creates the remote if needed. Only "
            "what it lacks is sent, as deltas where that pays.\nURL is s3://BUCKET/PREFIX, configured as "
            "the AWS tools are, or file:///PATH.",
        .options = {USE_AS(TO, "The remote's collection to replace (default: the source's name)."),
                    USE_AS(COLLECTION, "The source (default: main)."), USE(RESEND), USE(JSON)},
        .examples = {"tsrdb push model.tsr file://$PWD/remote",
                     "tsrdb push run.tsr file://$PWD/remote -c step-100 --to main"},
        .run = tsr_cli_push,
    },
    {
        .name = "pull",
        .operands = "STORE URL",
        .summary = "Fetch a collection from S3, a directory or a web server",
        .synonyms = "download fetch follow",
        .description = "Replaces one collection of STORE with the remote's, in one commit after all is verified, and "
                       "creates the store if needed. Only what it lacks is fetched.\nURL is s3://BUCKET/PREFIX, "
                       "file:///PATH, or http(s):// for a static server. It may also be that of a pack.",
        .options = {USE_AS(TO, "The collection to replace (default: the source's name)."),
                    USE_AS(COLLECTION, "The remote's collection (default: main)."), USE(GLOB), USE(FOLLOW),
                    USE(INTERVAL), USE_AS(JSON, "Print JSON; with --follow, a line for each pull.")},
        .examples = {"tsrdb push model.tsr file://$PWD/remote", "tsrdb pull serving.tsr file://$PWD/remote",
                     "tsrdb pull layer.tsr file://$PWD/remote --glob 'h.0.*'"},
        .run = tsr_cli_pull,
    },
    {
        .name = "diff",
        .operands = "STORE [OTHER_STORE]",
        .summary = "List added, removed and changed tensors",
        .synonyms = "compare cmp",
        .description = "Lists the tensors and side files that were added, removed or changed from a collection of "
                       "STORE to one of OTHER_STORE, or of the same store.\nEither may also be anything that 'tsrdb "
                       "import' takes.",
        .options = {USE_AS(TO, "The collection to compare with (default: the same name)."), USE(EXIT_CODE), READING,
                    USE(JSON)},
        .examples = {"tsrdb diff model.tsr --to backup", "tsrdb diff model.tsr model.safetensors --exit-code"},
        .run = tsr_cli_diff,
    },
    {
        .name = "info",
        .operands = "STORE",
        .summary = "Describe a store",
        .synonyms = "stat status du",
        .description = "Prints a store's generation, counts and sizes. Logical is the sum of all payloads, stored is "
                       "the size of its files, and reclaimable is what 'tsrdb gc' would give back.",
        .options = {USE(JSON)},
        .examples = {"tsrdb info model.tsr"},
        .run = tsr_cli_info,
    },
    {
        .name = "collections",
        .operands = "STORE",
        .summary = "List collections, oldest first",
        .synonyms = "log checkpoints",
        .description = "Lists collections, oldest first by the last commit that changed them. Logical is the sum of a "
                       "collection's payloads, stored counts equal ones once, and reclaimable is the part that no "
                       "other collection uses." URL_TOO,
        .options = {USE(ORDER), USE(JSON)},
        .examples = {"tsrdb collections run.tsr"},
        .run = tsr_cli_collections,
    },
    {
        .name = "newest",
        .operands = "STORE [GLOB]",
        .summary = "Name the newest collection that verifies",
        .synonyms = "latest last",
        .description = "Prints the name of the newest collection that matches GLOB and verifies, and reports the "
                       "damaged ones that it skipped.",
        .options = {USE(ORDER), USE(JSON)},
        .examples = {"tsrdb newest run.tsr 'step-*'"},
        .run = tsr_cli_newest,
    },
    {
        .name = "drop",
        .operands = "STORE",
        .summary = "Remove a collection",
        .description = "Removes a collection, even a damaged one, and gives its space back." URL_TOO,
        .options = {{OPT_COLLECTION, true, "The collection to remove."}, COLLECTING},
        .examples = {"tsrdb drop model.tsr -c backup"},
        .run = tsr_cli_drop,
    },
    {
        .name = "prune",
        .operands = "STORE GLOB",
        .summary = "Remove all but the newest collections",
        .description = "Removes, in one commit, all but the newest N collections that match GLOB, and gives their "
                       "space back. It first verifies the newest until one is sound, and keeps that one in any case. "
                       "It also keeps those that are pinned, by the metadata key tsrdb.pinned." URL_TOO,
        .options = {NEED(KEEP_LAST), USE(KEEP_BEST), USE(METRIC), USE(MODE), USE(ORDER),
                    USE_AS(NO_VERIFY, "Do not read the collections that are kept."), COLLECTING},
        .examples = {"tsrdb prune run.tsr 'step-*' --keep-last 3"},
        .run = tsr_cli_prune,
    },
    {
        .name = "gc",
        .operands = "STORE",
        .summary = "Give unused space back",
        .synonyms = "compact vacuum clean",
        .description = "Deletes the files that nothing uses, and rewrites those that are largely dead. Readers are "
                       "never disturbed." URL_TOO,
        .options = {COLLECTING},
        .examples = {"tsrdb gc model.tsr --dry-run", "tsrdb gc model.tsr"},
        .run = tsr_cli_gc,
    },
    {
        .name = "verify",
        .operands = "STORE",
        .summary = "Check every byte against its checksum",
        .synonyms = "check fsck validate",
        .description =
            "Checks every byte of every collection, and lists all damage. Exits with 3 if there is any." URL_TOO,
        .options = {USE(FINITE), USE_AS(COLLECTION, "Check only this collection."), USE(JSON)},
        .examples = {"tsrdb verify model.tsr", "tsrdb verify run.tsr -c step-100 --finite"},
        .run = tsr_cli_verify,
    },
    {
        .name = "repair",
        .operands = "STORE",
        .summary = "Heal a damaged store",
        .synonyms = "fix heal recover",
        .description = "Leaves a store that verifies: heals what it can, names what it must drop, and keeps the "
                       "damaged files under damaged/ in the store. It never silently returns to an older state.",
        .options = {USE(FROM), USE(JSON)},
        .examples = {"tsrdb repair serving.tsr --from run.tsr"},
        .run = tsr_cli_repair,
    },
    {.name = NULL},
};
