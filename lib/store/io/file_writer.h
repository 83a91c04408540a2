/* Appends to a new data file. Bytes go out in whole, aligned huge pages, so that the kernel caches them as such, and on
 * a second thread, so that the caller copies and hashes the next ones meanwhile. */
#ifndef TSR_STORE_IO_FILE_WRITER_H
#define TSR_STORE_IO_FILE_WRITER_H

#include <pthread.h>

#include "os/file.h"
#include "store/format/names.h"

enum { TSR_WRITE_BUFFERS = 4 };

typedef struct {
    uint64_t id;
    uint64_t size;      /* Bytes appended. */
    uint64_t file_size; /* At least as many as the file has. */
    int fd;             /* -1 until there is something to write. */
    bool synced;
    uint8_t *buffers[TSR_WRITE_BUFFERS]; /* Page n of the file is in buffer n modulo their number. */

    bool has_thread, stopping;
    pthread_t thread;
    pthread_mutex_t mutex; /* Guards `stopping` and the next three. */
    pthread_cond_t changed;
    uint64_t pages_full, pages_written;
    tsr_error failure;

    tsr_path path;
} tsr_file_writer;

/* Creates no file yet. The writer must not move, and needs closing even after a failure. */
tsr_status tsr_file_writer_open(tsr_file_writer *writer, const char *directory, tsr_error *err);

/* Room for the next bytes: at least one, and at most `*size`, which is lowered to fit. */
tsr_status tsr_file_writer_reserve(tsr_file_writer *writer, uint8_t **room, size_t *size, tsr_error *err);

/* Appends bytes that were put in that room. */
tsr_status tsr_file_writer_advance(tsr_file_writer *writer, size_t size, tsr_error *err);

/* Appends a copy of `data`, or zeros if it is NULL. */
tsr_status tsr_file_writer_append(tsr_file_writer *writer, const void *data, size_t size, tsr_error *err);

tsr_status tsr_file_writer_read(tsr_file_writer *writer, uint64_t offset, void *data, size_t size, tsr_error *err);

/* Takes back everything after the first `size` bytes. */
tsr_status tsr_file_writer_rewind(tsr_file_writer *writer, uint64_t size, tsr_error *err);

/* Makes the bytes so far durable. More may follow. */
tsr_status tsr_file_writer_sync(tsr_file_writer *writer, tsr_error *err);

/* What becomes of the file when the writer closes. */
typedef enum {
    TSR_FILE_DISCARD,
    TSR_FILE_KEEP,
    TSR_FILE_DISOWN, /* In a forked child, where the file and the thread are the parent's. */
} tsr_file_fate;

void tsr_file_writer_close(tsr_file_writer *writer, tsr_file_fate fate);

#endif
