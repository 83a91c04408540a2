#include "store/io/file_writer.h"

#include <unistd.h>

#include "os/mapping.h"
#include "os/parallel.h"
#include "os/random.h"

#define PAGE TSR_HUGE_PAGE

tsr_status tsr_file_writer_open(tsr_file_writer *writer, const char *directory, tsr_error *err) {
    *writer = (tsr_file_writer){.fd = -1, .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    TSR_TRY(tsr_random_id(&writer->id, err));
    tsr_locate(&writer->path, directory, writer->id, TSR_DATA_FILE);
    return TSR_OK;
}

static uint8_t **buffer_of(tsr_file_writer *writer, uint64_t page) {
    return &writer->buffers[page % TSR_WRITE_BUFFERS];
}

static tsr_status write_page(tsr_file_writer *writer, uint64_t page, size_t size, tsr_error *err) {
    TSR_TRY(tsr_write_at(writer->fd, *buffer_of(writer, page), size, page * PAGE, writer->path.text, err));
    tsr_start_writeback(writer->fd, page * PAGE, size);
    return TSR_OK;
}

/* Called with the mutex held, which it drops while it writes. */
static void write_next_page(tsr_file_writer *writer) {
    uint64_t page = writer->pages_written;
    bool failed_before = writer->failure.status != TSR_OK;
    tsr_error failure;
    pthread_mutex_unlock(&writer->mutex);
    bool failed_now = !failed_before && write_page(writer, page, PAGE, &failure) != TSR_OK;
    pthread_mutex_lock(&writer->mutex);
    if (failed_now)
        writer->failure = failure;
    writer->pages_written++;
    pthread_cond_broadcast(&writer->changed);
}

static void *write_pages(void *argument) {
    tsr_file_writer *writer = argument;
    pthread_mutex_lock(&writer->mutex);
    while (!writer->stopping) {
        if (writer->pages_written < writer->pages_full)
            write_next_page(writer);
        else
            pthread_cond_wait(&writer->changed, &writer->mutex);
    }
    pthread_mutex_unlock(&writer->mutex);
    return NULL;
}

/* Hands over the full pages, and returns once at most `backlog` of them are unwritten. */
static tsr_status catch_up(tsr_file_writer *writer, uint64_t backlog, tsr_error *err) {
    pthread_mutex_lock(&writer->mutex);
    writer->pages_full = writer->size / PAGE;
    pthread_cond_broadcast(&writer->changed);
    while (writer->pages_full - writer->pages_written > (writer->has_thread ? backlog : 0)) {
        if (writer->has_thread)
            pthread_cond_wait(&writer->changed, &writer->mutex);
        else
            write_next_page(writer);
    }
    tsr_status status = writer->failure.status == TSR_OK ? TSR_OK : tsr_pass(err, &writer->failure);
    pthread_mutex_unlock(&writer->mutex);
    return status;
}

static tsr_status create_file(tsr_file_writer *writer, tsr_error *err) {
    writer->file_size = tsr_max(writer->file_size, writer->size);
    return writer->fd >= 0 ? TSR_OK : tsr_create_new(writer->path.text, &writer->fd, err);
}

tsr_status tsr_file_writer_reserve(tsr_file_writer *writer, uint8_t **room, size_t *size, tsr_error *err) {
    uint8_t **buffer = buffer_of(writer, writer->size / PAGE);
    if (!*buffer && !(*buffer = malloc(PAGE)))
        return tsr_out_of_memory(err);
    *room = *buffer + writer->size % PAGE;
    *size = tsr_min(*size, PAGE - writer->size % PAGE);
    return TSR_OK;
}

tsr_status tsr_file_writer_advance(tsr_file_writer *writer, size_t size, tsr_error *err) {
    writer->size += size;
    writer->synced = false;
    if (writer->size % PAGE != 0)
        return TSR_OK;
    TSR_TRY(create_file(writer, err));
    if (!writer->has_thread && tsr_thread_limit() > 1)
        writer->has_thread = tsr_thread_start(&writer->thread, write_pages, writer) == 0;
    return catch_up(writer, TSR_WRITE_BUFFERS - 1, err);
}

tsr_status tsr_file_writer_append(tsr_file_writer *writer, const void *data, size_t size, tsr_error *err) {
    for (size_t done = 0, piece; done < size; done += piece) {
        uint8_t *room;
        piece = size - done;
        TSR_TRY(tsr_file_writer_reserve(writer, &room, &piece, err));
        if (data)
            memcpy(room, (const uint8_t *)data + done, piece);
        else
            memset(room, 0, piece);
        TSR_TRY(tsr_file_writer_advance(writer, piece, err));
    }
    return TSR_OK;
}

tsr_status tsr_file_writer_read(tsr_file_writer *writer, uint64_t offset, void *data, size_t size, tsr_error *err) {
    uint64_t page = writer->size / PAGE;
    size_t from_file = offset < page * PAGE ? tsr_min(size, page * PAGE - offset) : 0;
    if (from_file > 0) {
        TSR_TRY(catch_up(writer, 0, err));
        TSR_TRY(tsr_read_at(writer->fd, data, from_file, offset, writer->path.text, err));
    }
    if (from_file < size)
        memcpy((uint8_t *)data + from_file, *buffer_of(writer, page) + (offset + from_file) % PAGE, size - from_file);
    return TSR_OK;
}

tsr_status tsr_file_writer_rewind(tsr_file_writer *writer, uint64_t size, tsr_error *err) {
    uint64_t page = size / PAGE;
    if (page < writer->size / PAGE) {
        TSR_TRY(catch_up(writer, 0, err));
        TSR_TRY(tsr_read_at(writer->fd, *buffer_of(writer, page), size % PAGE, page * PAGE, writer->path.text, err));
        pthread_mutex_lock(&writer->mutex);
        writer->pages_full = writer->pages_written = page;
        pthread_mutex_unlock(&writer->mutex);
    }
    writer->size = size;
    writer->synced = false;
    return TSR_OK;
}

tsr_status tsr_file_writer_sync(tsr_file_writer *writer, tsr_error *err) {
    if (writer->synced || writer->size == 0)
        return TSR_OK;
    TSR_TRY(create_file(writer, err));
    TSR_TRY(catch_up(writer, 0, err));
    if (writer->size % PAGE != 0)
        TSR_TRY(write_page(writer, writer->size / PAGE, writer->size % PAGE, err));
    if (writer->file_size > writer->size && ftruncate(writer->fd, (off_t)writer->size) != 0)
        return tsr_fail_system(err, errno, "shorten", writer->path.text);
    writer->file_size = writer->size;
    TSR_TRY(tsr_sync_file(writer->fd, writer->path.text, err));
    writer->synced = true;
    return TSR_OK;
}

void tsr_file_writer_close(tsr_file_writer *writer, tsr_file_fate fate) {
    if (writer->has_thread && fate != TSR_FILE_DISOWN) {
        pthread_mutex_lock(&writer->mutex);
        writer->stopping = true;
        pthread_cond_broadcast(&writer->changed);
        pthread_mutex_unlock(&writer->mutex);
        pthread_join(writer->thread, NULL);
    }
    if (writer->fd >= 0 && fate != TSR_FILE_DISOWN) {
        close(writer->fd);
        if (fate == TSR_FILE_DISCARD || writer->size == 0)
            unlink(writer->path.text);
    }
    for (size_t i = 0; i < TSR_WRITE_BUFFERS; i++) {
        free(writer->buffers[i]);
        writer->buffers[i] = NULL;
    }
    writer->has_thread = false;
    writer->fd = -1;
}
