/* Help, from the table in commands.c. */
#include "cli.h"
#include "tsrdb_formats.h"

#define PAGE_WIDTH 80
#define OPTION_COLUMN 29

/* Prints words from `column`, where the cursor is, and starts further lines there too. */
static void print_wrapped(const char *text, size_t column) {
    for (size_t used = column; *text;) {
        size_t length = strcspn(text, " \n");
        if (used > column && used + 1 + length > PAGE_WIDTH) {
            tsr_cli_print("\n%*s", (int)column, "");
            used = column;
        }
        tsr_cli_print("%s%.*s", used > column ? " " : "", (int)length, text);
        used += length + (used > column);
        text += length;
        if (*text && *text++ == '\n') {
            tsr_cli_print("\n\n");
            used = column;
        }
    }
    tsr_cli_print("\n");
}

static void print_options(const cli_use *uses) {
    for (const cli_use *use = uses; use->id != OPT_NONE; use++) {
        const cli_option *option = &tsr_cli_options[use->id];
        cli_text letter = option->letter ? tsr_cli_format("-%c,", option->letter) : (cli_text){""};
        cli_text form =
            tsr_cli_format("  %-3s --%s %s", letter.text, option->name, option->placeholder ? option->placeholder : "");
        tsr_cli_print("%-*s", OPTION_COLUMN, form.text);
        print_wrapped(use->help ? use->help : option->help, OPTION_COLUMN);
    }
}

cli_text tsr_cli_synopsis(const cli_command *command) {
    cli_text line = tsr_cli_format("tsrdb %s %s", command->name, command->operands);
    for (const cli_use *use = command->options; use->id != OPT_NONE; use++) {
        const cli_option *option = &tsr_cli_options[use->id];
        if (use->required && option->letter)
            line = tsr_cli_format("%s -%c %s", line.text, option->letter, option->placeholder);
        else if (use->required)
            line = tsr_cli_format("%s --%s %s", line.text, option->name, option->placeholder);
    }
    return tsr_cli_format("%s [OPTIONS]", line.text);
}

static void print_formats(void) {
    tsr_cli_print("\nFormats:\n");
    const tsr_format_info *format = NULL;
    for (size_t i = 0; (format = tsr_format_at(i)); i++)
        tsr_cli_print("  %-13s%-13s%s\n", format->name, format->writable ? "read, write" : "read",
                      *format->suffixes ? format->suffixes : "(only by --format)");
}

void tsr_cli_help(const cli_command *command) {
    tsr_cli_print("Usage: %s\n\n", tsr_cli_synopsis(command).text);
    print_wrapped(command->description, 0);
    tsr_cli_print("\nOptions:\n");
    print_options(command->options);
    print_options(tsr_cli_common_options);
    if (command->run == tsr_cli_import || command->run == tsr_cli_export)
        print_formats();
    tsr_cli_print("\nExamples:\n");
    for (const char *const *example = command->examples;
         example < command->examples + TSR_COUNT_OF(command->examples) && *example; example++)
        tsr_cli_print("  %s\n", *example);
}

void tsr_cli_overview(void) {
    tsr_cli_print("Usage: tsrdb COMMAND STORE [ARGUMENTS] [OPTIONS]\n"
                  "       tsrdb help [COMMAND]\n"
                  "       tsrdb --version\n\n");
    print_wrapped("A zero-copy, memory-mapped tensor store. A STORE is a directory of collections, and a collection "
                  "maps names to tensors. -c NAME picks the collection; the default is 'main'.",
                  0);
    tsr_cli_print("\nCommands:\n");
    for (const cli_command *command = tsr_cli_commands; command->name; command++)
        tsr_cli_print("  %-13s%s\n", command->name, command->summary);
    tsr_cli_print("\nExamples:\n"
                  "  tsrdb import model.tsr model.safetensors\n"
                  "  tsrdb ls model.tsr\n"
                  "  tsrdb show model.tsr wte.weight\n\n"
                  "Exit status: 0 done, 1 failed, 2 wrong usage, 3 the store is damaged,\n"
                  "4 a remote refused, 5 a remote is unreachable.\n");
}
