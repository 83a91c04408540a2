/* The progress bar, and Ctrl-C: both reach the library through one callback. */
#include <signal.h>
#include <unistd.h>

#include "cli.h"

#define REDRAW_SECONDS 0.1
#define BAR_WIDTH 20

typedef struct progress_bar {
    const char *label; /* NULL while there is nothing to draw, or no terminal to draw on. */
    uint64_t total;
    double started, drawn;
} progress_bar;

static volatile sig_atomic_t caught;

static void note_signal(int signal_number) {
    caught = signal_number;
}

void tsr_cli_catch_signals(void) {
    struct sigaction action = {.sa_handler = note_signal}, hangup;
    (void)sigaction(SIGINT, &action, NULL);
    (void)sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* Leave nohup in force. */
        (void)sigaction(SIGHUP, &action, NULL);
}

int tsr_cli_caught_signal(void) {
    return caught;
}

tsr_status tsr_cli_check_signal(tsr_error *err) {
    return caught ? TSR_FAIL(err, TSR_ERR_CANCELLED, "interrupted") : TSR_OK;
}

static double seconds_now(void) {
    return (double)tsr_now_ns() * 1e-9;
}

static void draw(const progress_bar *bar, uint64_t done, uint64_t total) {
    double elapsed = bar->drawn - bar->started;
    cli_text rate = tsr_cli_size(elapsed > 1e-6 ? (uint64_t)((double)done / elapsed) : 0);
    cli_text line = tsr_cli_format("%s %s, %s/s", bar->label, tsr_cli_size(done).text, rate.text);
    if (total >= done) {
        char cells[BAR_WIDTH];
        double fraction = (double)done / (double)total;
        memset(cells, ' ', sizeof cells);
        memset(cells, '#', (size_t)(fraction * BAR_WIDTH));
        line = tsr_cli_format("%s [%.*s] %3d%% %s of %s, %s/s", bar->label, BAR_WIDTH, cells, (int)(fraction * 100),
                              tsr_cli_size(done).text, tsr_cli_size(total).text, rate.text);
    }
    /* Cut to the terminal's width, because a line that wraps cannot be erased. */
    line.text[tsr_min(tsr_cli_columns(STDERR_FILENO), sizeof line.text) - 1] = '\0';
    tsr_cli_status_line(line.text);
}

static bool report(void *context, uint64_t done, uint64_t total) {
    progress_bar *bar = context;
    if (bar->label && done > 0 && seconds_now() - bar->drawn >= REDRAW_SECONDS) {
        bar->drawn = seconds_now();
        draw(bar, done, total ? total : bar->total);
    }
    return !caught;
}

tsr_progress tsr_cli_progress(const char *label, uint64_t total) {
    static progress_bar bar;
    const char *terminal = getenv("TERM");
    bool visible = isatty(STDERR_FILENO) && !(terminal && !strcmp(terminal, "dumb"));
    bar = (progress_bar){.label = visible ? label : NULL, .total = total, .started = seconds_now()};
    tsr_cli_catch_signals();
    return (tsr_progress){.report = report, .context = &bar};
}
