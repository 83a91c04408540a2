#include "store/io/file_writer.h"

#include <unistd.h>

#include "os/mapping.h"
#include "os/parallel.h"
#include "os/random.h"

#define PAGE TSR_HUGE_PAGE

tsr_status tsr_spool_open(tsr_spool *spool, const char *directory, tsr_error *err) {
    *spool = (tsr_spool){.fd = -1, .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    TSR_TRY(tsr_random_id(&spool->id, err));
    tsr_locate(&spool->path, directory, spool->id, TSR_DATA_FILE);
    return TSR_OK;
}

static uint8_t **buffer_of(tsr_spool *spool, uint64_t page) {
    return &spool->buffers[page % TSR_SPOOL_BUFFERS];
}

static tsr_status write_page(tsr_spool *spool, uint64_t page, size_t size, tsr_error *err) {
    TSR_TRY(tsr_write_at(spool->fd, *buffer_of(spool, page), size, page * PAGE, spool->path.text, err));
    tsr_start_writeback(spool->fd, page * PAGE, size);
    return TSR_OK;
}

/* Called with the mutex held, which it drops while it writes. */
static void write_next_page(tsr_spool *spool) {
    uint64_t page = spool->pages_written;
    bool failed_before = spool->failure.status != TSR_OK;
    tsr_error failure;
    pthread_mutex_unlock(&spool->mutex);
    bool failed_now = !failed_before && write_page(spool, page, PAGE, &failure) != TSR_OK;
    pthread_mutex_lock(&spool->mutex);
    if (failed_now)
        spool->failure = failure;
    spool->pages_written++;
    pthread_cond_broadcast(&spool->changed);
}

static void *write_pages(void *argument) {
    tsr_spool *spool = argument;
    pthread_mutex_lock(&spool->mutex);
    while (!spool->stopping) {
        if (spool->pages_written < spool->pages_full)
            write_next_page(spool);
        else
            pthread_cond_wait(&spool->changed, &spool->mutex);
    }
    pthread_mutex_unlock(&spool->mutex);
    return NULL;
}

/* Hands over the full pages, and returns once at most `backlog` of them are unwritten. */
static tsr_status catch_up(tsr_spool *spool, uint64_t backlog, tsr_error *err) {
    pthread_mutex_lock(&spool->mutex);
    spool->pages_full = spool->size / PAGE;
    pthread_cond_broadcast(&spool->changed);
    while (spool->pages_full - spool->pages_written > (spool->has_thread ? backlog : 0)) {
        if (spool->has_thread)
            pthread_cond_wait(&spool->changed, &spool->mutex);
        else
            write_next_page(spool);
    }
    tsr_status status = spool->failure.status == TSR_OK ? TSR_OK : tsr_pass(err, &spool->failure);
    pthread_mutex_unlock(&spool->mutex);
    return status;
}

static tsr_status create_file(tsr_spool *spool, tsr_error *err) {
    spool->file_size = tsr_max(spool->file_size, spool->size);
    return spool->fd >= 0 ? TSR_OK : tsr_create_new(spool->path.text, &spool->fd, err);
}

tsr_status tsr_spool_reserve(tsr_spool *spool, uint8_t **room, size_t *size, tsr_error *err) {
    uint8_t **buffer = buffer_of(spool, spool->size / PAGE);
    if (!*buffer && !(*buffer = malloc(PAGE)))
        return tsr_out_of_memory(err);
    *room = *buffer + spool->size % PAGE;
    *size = tsr_min(*size, PAGE - spool->size % PAGE);
    return TSR_OK;
}

tsr_status tsr_spool_advance(tsr_spool *spool, size_t size, tsr_error *err) {
    spool->size += size;
    spool->sealed = false;
    if (spool->size % PAGE != 0)
        return TSR_OK;
    TSR_TRY(create_file(spool, err));
    if (!spool->has_thread && tsr_thread_limit() > 1)
        spool->has_thread = tsr_thread_start(&spool->thread, write_pages, spool) == 0;
    return catch_up(spool, TSR_SPOOL_BUFFERS - 1, err);
}

tsr_status tsr_spool_append(tsr_spool *spool, const void *data, size_t size, tsr_error *err) {
    for (size_t done = 0, piece; done < size; done += piece) {
        uint8_t *room;
        piece = size - done;
        TSR_TRY(tsr_spool_reserve(spool, &room, &piece, err));
        if (data)
            memcpy(room, (const uint8_t *)data + done, piece);
        else
            memset(room, 0, piece);
        TSR_TRY(tsr_spool_advance(spool, piece, err));
    }
    return TSR_OK;
}

tsr_status tsr_spool_read(tsr_spool *spool, uint64_t offset, void *data, size_t size, tsr_error *err) {
    uint64_t page = spool->size / PAGE;
    size_t from_file = offset < page * PAGE ? tsr_min(size, page * PAGE - offset) : 0;
    if (from_file > 0) {
        TSR_TRY(catch_up(spool, 0, err));
        TSR_TRY(tsr_read_at(spool->fd, data, from_file, offset, spool->path.text, err));
    }
    if (from_file < size)
        memcpy((uint8_t *)data + from_file, *buffer_of(spool, page) + (offset + from_file) % PAGE, size - from_file);
    return TSR_OK;
}

tsr_status tsr_spool_rewind(tsr_spool *spool, uint64_t size, tsr_error *err) {
    uint64_t page = size / PAGE;
    if (page < spool->size / PAGE) {
        TSR_TRY(catch_up(spool, 0, err));
        TSR_TRY(tsr_read_at(spool->fd, *buffer_of(spool, page), size % PAGE, page * PAGE, spool->path.text, err));
        pthread_mutex_lock(&spool->mutex);
        spool->pages_full = spool->pages_written = page;
        pthread_mutex_unlock(&spool->mutex);
    }
    spool->size = size;
    spool->sealed = false;
    return TSR_OK;
}

tsr_status tsr_spool_sync(tsr_spool *spool, tsr_error *err) {
    if (spool->sealed || spool->size == 0)
        return TSR_OK;
    TSR_TRY(create_file(spool, err));
    TSR_TRY(catch_up(spool, 0, err));
    if (spool->size % PAGE != 0)
        TSR_TRY(write_page(spool, spool->size / PAGE, spool->size % PAGE, err));
    if (spool->file_size > spool->size && ftruncate(spool->fd, (off_t)spool->size) != 0)
        return tsr_fail_system(err, errno, "shorten", spool->path.text);
    spool->file_size = spool->size;
    TSR_TRY(tsr_sync_file(spool->fd, spool->path.text, err));
    spool->sealed = true;
    return TSR_OK;
}

void tsr_spool_close(tsr_spool *spool, tsr_spool_fate fate) {
    if (spool->has_thread && fate != TSR_SPOOL_DISOWN) {
        pthread_mutex_lock(&spool->mutex);
        spool->stopping = true;
        pthread_cond_broadcast(&spool->changed);
        pthread_mutex_unlock(&spool->mutex);
        pthread_join(spool->thread, NULL);
    }
    if (spool->fd >= 0 && fate != TSR_SPOOL_DISOWN) {
        close(spool->fd);
        if (fate == TSR_SPOOL_DISCARD || spool->size == 0)
            unlink(spool->path.text);
    }
    for (size_t i = 0; i < TSR_SPOOL_BUFFERS; i++) {
        free(spool->buffers[i]);
        spool->buffers[i] = NULL;
    }
    spool->has_thread = false;
    spool->fd = -1;
}
