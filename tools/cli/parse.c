/* Reads a command line by the table in commands.c. Not getopt_long: a new option could break scripts that use its
 * abbreviations, and POSIXLY_CORRECT would stop it at the first operand. */
#include <ctype.h>
#include <strings.h>

#include "cli.h"
#include "tensor/float_dtypes.h"
#include "tsrdb_formats.h"

static bool has_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; at && *at; at += strcspn(at, " "), at += *at == ' ')
        if (strcspn(at, " ") == length && !strncmp(at, word, length))
            return true;
    return false;
}

tsr_status tsr_cli_find_command(cli_call *call, const char *name) {
    cli_guess guess = {.wanted = name};
    const char *meant = NULL;
    for (const cli_command *command = tsr_cli_commands; command->name; command++) {
        if (!strcmp(command->name, name)) {
            call->command = command;
            return TSR_OK;
        }
        tsr_cli_consider(&guess, command->name);
        if (has_word(command->synonyms, name))
            meant = command->name;
    }
    tsr_cli_consider(&guess, "--version");
    tsr_cli_consider(&guess, "--help");
    if (meant)
        call->hint = tsr_cli_format("did you mean '%s'?", meant);
    else if (!tsr_cli_suggest(call, &guess, "") && name[0] == '-')
        call->hint = tsr_cli_format("options come after the command");
    return CLI_MISUSE(call, "unknown command '%s'", name);
}

tsr_status tsr_cli_choose(cli_call *call, cli_option_id id, const void *rows, size_t count, size_t stride,
                          size_t *index) {
    cli_guess guess = {.wanted = call->options[id].text};
    cli_text choices = {""};
    for (*index = 0; *index < count; ++*index) {
        const char *name = NULL;
        memcpy(&name, (const char *)rows + *index * stride, sizeof name);
        if (!strcmp(name, guess.wanted))
            return TSR_OK;
        tsr_cli_consider(&guess, name);
        choices = tsr_cli_format("%s%s%s", choices.text, *index == 0 ? "" : *index + 1 < count ? ", " : " or ", name);
    }
    tsr_cli_suggest(call, &guess, "");
    return CLI_MISUSE(call, "--%s takes %s, not '%s'", tsr_cli_options[id].name, choices.text, guess.wanted);
}

/* Returns what follows the digits, or NULL if there are none or too many. */
static const char *parse_integer(const char *text, bool may_be_negative, int64_t *out) {
    if (!isdigit((unsigned char)text[may_be_negative && text[0] == '-']))
        return NULL;
    char *end = NULL;
    errno = 0;
    *out = strtoll(text, &end, 10);
    return errno ? NULL : end;
}

/* 5GB counts in thousands, as Hugging Face does; 5GiB and 5G count in 1024s, as dd does. */
static bool parse_bytes(const char *text, int64_t *out) {
    static const char prefixes[] = "KMGT";
    char *unit = NULL;
    double bytes = isdigit((unsigned char)text[0]) ? strtod(text, &unit) : 0;
    if (!unit)
        return false;
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    unit += prefix != NULL;
    bool decimal = !strcasecmp(unit, "B");
    if (*unit && !decimal && !(prefix && !strcasecmp(unit, "iB")))
        return false;
    for (const char *step = prefixes; prefix && step <= prefix; step++)
        bytes *= decimal ? 1000 : 1024;
    *out = bytes < 0x1p63 ? (int64_t)bytes : 0;
    return *out > 0;
}

static tsr_status check_format(cli_call *call) {
    const char *names[64];
    size_t count = 0, index = 0;
    for (const tsr_format_info *format; count < TSR_COUNT_OF(names) && (format = tsr_format_at(count)); count++)
        names[count] = format->name;
    return tsr_cli_choose(call, OPT_FORMAT, names, count, sizeof names[0], &index);
}

static tsr_status check_value(cli_call *call, const cli_option *option, cli_setting *setting) {
    const char *text = setting->text, *end = NULL;
    tsr_dtype dtype = TSR_DTYPE_LIMIT;
    switch (option->kind) {
    case CLI_FLAG:
    case CLI_STRING:
        break;
    case CLI_STRINGS:
        TSR_TRY(tsr_reserve(&setting->all, &setting->capacity, setting->count + 1, sizeof *setting->all, call->err));
        setting->all[setting->count++] = text;
        break;
    case CLI_COLLECTION:
        if (!*text || !tsr_cli_is_name(text))
            return CLI_MISUSE(call, "--%s takes a name of 1 to %d bytes of UTF-8, not '%s'", option->name, TSR_MAX_NAME,
                              text);
        break;
    case CLI_NATURAL:
    case CLI_INTEGER:
        if (!(end = parse_integer(text, option->kind == CLI_INTEGER, &setting->number)) || *end)
            return CLI_MISUSE(call, "--%s takes a whole number%s, not '%s'", option->name,
                              option->kind == CLI_NATURAL ? " from 0 up" : "", text);
        break;
    case CLI_BYTES:
        if (!parse_bytes(text, &setting->number))
            return CLI_MISUSE(call, "--%s takes a size such as 500MB or 2GiB, not '%s'", option->name, text);
        break;
    case CLI_FORMAT:
        return check_format(call);
    case CLI_DTYPE:
    case CLI_FLOAT_DTYPE:
        if (tsr_dtype_parse(text, &dtype, NULL) != TSR_OK) {
            tsr_cli_suggest_dtype(call, text);
            return CLI_MISUSE(call, "unknown dtype '%s' for --%s", text, option->name);
        }
        if (option->kind == CLI_FLOAT_DTYPE && !tsr_is_wide_float(dtype))
            return CLI_MISUSE(call, "--%s takes f64, f32, f16 or bf16, not '%s'", option->name, text);
        setting->number = dtype;
        break;
    }
    return TSR_OK;
}

/* Finds the option that `word` starts with. `value` is what follows it in the same word, or NULL. */
static tsr_status find_option(cli_call *call, const char *word, cli_option_id *id, const char **value) {
    bool is_long = word[1] == '-';
    size_t length = strcspn(word, "=");
    cli_text name = tsr_cli_format("%.*s", (int)(length - 1 - is_long), word + 1 + is_long);
    cli_guess guess = {.wanted = name.text};
    const cli_use *lists[] = {call->command->options, tsr_cli_common_options};
    for (size_t list = 0; list < TSR_COUNT_OF(lists); list++)
        for (const cli_use *use = lists[list]; (*id = use->id) != OPT_NONE; use++) {
            const cli_option *option = &tsr_cli_options[*id];
            if (is_long && !strcmp(name.text, option->name)) {
                *value = word[length] ? word + length + 1 : NULL;
                return TSR_OK;
            }
            if (!is_long && word[1] == option->letter && (option->kind != CLI_FLAG || !word[2])) {
                *value = word[2] ? word + 2 + (word[2] == '=') : NULL;
                return TSR_OK;
            }
            tsr_cli_consider(&guess, option->name);
        }
    if (!tsr_cli_suggest(call, &guess, "--") && !is_long)
        call->hint = tsr_cli_format("put '--' before a name that starts with '-'");
    return CLI_MISUSE(call, "%s has no option '%.*s'", call->command->name, (int)length, word);
}

/* Takes the option at *cursor, and moves the cursor on to its value if that is a word of its own. */
static tsr_status take_option(cli_call *call, char ***cursor) {
    cli_option_id id = OPT_NONE;
    const char *value = NULL;
    TSR_TRY(find_option(call, **cursor, &id, &value));
    const cli_option *option = &tsr_cli_options[id];
    if (option->kind == CLI_FLAG && value)
        return CLI_MISUSE(call, "--%s takes no value", option->name);
    if (option->kind != CLI_FLAG && !value && !(value = *++*cursor))
        return CLI_MISUSE(call, "--%s needs a value: %s", option->name, option->placeholder);
    if (cli_given(call, id) && option->kind != CLI_FLAG && option->kind != CLI_STRINGS)
        return CLI_MISUSE(call, "--%s is given twice", option->name);
    call->options[id].text = value ? value : "";
    return check_value(call, option, &call->options[id]);
}

static tsr_status check_operands(cli_call *call) {
    size_t count = 0;
    for (const char *at = call->command->operands; *at; at += strcspn(at, " "), at += *at == ' ', count++)
        if (count == call->operand_count)
            return *at == '[' ? TSR_OK : CLI_MISUSE(call, "missing %.*s", (int)strcspn(at, " ."), at);
    if (count == call->operand_count || strstr(call->command->operands, "..."))
        return TSR_OK;
    if (strstr(call->command->operands, "GLOB"))
        call->hint = tsr_cli_format("quote a GLOB, so that the shell leaves it alone");
    if (tsr_is_url(call->operands[count])) /* It may hold a password. */
        return CLI_MISUSE(call, "unexpected URL as argument %zu", count + 1);
    return CLI_MISUSE(call, "unexpected argument '%s'", call->operands[count]);
}

tsr_status tsr_cli_parse(cli_call *call, char **words) {
    call->operands = words;
    bool options_ended = false;
    for (char **cursor = words; *cursor && !cli_given(call, OPT_HELP); cursor++) {
        char *word = *cursor;
        if (options_ended || word[0] != '-' || !word[1])
            words[call->operand_count++] = word;
        else if (!strcmp(word, "--"))
            options_ended = true;
        else
            TSR_TRY(take_option(call, &cursor));
    }
    words[call->operand_count] = NULL;
    if (cli_given(call, OPT_HELP))
        return TSR_OK;
    TSR_TRY(check_operands(call));
    for (const cli_use *use = call->command->options; use->id != OPT_NONE; use++)
        if (use->required && !cli_given(call, use->id))
            return CLI_MISUSE(call, "missing --%s %s", tsr_cli_options[use->id].name,
                              tsr_cli_options[use->id].placeholder);
    return TSR_OK;
}

void tsr_cli_free_call(cli_call *call) {
    for (size_t id = 0; id < OPT_COUNT; id++)
        free(call->options[id].all);
}
