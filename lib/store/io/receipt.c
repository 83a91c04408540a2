/* A receipt is a file of 64-bit words, which every reader maps:
 *
 *   word 0       the term: the second since boot at which it began, above 32 bits of a hash of that and the key
 *   word 1 + i   for the block that starts in grain i: a hash of the key, the term, and the block's place and checksum
 *                once it has passed, and the complement of that while it is being hashed
 *
 * The key is a hash of the boot and the file's version. Any other value of a word says nothing. So zeros, damage and
 * another file's receipt are never believed, and beginning a new term voids every word at once. */
#include "store/io/receipt.h"

#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/directory.h"
#include "os/file_system.h"
#include "os/mapping.h"
#include "os/private_folder.h"

#define SUFFIX ".receipt"
enum { DEFAULT_SECONDS = 600 };
enum { FIRST_NAP_NS = 250000, PATIENCE_NS = 32000000 };

struct tsr_receipt {
    tsr_file_version version;
    uint64_t key, seconds;
    atomic_uint_least64_t *words;
    size_t size;
};

static uint64_t mix(uint64_t first, uint64_t second) {
    return tsr_hash((uint64_t[]){first, second}, 2 * sizeof(uint64_t));
}

/* ---- Terms ---- */

/* A setting that is no number turns receipts off, as 0 does. */
static uint64_t term_seconds(void) {
    const char *text = secure_getenv("TSRDB_RECEIPT_SECONDS");
    if (!text || !*text)
        return DEFAULT_SECONDS;
    char *end;
    long long seconds = strtoll(text, &end, 10);
    return *end || seconds < 0 ? 0 : (uint64_t)seconds;
}

static uint64_t term_from(const tsr_receipt *receipt, uint64_t second) {
    return second << 32 | (uint32_t)mix(receipt->key, second);
}

static bool is_genuine(const tsr_receipt *receipt, uint64_t term) {
    return term == term_from(receipt, term >> 32);
}

static bool is_running(const tsr_receipt *receipt, uint64_t term) {
    return is_genuine(receipt, term) && tsr_seconds_since_boot() - (term >> 32) < receipt->seconds;
}

/* Of readers that begin a new term together, one wins, and the others join it. */
static uint64_t current_term(tsr_receipt *receipt) {
    uint64_t term = atomic_load(receipt->words);
    while (!is_running(receipt, term)) {
        uint64_t next = term_from(receipt, tsr_seconds_since_boot());
        if (atomic_compare_exchange_strong(receipt->words, &term, next))
            return next;
    }
    return term;
}

/* ---- Files ---- */

static int open_folder(void) {
    const char *chosen = secure_getenv("TSRDB_RECEIPTS"), *runtime = secure_getenv("XDG_RUNTIME_DIR");
    tsr_path path;
    int length;
    if (chosen && *chosen)
        length = snprintf(path.text, sizeof path.text, "%s", chosen);
    else if (runtime && *runtime == '/')
        length = snprintf(path.text, sizeof path.text, "%s/tsrdb", runtime);
    else
        length = snprintf(path.text, sizeof path.text, "/dev/shm/tsrdb-%u", (unsigned)geteuid());
    if (length < 0 || (size_t)length >= sizeof path.text)
        return -1;
    while (length > 1 && path.text[length - 1] == '/') /* A slash at the end would have a link followed. */
        path.text[--length] = '\0';
    return tsr_private_folder_open(path.text);
}

/* Once a second is enough, and spares a collection of many files a listing for each. */
static void sweep(int folder, uint64_t seconds) {
    static atomic_uint_least64_t last_swept;
    uint64_t now = tsr_seconds_since_boot();
    if (atomic_exchange(&last_swept, now) != now)
        tsr_private_folder_sweep(folder, SUFFIX, seconds);
}

/* A running term shows that the file was settled, so only those who begin one pay for that and for the sweep. */
static bool join(tsr_receipt *receipt, int folder, const char *path) {
    char name[sizeof "0123456789abcdef" SUFFIX];
    (void)snprintf(name, sizeof name, "%016" PRIx64 SUFFIX, receipt->key);
    if (!(receipt->words = tsr_private_folder_map(folder, name, receipt->size)))
        return false;
    if (is_running(receipt, atomic_load(receipt->words)))
        return true;
    tsr_private_folder_touch(folder, name);
    sweep(folder, receipt->seconds);
    return tsr_settle_file(path, &receipt->version);
}

tsr_receipt *tsr_receipt_open(const char *path, const tsr_file_version *version) {
    uint64_t boot, seconds = term_seconds();
    if (seconds == 0 || !tsr_boot_id(&boot) || !tsr_dates_every_write(path) || !tsr_file_has_version(path, version))
        return NULL;
    int folder = open_folder();
    if (folder < 0)
        return NULL;
    tsr_receipt *receipt = malloc(sizeof *receipt);
    if (receipt)
        *receipt = (tsr_receipt){.version = *version,
                                 .key = mix(boot, tsr_hash(version, sizeof *version)),
                                 .seconds = seconds,
                                 .size = (1 + version->size / TSR_RECEIPT_GRAIN) * sizeof(uint64_t)};
    bool joined = receipt && join(receipt, folder, path);
    close(folder);
    if (joined)
        return receipt;
    tsr_receipt_close(receipt);
    return NULL;
}

void tsr_receipt_close(tsr_receipt *receipt) {
    if (receipt)
        tsr_unmap_pages(receipt->words, receipt->size);
    free(receipt);
}

/* ---- Blocks ---- */

tsr_receipt_use tsr_receipt_consult(tsr_receipt *receipt, const char *path) {
    if (!receipt || !tsr_file_has_version(path, &receipt->version) ||
        !tsr_is_readable((const char *)receipt->words + receipt->size - 1)) /* The receipt may have been cut too. */
        return (tsr_receipt_use){0};
    return (tsr_receipt_use){receipt, mix(receipt->key, current_term(receipt))};
}

tsr_receipt_entry tsr_receipt_find(tsr_receipt_use use, uint64_t offset, uint64_t size, uint64_t checksum) {
    const uint64_t facts[] = {use.seed, offset, size, checksum};
    return (tsr_receipt_entry){&use.receipt->words[1 + offset / TSR_RECEIPT_GRAIN], tsr_hash(facts, sizeof facts)};
}

tsr_block_state tsr_receipt_claim(tsr_receipt_entry entry, bool wait) {
    const uint64_t busy = ~entry.passed;
    for (long nap_ns = FIRST_NAP_NS; nap_ns < PATIENCE_NS; nap_ns *= 2) {
        uint64_t found = atomic_load(entry.word);
        while (found != entry.passed && found != busy)
            if (atomic_compare_exchange_weak(entry.word, &found, busy))
                return TSR_BLOCK_OURS;
        if (found == entry.passed)
            return TSR_BLOCK_PASSED;
        if (!wait)
            return TSR_BLOCK_BUSY;
        nanosleep(&(struct timespec){.tv_nsec = nap_ns}, NULL);
    }
    return atomic_load(entry.word) == entry.passed ? TSR_BLOCK_PASSED : TSR_BLOCK_OURS;
}

void tsr_receipt_record(tsr_receipt_entry entry, bool passed) {
    atomic_store(entry.word, passed ? entry.passed : 0);
}
