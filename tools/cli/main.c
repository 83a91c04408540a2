/* The process: from a command line to an exit status. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "cli.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_DAMAGED = 3, EXIT_REFUSED = 4, EXIT_UNREACHABLE = 5 };

static void prepare_process(void) {
    /* If stdout or stderr is closed, a store's file could get its number and be printed into. Fill each gap with
     * /dev/null, opened in the wrong direction so that using it still fails. */
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            (void)open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);

    /* Make a closed pipe or a file size limit fail the write, not kill the process, so that it can clean up. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);

    static char buffer[64 * TSR_KIB];
    (void)setvbuf(stdout, buffer, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF, sizeof buffer);
    (void)setvbuf(stderr, NULL, _IOLBF, 0);
}

static bool is_help(const char *word) {
    return !strcmp(word, "help") || !strcmp(word, "--help") || !strcmp(word, "-h");
}

static tsr_status dispatch(cli_call *call, char **words) {
    if (!words[0]) {
        call->hint = tsr_cli_format("start with 'tsrdb import model.tsr model.safetensors'");
        return CLI_MISUSE(call, "missing COMMAND");
    }
    if (!strcmp(words[0], "--version") || !strcmp(words[0], "-V")) {
        tsr_cli_line("tsrdb %s", tsr_version());
        return TSR_OK;
    }
    bool help = is_help(words[0]);
    if (help && (!words[1] || is_help(words[1]))) {
        tsr_cli_overview();
        return TSR_OK;
    }
    TSR_TRY(tsr_cli_find_command(call, words[help]));
    if (!help)
        TSR_TRY(tsr_cli_parse(call, words + 1));
    if (help || cli_given(call, OPT_HELP)) {
        tsr_cli_help(call->command);
        return TSR_OK;
    }
    call->json = cli_given(call, OPT_JSON);
    tsr_cli_set_quiet(cli_given(call, OPT_QUIET));
    return call->command->run(call);
}

/* A shell stops its loop or script only if the command died of the signal, not if it exited. */
static int die_by(int signal_number) {
    (void)signal(signal_number, SIG_DFL);
    (void)raise(signal_number);
    return 128 + signal_number;
}

static const char *advice_on_damage(const cli_call *call) {
    for (size_t i = 0; i < call->operand_count; i++)
        if (tsr_cli_is_pack(call->operands[i]) && strstr(call->err->message, basename(call->operands[i])))
            return "a pack is never changed: download, copy or export it again";
    if (call->command->run == tsr_cli_pull || tsr_is_url(call->operands[0]))
        return "'tsrdb verify' takes a store or a URL, and 'tsrdb push --resend' from a sound copy heals a remote";
    if (call->command->run == tsr_cli_verify)
        return "'tsrdb repair' heals what it can, and more with --from REPLICA";
    return "'tsrdb verify' lists all damage, and 'tsrdb repair' heals what it can";
}

static int exit_status_of(tsr_status failure) {
    switch (failure) {
    case TSR_ERR_CORRUPT:
        return EXIT_DAMAGED;
    case TSR_ERR_REFUSED:
        return EXIT_REFUSED;
    case TSR_ERR_UNREACHABLE:
        return EXIT_UNREACHABLE;
    default:
        return EXIT_FAILED;
    }
}

static int fail(const cli_call *call, tsr_status status) {
    if (call->err->system_error == EPIPE)
        return die_by(SIGPIPE);
    if (tsr_cli_caught_signal() && (status == TSR_ERR_CANCELLED || call->err->system_error == EINTR)) {
        tsr_cli_warn("tsrdb: interrupted");
        return die_by(tsr_cli_caught_signal());
    }
    tsr_cli_warn("tsrdb: %s", call->err->message);
    if (call->hint.text[0])
        tsr_cli_warn("hint: %s", call->hint.text);
    else if (status == TSR_ERR_CORRUPT)
        tsr_cli_warn("hint: %s", advice_on_damage(call));
    if (!call->misused)
        return exit_status_of(status);

    if (call->command)
        tsr_cli_warn("usage: %s (see 'tsrdb help %s')", tsr_cli_synopsis(call->command).text, call->command->name);
    else
        tsr_cli_warn("usage: tsrdb COMMAND STORE ... (see 'tsrdb --help')");
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    prepare_process();
    tsr_error err = {0};
    cli_call call = {.err = &err};
    tsr_status status = dispatch(&call, argv + (argc > 0));
    tsr_cli_json_finish();
    tsr_cli_status_line(NULL);
    tsr_status flushed = tsr_cli_flush(status == TSR_OK ? &err : NULL);
    tsr_cli_free_call(&call);
    if (status != TSR_OK || flushed != TSR_OK)
        return fail(&call, status != TSR_OK ? status : flushed);
    return call.negative ? EXIT_FAILED : EXIT_DONE;
}
