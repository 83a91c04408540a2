#include "remote/pull/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"
#include "remote/queue.h"

enum { NEAR = 4096 }; /* Pieces this close are fetched in one request. */

typedef struct {
    const tsr_object *object;
    size_t count, capacity;
    const tsr_coded_piece **wanted;
    bool fetched;            /* Under the mutex. */
    atomic_bool beyond_help; /* One of its pieces was fetched again and again in vain. */
    atomic_bool missing;
} spooled_object;

struct tsr_spool {
    tsr_remote *remote;
    const tsr_spool_folder *folder;
    const tsr_inventory *inventory;
    spooled_object *objects; /* As in the inventory. */
    size_t *order, count;    /* The numbers of those that are wanted. */
    atomic_size_t next;
    size_t thread_count;
    pthread_t threads[TSR_MAX_SLOTS];

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    tsr_error failure; /* The first that ends all downloads. */
};

tsr_status tsr_spool_new(tsr_remote *remote, const tsr_spool_folder *folder, const tsr_inventory *inventory,
                         tsr_spool **out, tsr_error *err) {
    tsr_spool *spool = *out = malloc(sizeof *spool);
    if (!spool)
        return tsr_out_of_memory(err);
    *spool = (tsr_spool){.remote = remote,
                         .folder = folder,
                         .inventory = inventory,
                         .objects = calloc(inventory->object_count + 1, sizeof *spool->objects),
                         .order = calloc(inventory->object_count + 1, sizeof *spool->order),
                         .mutex = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER};
    return spool->objects && spool->order ? TSR_OK : tsr_out_of_memory(err);
}

static spooled_object *object_of(const tsr_spool *spool, const tsr_coded_piece *piece) {
    return &spool->objects[piece->object - spool->inventory->objects];
}

tsr_status tsr_spool_want(tsr_spool *spool, const tsr_coded_piece *pieces, size_t count, tsr_error *err) {
    for (size_t i = 0; i < count; i++) {
        spooled_object *file = object_of(spool, &pieces[i]);
        TSR_TRY(tsr_reserve(&file->wanted, &file->capacity, file->count + 1, sizeof(const tsr_coded_piece *), err));
        if (file->count == 0)
            spool->order[spool->count++] = (size_t)(file - spool->objects);
        file->object = pieces[i].object;
        file->wanted[file->count++] = &pieces[i];
    }
    return TSR_OK;
}

/* ---- Files ---- */

typedef struct {
    char text[17];
} spool_name;

static spool_name name_of(const tsr_object *object) {
    spool_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64, object->checksum);
    return name;
}

typedef struct {
    int fd;
    tsr_path path;
} spool_file;

static tsr_status open_file(const tsr_spool *spool, const tsr_object *object, spool_file *out, tsr_error *err) {
    spool_name name = name_of(object);
    out->fd = open(tsr_join(&out->path, spool->folder->path.text, name.text), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    return out->fd >= 0 ? TSR_OK : tsr_fail_system(err, errno, "create", out->path.text);
}

static bool read_sound(const spool_file *file, const tsr_coded_piece *piece, uint8_t *out) {
    return tsr_read_at(file->fd, out, piece->size, piece->offset, file->path.text, NULL) == TSR_OK &&
           tsr_hash(out, piece->size) == piece->checksum;
}

/* ---- Downloading ---- */

typedef struct {
    const spool_file *file;
    uint64_t begin, end; /* What lies outside may be another thread's, and sound. */
} file_window;

static tsr_status write_window(void *context, uint64_t offset, tsr_bytes bytes, tsr_error *err) {
    const file_window *window = context;
    uint64_t begin = tsr_max(offset, window->begin), end = tsr_min(offset + bytes.size, window->end);
    if (begin >= end)
        return TSR_OK;
    return tsr_write_at(window->file->fd, bytes.data + (begin - offset), end - begin, begin, window->file->path.text,
                        err);
}

/* A missing object is left for its readers to report. */
static tsr_status download(tsr_spool *spool, spooled_object *source, const spool_file *file, tsr_object_range *range,
                           tsr_error *err) {
    tsr_object_key key = tsr_key_of_object(source->object);
    file_window window = {file, range->begin, range->useful_end};
    tsr_status status = tsr_transport_get_range(spool->remote->transport, key.text, range,
                                                (tsr_object_sink){write_window, &window}, err);
    if (status == TSR_ERR_NOT_FOUND)
        atomic_store(&source->missing, true);
    return status == TSR_ERR_NOT_FOUND ? TSR_OK : status;
}

static uint64_t end_of(const tsr_coded_piece *piece) {
    return (uint64_t)piece->offset + piece->size;
}

static int by_offset(const void *left, const void *right) {
    const tsr_coded_piece *a = *(const tsr_coded_piece *const *)left, *b = *(const tsr_coded_piece *const *)right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Forgets the pieces that an earlier try left sound. */
static tsr_status skip_present(spooled_object *source, const spool_file *file, tsr_error *err) {
    if (lseek(file->fd, 0, SEEK_END) <= 0)
        return TSR_OK;
    uint8_t *buffer = malloc(TSR_MAX_PIECE);
    if (!buffer)
        return tsr_out_of_memory(err);
    size_t lacking = 0;
    for (size_t i = 0; i < source->count; i++)
        if (!read_sound(file, source->wanted[i], buffer))
            source->wanted[lacking++] = source->wanted[i];
    source->count = lacking;
    free(buffer);
    return TSR_OK;
}

static tsr_status download_wanted(tsr_spool *spool, spooled_object *source, const spool_file *file, tsr_error *err) {
    qsort(source->wanted, source->count, sizeof(const tsr_coded_piece *), by_offset);
    TSR_TRY(skip_present(source, file, err));
    uint64_t last_end = 0;
    for (size_t i = 0; i < source->count; i++)
        last_end = tsr_max(last_end, end_of(source->wanted[i]));
    for (size_t i = 0; i < source->count && !atomic_load(&source->missing);) {
        tsr_object_range range = {.begin = source->wanted[i]->offset, .useful_end = last_end};
        for (range.end = range.begin; i < source->count && source->wanted[i]->offset <= range.end + NEAR; i++)
            range.end = tsr_max(range.end, end_of(source->wanted[i]));
        TSR_TRY(download(spool, source, file, &range, err));
        if (range.from_start)
            break;
    }
    return TSR_OK;
}

static tsr_status fetch_object(tsr_spool *spool, spooled_object *source, tsr_error *err) {
    spool_file file;
    TSR_TRY(tsr_check_stop(spool->remote, err));
    TSR_TRY(open_file(spool, source->object, &file, err));
    tsr_status status = download_wanted(spool, source, &file, err);
    close(file.fd);
    return status;
}

/* Tells the readers of an object that has arrived, or of a failure. Returns whether to go on. */
static bool announce(tsr_spool *spool, spooled_object *fetched, const tsr_error *failure) {
    pthread_mutex_lock(&spool->mutex);
    if (!failure)
        fetched->fetched = true;
    else if (spool->failure.status == TSR_OK)
        spool->failure = *failure;
    bool going_on = spool->failure.status == TSR_OK;
    pthread_cond_broadcast(&spool->changed);
    pthread_mutex_unlock(&spool->mutex);
    return going_on;
}

static void *fetch_objects(void *argument) {
    tsr_spool *spool = argument;
    tsr_error failure;
    for (size_t i; (i = atomic_fetch_add(&spool->next, 1)) < spool->count;) {
        spooled_object *source = &spool->objects[spool->order[i]];
        if (!announce(spool, source, fetch_object(spool, source, &failure) == TSR_OK ? NULL : &failure))
            break;
    }
    return NULL;
}

static tsr_status delete_unwanted(const tsr_spool *spool, tsr_error *err) {
    tsr_table names = {0};
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < spool->inventory->object_count; i++) {
        spool_name name = name_of(&spool->inventory->objects[i]);
        status = tsr_table_set(&names, tsr_string_bytes(name.text), TSR_NO_BYTES, err);
    }
    if (status == TSR_OK)
        tsr_spool_folder_clear(spool->folder, &names);
    tsr_table_clear(&names);
    return status;
}

tsr_status tsr_spool_start(tsr_spool *spool, tsr_error *err) {
    TSR_TRY(delete_unwanted(spool, err));
    int code = 0;
    while (code == 0 && spool->thread_count < tsr_min(spool->remote->connections, spool->count)) {
        code = tsr_thread_start(&spool->threads[spool->thread_count], fetch_objects, spool);
        spool->thread_count += code == 0;
    }
    return code != 0 && spool->thread_count == 0 ? tsr_fail_system(err, code, "start", "a thread") : TSR_OK;
}

/* ---- Reading ---- */

static tsr_status await_object(tsr_spool *spool, const spooled_object *source, tsr_error *err) {
    pthread_mutex_lock(&spool->mutex);
    while (!source->fetched && spool->failure.status == TSR_OK)
        pthread_cond_wait(&spool->changed, &spool->mutex);
    tsr_status status = spool->failure.status == TSR_OK ? TSR_OK : tsr_pass(err, &spool->failure);
    pthread_mutex_unlock(&spool->mutex);
    return status;
}

/* What arrives damaged may have been damaged on the way. */
static tsr_status read_or_refetch(tsr_spool *spool, const spool_file *file, const tsr_coded_piece *piece, uint8_t *out,
                                  tsr_error *err) {
    spooled_object *source = object_of(spool, piece);
    for (uint32_t tries = 1; !read_sound(file, piece, out); tries++) {
        tsr_object_key key = tsr_key_of_object(piece->object);
        if (atomic_load(&source->missing))
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is missing", key.text);
        if (tries >= spool->remote->attempts || atomic_load(&source->beyond_help)) {
            atomic_store(&source->beyond_help, true);
            return TSR_FAIL(err, TSR_ERR_CORRUPT,
                            "bytes %" PRIu32 " to %" PRIu64 " of %s are cut off, or fail their checksum", piece->offset,
                            end_of(piece), key.text);
        }
        tsr_object_range range = {.begin = piece->offset, .end = end_of(piece), .useful_end = end_of(piece)};
        TSR_TRY(download(spool, source, file, &range, err));
    }
    return TSR_OK;
}

tsr_status tsr_spool_read(tsr_spool *spool, const tsr_coded_piece *piece, uint8_t *out, tsr_error *err) {
    spool_file file;
    TSR_TRY(await_object(spool, object_of(spool, piece), err));
    TSR_TRY(open_file(spool, piece->object, &file, err));
    tsr_status status = read_or_refetch(spool, &file, piece, out, err);
    close(file.fd);
    return status;
}

void tsr_spool_stop(tsr_spool *spool) {
    tsr_error stopped;
    tsr_fail(&stopped, TSR_ERR_CANCELLED, "cancelled");
    announce(spool, NULL, &stopped);
    tsr_interrupt_requests(spool->remote);
}

void tsr_spool_free(tsr_spool *spool) {
    if (!spool)
        return;
    tsr_spool_stop(spool);
    while (spool->thread_count > 0)
        pthread_join(spool->threads[--spool->thread_count], NULL);
    tsr_allow_requests(spool->remote);
    for (size_t i = 0; i < spool->count; i++)
        free(spool->objects[spool->order[i]].wanted);
    free(spool->objects);
    free(spool->order);
    free(spool);
}
