/* Appends to a new data file. Bytes go out in whole, aligned huge pages, so that the kernel caches them as such, and on
 * a second thread, so that the caller copies and hashes the next ones meanwhile. */
#ifndef TSR_STORE_IO_FILE_WRITER_H
#define TSR_STORE_IO_FILE_WRITER_H

#include <pthread.h>

#include "os/file.h"
#include "store/format/names.h"

enum { TSR_SPOOL_BUFFERS = 4 };

typedef struct {
    uint64_t id;
    uint64_t size;      /* Bytes appended. */
    uint64_t file_size; /* At least as many as the file has. */
    int fd;             /* -1 until there is something to write. */
    bool sealed;
    uint8_t *buffers[TSR_SPOOL_BUFFERS]; /* Page n of the file is in buffer n modulo their number. */

    bool has_thread, stopping;
    pthread_t thread;
    pthread_mutex_t mutex; /* Guards `stopping` and the next three. */
    pthread_cond_t changed;
    uint64_t pages_full, pages_written;
    tsr_error failure;

    tsr_path path;
} tsr_spool;

/* Creates no file yet. The spool must not move, and needs closing even after a failure. */
tsr_status tsr_spool_open(tsr_spool *spool, const char *directory, tsr_error *err);

/* Room for the next bytes: at least one, and at most `*size`, which is lowered to fit. */
tsr_status tsr_spool_reserve(tsr_spool *spool, uint8_t **room, size_t *size, tsr_error *err);

/* Appends bytes that were put in that room. */
tsr_status tsr_spool_advance(tsr_spool *spool, size_t size, tsr_error *err);

/* Appends a copy of `data`, or zeros if it is NULL. */
tsr_status tsr_spool_append(tsr_spool *spool, const void *data, size_t size, tsr_error *err);

tsr_status tsr_spool_read(tsr_spool *spool, uint64_t offset, void *data, size_t size, tsr_error *err);

/* Takes back everything after the first `size` bytes. */
tsr_status tsr_spool_rewind(tsr_spool *spool, uint64_t size, tsr_error *err);

/* Makes the bytes so far durable. More may follow. */
tsr_status tsr_spool_sync(tsr_spool *spool, tsr_error *err);

/* What becomes of the file when the spool closes. */
typedef enum {
    TSR_SPOOL_DISCARD,
    TSR_SPOOL_KEEP,
    TSR_SPOOL_DISOWN, /* In a forked child, where the file and the thread are the parent's. */
} tsr_spool_fate;

void tsr_spool_close(tsr_spool *spool, tsr_spool_fate fate);

#endif
