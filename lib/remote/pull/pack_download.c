#include "remote/pull/pack_download.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"
#include "remote/queue.h"
#include "tsrdb_parts.h"

#define CHUNK (8 * TSR_MIB)

enum { MAX_DOWNLOADS = 3 };

typedef struct {
    tsr_object_range range;
    uint8_t *bytes;
} chunk_job;

/* The file only ever grows at its end, so its size tells a later try where to go on. */
typedef struct {
    tsr_remote *remote;
    tsr_path path;
    int fd;
    tsr_queue queue;
    chunk_job jobs[TSR_MAX_SLOTS];
} download;

static tsr_status write_to_file(void *context, uint64_t offset, tsr_bytes bytes, tsr_error *err) {
    download *work = context;
    TSR_TRY(tsr_write_at(work->fd, bytes.data, bytes.size, offset, work->path.text, err));
    atomic_store(&work->remote->done, offset + bytes.size);
    return TSR_OK;
}

static tsr_status write_to_chunk(void *context, uint64_t offset, tsr_bytes bytes, tsr_error *err) {
    (void)err;
    const chunk_job *job = context;
    uint64_t begin = tsr_max(offset, job->range.begin), end = tsr_min(offset + bytes.size, job->range.end);
    if (begin < end)
        memcpy(job->bytes + (begin - job->range.begin), bytes.data + (begin - offset), end - begin);
    return TSR_OK;
}

static tsr_status fetch_chunk(void *context, size_t slot, tsr_error *err) {
    download *work = context;
    chunk_job *job = &work->jobs[slot];
    if (!job->bytes && !(job->bytes = malloc(CHUNK)))
        return tsr_out_of_memory(err);
    TSR_TRY(
        tsr_transport_get_range(work->remote->transport, "", &job->range, (tsr_object_sink){write_to_chunk, job}, err));
    return job->range.got_end >= job->range.end ? TSR_OK : TSR_FAIL(err, TSR_ERR_CORRUPT, "it ends early");
}

static tsr_status fetch_chunks(download *work, uint64_t begin, uint64_t size, tsr_error *err) {
    while (begin < size || !tsr_queue_is_empty(&work->queue)) {
        size_t slot = tsr_queue_next_slot(&work->queue);
        if (begin < size && !tsr_queue_is_full(&work->queue)) {
            uint64_t end = begin + tsr_min(CHUNK, size - begin);
            work->jobs[slot].range = (tsr_object_range){.begin = begin, .end = end, .useful_end = end};
            TSR_TRY(tsr_queue_submit(&work->queue, err));
            begin = end;
            continue;
        }
        TSR_TRY(tsr_queue_collect(&work->queue, &slot, err));
        const chunk_job *job = &work->jobs[slot];
        TSR_TRY(
            write_to_file(work, job->range.begin, tsr_bytes_of(job->bytes, job->range.end - job->range.begin), err));
    }
    return TSR_OK;
}

/* Gives the pack's size, beyond which nothing is taken, and how much of it the file has. What an earlier try left is
 * kept only if it starts alike: the URL may have another pack by now, of the very same size. */
static tsr_status fetch_start(download *work, uint64_t *present, uint64_t *size, tsr_error *err) {
    uint8_t theirs[TSR_PACK_START], ours[TSR_PACK_START];
    chunk_job job = {{.end = sizeof theirs, .useful_end = sizeof theirs}, theirs};
    TSR_TRY(
        tsr_transport_get_range(work->remote->transport, "", &job.range, (tsr_object_sink){write_to_chunk, &job}, err));
    TSR_TRY(tsr_size_of_pack(theirs, tsr_min(job.range.got_end, sizeof theirs), "its download", size, err));
    uint64_t stated = job.range.object_size;
    if (stated > sizeof theirs && stated != UINT64_MAX && stated != *size)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "it has %" PRIu64 " bytes, expected %" PRIu64, stated, *size);
    if (tsr_read_at(work->fd, ours, sizeof ours, 0, work->path.text, NULL) == TSR_OK &&
        memcmp(ours, theirs, sizeof ours) == 0)
        return tsr_size_of_file(work->path.text, present, err);
    if (ftruncate(work->fd, 0) != 0)
        return tsr_fail_system(err, errno, "truncate", work->path.text);
    *present = sizeof theirs;
    return write_to_file(work, 0, TSR_BYTES_OF(theirs), err);
}

/* A server that ignores ranges sends all in reply to the first chunk. */
static tsr_status fetch_rest(download *work, tsr_error *err) {
    uint64_t present = 0, size = 0;
    TSR_TRY(fetch_start(work, &present, &size, err));
    atomic_store(&work->remote->total, size);
    if (present >= size)
        return TSR_OK;
    tsr_object_range range = {.begin = present, .end = tsr_min(present + CHUNK, size), .useful_end = size};
    TSR_TRY(tsr_transport_get_range(work->remote->transport, "", &range, (tsr_object_sink){write_to_file, work}, err));
    return range.from_start || range.got_end < range.end ? TSR_OK : fetch_chunks(work, range.got_end, size, err);
}

static tsr_status fetch_file(download *work, tsr_error *err) {
    tsr_remote *remote = work->remote;
    if ((work->fd = open(work->path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) < 0)
        return tsr_fail_system(err, errno, "create", work->path.text);
    tsr_queue_open(&work->queue, remote->connections, remote->connections, fetch_chunk, work);
    tsr_status status = fetch_rest(work, err);
    tsr_interrupt_requests(remote);
    tsr_queue_close(&work->queue);
    tsr_allow_requests(remote);
    if (lseek(work->fd, 0, SEEK_END) == 0 && status != TSR_OK)
        unlink(work->path.text);
    close(work->fd);
    return status;
}

static tsr_status open_verified(download *work, tsr_store **out, tsr_error *err) {
    tsr_status status = tsr_store_open(work->path.text, NULL, out, err);
    if (status == TSR_OK)
        status =
            tsr_store_verify(*out, NULL, &TSR_SIZED(tsr_observer, .progress = tsr_until_stopped(work->remote)), err);
    if (status != TSR_OK) {
        tsr_store_close(*out);
        *out = NULL;
    }
    return status;
}

static tsr_status name_file(download *work, const tsr_spool_folder *folder, tsr_error *err) {
    const char *url = tsr_remote_url(work->remote);
    char name[32];
    (void)snprintf(name, sizeof name, "%016" PRIx64 ".tsrpack", tsr_hash(url, strlen(url)));
    tsr_join(&work->path, folder->path.text, name);
    tsr_table kept = {0};
    TSR_TRY(tsr_table_set(&kept, tsr_string_bytes(name), TSR_NO_BYTES, err));
    tsr_spool_folder_clear(folder, &kept);
    tsr_table_clear(&kept);
    return TSR_OK;
}

/* A file that fails may have been damaged on the way, or be half of one pack and half of its replacement. */
tsr_status tsr_download_pack(tsr_remote *remote, const tsr_spool_folder *folder, tsr_store **out, tsr_error *err) {
    download work = {.remote = remote};
    *out = NULL;
    TSR_TRY(name_file(&work, folder, err));
    tsr_status status = TSR_ERR_CORRUPT;
    for (unsigned tries = 0; status == TSR_ERR_CORRUPT && tries < MAX_DOWNLOADS; tries++) {
        if ((status = fetch_file(&work, err)) == TSR_OK)
            status = open_verified(&work, out, err);
        if (status == TSR_ERR_CORRUPT)
            unlink(work.path.text);
    }
    for (size_t i = 0; i < TSR_MAX_SLOTS; i++)
        free(work.jobs[i].bytes);
    if (status == TSR_ERR_CORRUPT && err)
        tsr_fail(err, status, "the pack at %s is damaged: %s", tsr_remote_url(remote), err->message);
    return status;
}
