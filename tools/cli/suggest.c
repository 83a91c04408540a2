/* "Did you mean": the nearest of many names, in one pass over them. */
#include <ctype.h>
#include <strings.h>

#include "cli.h"

#define FARTHEST 3
#define COLLECTIONS_NAMED 5

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The insertions, deletions, changes and swaps from a to b, ignoring case. Gives up above `limit`. */
static size_t edit_distance(const char *a, const char *b, size_t limit) {
    for (; *a && same_letter(*a, *b); b++)
        a++;
    size_t a_size = strlen(a), b_size = strlen(b);
    if (a_size > b_size + limit || b_size > a_size + limit)
        return limit + 1;
    if (a_size == 0 || b_size == 0)
        return a_size + b_size;
    if (limit == 0)
        return 1;
    size_t rest = edit_distance(a + 1, b + 1, limit - 1);
    rest = tsr_min(rest, edit_distance(a + 1, b, limit - 1));
    rest = tsr_min(rest, edit_distance(a, b + 1, limit - 1));
    if (same_letter(a[0], b[1]) && same_letter(a[1], b[0]))
        rest = tsr_min(rest, edit_distance(a + 2, b + 2, limit - 1));
    return 1 + rest;
}

void tsr_cli_consider(cli_guess *guess, const char *candidate) {
    size_t wanted_size = strlen(guess->wanted), size = strlen(candidate);
    if (wanted_size == 0 || size == 0 || size >= sizeof guess->best || (guess->best[0] && guess->distance == 0))
        return;
    size_t limit = tsr_min((wanted_size + 1) / 3, guess->best[0] ? tsr_min(guess->distance - 1, FARTHEST) : FARTHEST);
    size_t distance = edit_distance(guess->wanted, candidate, limit);
    if (wanted_size > 3 && size == wanted_size + 2 && !strncasecmp(candidate, guess->wanted, wanted_size)) {
        distance = 1; /* A short ending left off counts as one typo, as in f8_e4m3 for f8_e4m3fn. */
    } else if (distance > limit) {
        /* A prefix left off or added, as in wte.weight for transformer.wte.weight, ranks after every typo. */
        const char *longer = size > wanted_size ? candidate : guess->wanted;
        const char *shorter = size > wanted_size ? guess->wanted : candidate;
        if (strlen(shorter) < 3 || !strcasestr(longer, shorter))
            return;
        distance = FARTHEST + strlen(longer) - strlen(shorter);
    }
    if (!guess->best[0] || distance < guess->distance) {
        guess->distance = distance;
        memcpy(guess->best, candidate, size + 1);
    }
}

bool tsr_cli_suggest(cli_call *call, const cli_guess *guess, const char *prefix) {
    if (guess->best[0])
        call->hint = tsr_cli_format("did you mean '%s%s'?", prefix, guess->best);
    return guess->best[0] != '\0';
}

void tsr_cli_suggest_dtype(cli_call *call, const char *name) {
    /* Prefixes of dtype names in NumPy, PyTorch and C, each with ours. The first match counts. */
    static const char *const spellings[][2] = {
        {"float8", "f8"}, {"float1", "f1"},  {"float3", "f3"}, {"float6", "f6"}, {"float4", "f4"},
        {"float", "f32"}, {"double", "f64"}, {"half", "f16"},  {"fp", "f"},      {"bfloat", "bf"},
        {"uint", "u"},    {"int", "i"},      {"complex", "c"},
    };
    cli_text ours = tsr_cli_format("%s", name);
    for (size_t i = TSR_COUNT_OF(spellings); i-- > 0;)
        if (!strncasecmp(name, spellings[i][0], strlen(spellings[i][0])))
            ours = tsr_cli_format("%s%s", spellings[i][1], name + strlen(spellings[i][0]));
    cli_guess guess = {.wanted = ours.text};
#define CONSIDER(symbol, tag, dtype_name, kind, values, bytes) tsr_cli_consider(&guess, dtype_name);
    TSR_DTYPES(CONSIDER)
#undef CONSIDER
    if (!tsr_cli_suggest(call, &guess, ""))
        call->hint = tsr_cli_format("dtypes are named like f32, f16, bf16, i64, u8, bool, f8_e4m3fn and q4_0");
}

typedef struct collection_search {
    cli_guess guess;
    cli_text names;
    uint64_t count;
} collection_search;

static bool consider_collection(void *context, const tsr_collection_info *info) {
    collection_search *search = context;
    tsr_cli_consider(&search->guess, info->name);
    if (search->count++ < COLLECTIONS_NAMED)
        search->names = tsr_cli_format("%s%s'%s'", search->names.text, search->count > 1 ? ", " : "", info->name);
    return true;
}

static void suggest_collection(cli_call *call, const cli_place *place, const char *name) {
    const char *kind = place->remote ? "remote" : "store";
    collection_search search = {.guess.wanted = name};
    if (cli_collections(place, TSR_ORDER_CHANGED, false, consider_collection, &search, NULL) != TSR_OK ||
        strcmp(search.guess.best, name) == 0 || tsr_cli_suggest(call, &search.guess, ""))
        return;
    bool by_default = !cli_given(call, OPT_COLLECTION) && !strcmp(name, CLI_DEFAULT_COLLECTION);
    if (search.count == 0)
        call->hint = tsr_cli_format("the %s is empty", kind);
    else
        call->hint =
            tsr_cli_format("%sthe %s has %s%s", by_default ? "-c picks a collection; " : "", kind, search.names.text,
                           search.count > COLLECTIONS_NAMED ? " and more: see 'tsrdb collections'" : "");
}

static void suggest_tensor(cli_call *call, tsr_snapshot *snap, const char *name) {
    cli_guess guess = {.wanted = name};
    tsr_iter *iter = NULL;
    if (tsr_iter_open(snap, NULL, &iter, NULL) != TSR_OK)
        return;
    for (tsr_view *view = NULL; tsr_iter_next(iter, &view, NULL) == TSR_OK && view; tsr_view_release(view))
        tsr_cli_consider(&guess, tsr_view_name(view));
    tsr_iter_close(iter);
    if (strcmp(guess.best, name) != 0)
        tsr_cli_suggest(call, &guess, "");
}

tsr_status tsr_cli_explain(cli_call *call, tsr_status status, tsr_store *store, const char *collection,
                           const char *tensor) {
    if (status != TSR_ERR_NOT_FOUND)
        return status;
    tsr_snapshot *snap = NULL;
    if (tsr_snapshot_open(store, collection, NULL, &snap, NULL) == TSR_ERR_NOT_FOUND)
        suggest_collection(call, &(cli_place){.store = store}, collection);
    else if (snap && tensor)
        suggest_tensor(call, snap, tensor);
    tsr_snapshot_close(snap);
    return status;
}

tsr_status tsr_cli_explain_place(cli_call *call, tsr_status status, const cli_place *place, const char *collection) {
    if (place->store)
        return tsr_cli_explain(call, status, place->store, collection, NULL);
    if (status == TSR_ERR_NOT_FOUND)
        suggest_collection(call, place, collection);
    return status;
}
