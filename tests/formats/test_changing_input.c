/* An input that is cut short while it is being read gives an error, and never a signal. */
#include "workshop.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define INPUT "input"

static long moments_left; /* The input is cut when this comes down to 0. */

static void cut_input(void) {
    assert_int_equal(truncate(INPUT, 0), 0);
}

static void pass_a_moment(void) {
    if (--moments_left == 0)
        cut_input();
}

/* Allocations are spread all through the readers, so they stand for the moments at which a writer may come. */
// NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses these names.
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_tsr_arena_alloc(void *arena, size_t size), *__wrap_tsr_arena_alloc(void *arena, size_t size);

void *__wrap_malloc(size_t size) {
    pass_a_moment();
    return __real_malloc(size);
}

void *__wrap_tsr_arena_alloc(void *arena, size_t size) {
    pass_a_moment();
    return __real_tsr_arena_alloc(arena, size);
}
// NOLINTEND(bugprone-reserved-identifier)

static void copy_to_input(const char *path) {
    static char bytes[TSR_MIB];
    int from = open(path, O_RDONLY), to = open(INPUT, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    ssize_t size = read(from, bytes, sizeof bytes);
    assert_in_range(size, 1, sizeof bytes - 1);
    assert_int_equal(write(to, bytes, (size_t)size), size);
    assert_int_equal(close(from) | close(to), 0);
}

static tsr_status open_and_import(workshop *w, const char *format) {
    TSR_TRY(open_source(w, INPUT, (tsr_source_options){.format = format, .skip_unsupported = true}));
    return tsr_import(w->txn, NULL, w->source, NULL, &w->err);
}

static void a_cut_at_any_moment_of_any_format_is_an_error(void **state) {
    workshop *w = *state;
    size_t conflicts = 0;
    for (size_t i = 0; tsr_format_at(i); i++) {
        const char *format = tsr_format_at(i)->name;
        char pattern[PATH_MAX];
        (void)snprintf(pattern, sizeof pattern, TEST_DIRECTORY "/seeds/%s/*", format);
        glob_t seeds = {0};
        (void)glob(pattern, 0, NULL, &seeds);
        for (size_t seed = 0; seed < seeds.gl_pathc; seed++) {
            for (long moment = 1;; moment += 1 + moment / 64) {
                copy_to_input(seeds.gl_pathv[seed]);
                begin(w);
                moments_left = moment;
                tsr_status status = open_and_import(w, format);
                bool was_cut = moments_left <= 0;
                moments_left = 0;
                if (!was_cut)
                    break;
                assert_int_not_equal(status, TSR_OK);
                conflicts += status == TSR_ERR_CONFLICT;
                ASSERT_SAYS(w->err.message, status == TSR_ERR_CONFLICT ? INPUT " was cut short" : "empty");
            }
        }
        globfree(&seeds);
    }
    assert_true(conflicts > 100);
}

/* ---- Views, and other people's faults ---- */

enum { SIZE = 200000 };

static void open_large_input(workshop *w) {
    static uint8_t ones[SIZE];
    memset(ones, 1, sizeof ones);
    write_safetensors(INPUT, "{'w':{'dtype':'U8','shape':[200000],'data_offsets':[0,200000]}}", ones, SIZE);
    ASSERT_OK(w, open_source(w, INPUT, (tsr_source_options){0}));
    ASSERT_OK(w, tsr_source_get(w->source, "w", &w->view, &w->err));
}

static void *read_last_byte(void *view) {
    (void)((const volatile uint8_t *)tsr_view_tensor(view)->data)[SIZE - 1];
    return NULL;
}

static tsr_status cut_and_read_on_another_thread(void *view, tsr_error *err) {
    (void)err;
    cut_input();
    pthread_t thread;
    return pthread_create(&thread, NULL, read_last_byte, view) || pthread_join(thread, NULL) ? TSR_ERR_IO : TSR_OK;
}

static void a_guard_covers_views_on_any_thread_and_then_goes(void **state) {
    workshop *w = *state;
    struct sigaction before, after;
    assert_int_equal(sigaction(SIGBUS, NULL, &before), 0);
    open_large_input(w);
    assert_int_equal(tsr_source_guard(w->source, cut_and_read_on_another_thread, w->view, &w->err), TSR_ERR_CONFLICT);
    ASSERT_SAYS(w->err.message, INPUT " was cut short");
    tsr_view *again = NULL;
    assert_int_equal(tsr_source_get(w->source, "w", &again, NULL), TSR_ERR_CONFLICT);
    assert_null(again);
    assert_int_equal(sigaction(SIGBUS, NULL, &after), 0);
    assert_true(after.sa_handler == before.sa_handler);
}

static tsr_status fault_elsewhere(void *context, tsr_error *err) {
    (void)context, (void)err;
    const volatile char *map = mmap(NULL, 1, PROT_READ, MAP_SHARED, open("other", O_RDWR | O_CREAT, 0666), 0);
    return *map ? TSR_ERR_IO : TSR_OK;
}

static tsr_status send_signal(void *context, tsr_error *err) {
    (void)context, (void)err;
    return raise(SIGBUS) ? TSR_ERR_IO : TSR_OK;
}

static void exit_with_42(int number) {
    (void)number;
    _exit(42);
}

/* As a shell would report it. */
static int fate_of_child(workshop *w, void (*handler)(int), tsr_status (*use)(void *, tsr_error *)) {
    pid_t child = fork();
    if (child == 0) {
        (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        (void)signal(SIGBUS, handler);
        _exit(tsr_source_guard(w->source, use, NULL, NULL));
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void other_faults_go_where_they_would_have(void **state) {
    workshop *w = *state;
    open_large_input(w);
    assert_int_equal(fate_of_child(w, exit_with_42, fault_elsewhere), 42);
    assert_int_equal(fate_of_child(w, exit_with_42, send_signal), 42);
    assert_int_equal(fate_of_child(w, SIG_DFL, fault_elsewhere), 128 + SIGBUS);
    assert_int_equal(fate_of_child(w, SIG_DFL, send_signal), 128 + SIGBUS);
    assert_int_equal(fate_of_child(w, SIG_IGN, fault_elsewhere), 128 + SIGBUS);
    assert_int_equal(fate_of_child(w, SIG_IGN, send_signal), TSR_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKSHOP_TEST(a_cut_at_any_moment_of_any_format_is_an_error),
        WORKSHOP_TEST(a_guard_covers_views_on_any_thread_and_then_goes),
        WORKSHOP_TEST(other_faults_go_where_they_would_have),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
