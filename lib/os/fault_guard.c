#include "os/fault_guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include "os/mapping.h"

/* The handler may take this: it does so only for a fault, and no code that holds it touches a mapped file. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static tsr_guarded_range *ranges;
static unsigned guards_raised;
static struct sigaction displaced;

typedef struct {
    tsr_bytes mapping;
    sigjmp_buf escape;
} attempt;

static _Thread_local attempt *volatile current_attempt;

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

/* A child must not inherit the mutex locked. */
static void hold_across_forks(void) {
    (void)pthread_atfork(lock, unlock, unlock);
}

static void prepare_and_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hold_across_forks);
    lock();
}

/* ---- The handler ---- */

static bool replace_with_zeros(const void *address) {
    bool replaced = false;
    lock();
    for (const tsr_guarded_range *range = ranges; range && !replaced; range = range->next) {
        size_t offset = (uintptr_t)address - (uintptr_t)range->bytes.data;
        if (offset >= range->bytes.size || range->guard->raised == 0)
            continue;
        offset -= offset % tsr_page_size();
        atomic_store(&range->guard->faulted, range); /* First: another thread may read the zeros at once. */
        replaced = mmap((void *)(range->bytes.data + offset), range->bytes.size - offset, PROT_READ,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    }
    unlock();
    return replaced;
}

/* Does not return if the fault is in this thread's attempt. The signal mask is restored here, since saving it would
 * cost every attempt a system call. */
static void escape_from_attempt(const void *address, const ucontext_t *interrupted) {
    attempt *current = current_attempt;
    if (current && (uintptr_t)address - (uintptr_t)current->mapping.data < current->mapping.size) {
        pthread_sigmask(SIG_SETMASK, &interrupted->uc_sigmask, NULL);
        siglongjmp(current->escape, 1);
    }
}

/* Does what the kernel would have done without us. */
static void hand_on(int number, siginfo_t *info, void *context) {
    struct sigaction theirs = displaced;
    bool was_sent = info->si_code <= 0, has_handler = theirs.sa_handler != SIG_DFL && theirs.sa_handler != SIG_IGN;
    if (theirs.sa_handler == SIG_IGN && was_sent)
        return;
    if (!has_handler || (theirs.sa_flags & SA_RESETHAND))
        (void)signal(number, SIG_DFL);
    if (!has_handler)
        (void)raise(number);
    else if (theirs.sa_flags & SA_SIGINFO)
        theirs.sa_sigaction(number, info, context);
    else
        theirs.sa_handler(number);
}

static void on_fault(int number, siginfo_t *info, void *context) {
    int saved = errno;
    if (info->si_code == BUS_ADRERR)
        escape_from_attempt(info->si_addr, context);
    if (info->si_code != BUS_ADRERR || !replace_with_zeros(info->si_addr))
        hand_on(number, info, context);
    errno = saved;
}

/* The application may have set a handler of its own while ours was in place, or put ours back later. */
static bool is_in_place(struct sigaction *current) {
    return sigaction(SIGBUS, NULL, current) == 0 && current->sa_sigaction == on_fault;
}

void tsr_guard_raise(tsr_fault_guard *guard) {
    struct sigaction current = {0};
    prepare_and_lock();
    guard->raised++;
    if (guards_raised++ == 0 && !is_in_place(&current)) {
        displaced = current;
        struct sigaction ours = {.sa_sigaction = on_fault,
                                 .sa_mask = current.sa_mask,
                                 .sa_flags = SA_SIGINFO | SA_ONSTACK | (current.sa_flags & (SA_RESTART | SA_NODEFER))};
        sigaction(SIGBUS, &ours, NULL);
    }
    unlock();
}

void tsr_guard_lower(tsr_fault_guard *guard) {
    struct sigaction current;
    lock();
    guard->raised--;
    if (--guards_raised == 0 && is_in_place(&current))
        sigaction(SIGBUS, &displaced, NULL);
    unlock();
}

bool tsr_guard_try(tsr_bytes mapping, tsr_status (*read)(void *context, tsr_error *err), void *context,
                   tsr_status *status, tsr_error *err) {
    attempt ours = {.mapping = mapping}, *outer = current_attempt;
    if (sigsetjmp(ours.escape, 0) != 0) {
        current_attempt = outer;
        return false;
    }
    current_attempt = &ours;
    *status = read(context, err);
    current_attempt = outer;
    return true;
}

/* ---- Ranges ---- */

void tsr_guard_add(tsr_fault_guard *guard, tsr_bytes mapping, tsr_guarded_range *range) {
    prepare_and_lock();
    *range = (tsr_guarded_range){.guard = guard, .bytes = mapping, .next = ranges, .link = &ranges};
    if (ranges)
        ranges->link = &range->next;
    ranges = range;
    unlock();
}

void tsr_guard_remove(tsr_guarded_range *range) {
    if (!range->guard)
        return;
    lock();
    *range->link = range->next;
    if (range->next)
        range->next->link = range->link;
    unlock();
}
