#include "remote/transport/folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/directory.h"
#include "os/file.h"
#include "os/random.h"
#include "os/temporary_file.h"
#include "remote/transport/libcurl.h"
#include "remote/transport/pacing.h"

#define READ_SIZE (256 * TSR_KIB)
#define WRITE_SIZE (2 * TSR_MIB)
#define DRAFT_SUFFIX ".tmp"

enum { MAX_ROOT = PATH_MAX - 256, MAX_RACES = 32, FIRST_RACE_PAUSE_MS = 4, MAX_DEPTH = 8 };

static const char *path_of(const tsr_transport *transport, const char *key, tsr_path *path) {
    return *key ? tsr_join(path, transport->state, key) : transport->state;
}

static const char *parent_of(const char *path, tsr_path *parent) {
    (void)snprintf(parent->text, sizeof parent->text, "%.*s", (int)tsr_max(strrchr(path, '/') - path, 1), path);
    return parent->text;
}

/* Gives a file system's failure the status that other remotes have for it. */
static tsr_status conclude(tsr_status status, tsr_error *failure, tsr_error *err) {
    if (status == TSR_OK)
        return TSR_OK;
    int code = failure->system_error;
    failure->status = code == EACCES || code == EPERM || code == EROFS ? TSR_ERR_REFUSED : status;
    return tsr_pass(err, failure);
}

/* ---- Reading */

static tsr_status open_object(const tsr_transport *transport, const char *key, int *fd, uint64_t *size,
                              tsr_error *err) {
    tsr_path path;
    tsr_error failure;
    tsr_status status = tsr_open_existing(path_of(transport, key, &path), fd, size, &failure);
    if (status == TSR_ERR_CORRUPT || (status != TSR_OK && failure.system_error == ENOTDIR))
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "there is no file at %s%s%s", transport->name, tsr_key_separator(key),
                        key);
    return conclude(status, &failure, err);
}

static tsr_status read_range(const tsr_transport *transport, int fd, const tsr_object_range *range,
                             tsr_object_sink sink, tsr_object_tag *tag, tsr_error *err) {
    uint8_t *buffer = malloc(READ_SIZE);
    tsr_status status = buffer ? TSR_OK : tsr_out_of_memory(err);
    uint64_t chain[2] = {0};
    for (uint64_t at = range->begin; status == TSR_OK && at < range->got_end; at += READ_SIZE) {
        tsr_bytes piece = tsr_bytes_of(buffer, tsr_min(range->got_end - at, READ_SIZE));
        if ((status = tsr_heed_stop(&transport->options, err)) != TSR_OK ||
            (status = tsr_read_at(fd, buffer, piece.size, at, transport->name, err)) != TSR_OK)
            break;
        if (tag) {
            chain[1] = tsr_hash(piece.data, piece.size);
            chain[0] = tsr_hash(chain, sizeof chain);
        }
        if (sink.write) {
            tsr_count_moved(&transport->options, piece.size);
            status = sink.write(sink.context, at, piece, err);
        }
    }
    if (tag) /* Of the contents, since inode numbers are reused and times are coarse. */
        (void)snprintf(tag->text, sizeof tag->text, "%016" PRIx64, chain[0]);
    free(buffer);
    return status;
}

static tsr_status get(tsr_transport *transport, const char *key, tsr_object_range *range, tsr_object_sink sink,
                      tsr_object_tag *tag, tsr_error *err) {
    for (uint32_t attempt = 1;; attempt++) {
        int fd = -1;
        tsr_error failure;
        TSR_TRY(open_object(transport, key, &fd, &range->object_size, err));
        range->got_end = tsr_min(range->end, range->object_size);
        tsr_status status = read_range(transport, fd, range, sink, tag, &failure);
        close(fd);
        if (status == TSR_OK)
            return TSR_OK;
        /* On NFS, an open file is lost when another host replaces or removes it. */
        if (failure.system_error != ESTALE || attempt == transport->options.attempts)
            return tsr_pass(err, &failure);
    }
}

/* ---- Writing
 *
 * An object is written as a draft, KEY.RANDOM.tmp, and then renamed.
 *
 * A conditional write takes no lock, since many shared file systems have none that other hosts see, and a stopped
 * process would keep it. Instead a writer creates its draft, deletes all others for that key, checks the object, and
 * renames. Of two writers, one at least sees the other's draft or its result. So one whose draft is still there has
 * checked the state that it replaces. */

typedef struct {
    tsr_transport *transport;
    const char *key, *path;
    tsr_path directory, draft;
} writing;

static tsr_status write_draft(writing *w, tsr_bytes bytes, tsr_error *err) {
    uint64_t id = 0;
    unsigned made = 0;
    int fd = -1;
    TSR_TRY(tsr_random_id(&id, err));
    (void)snprintf(w->draft.text, sizeof w->draft.text, "%s.%016" PRIx64 DRAFT_SUFFIX, w->path, id);
    TSR_TRY(tsr_make_directories(w->directory.text, &made, err));
    TSR_TRY(tsr_create_new(w->draft.text, &fd, err));
    tsr_status status = TSR_OK;
    for (size_t at = 0; status == TSR_OK && at < bytes.size; at += WRITE_SIZE) {
        size_t size = tsr_min(bytes.size - at, WRITE_SIZE);
        if ((status = tsr_heed_stop(&w->transport->options, err)) != TSR_OK ||
            (status = tsr_write_at(fd, bytes.data + at, size, at, w->path, err)) != TSR_OK)
            break;
        tsr_start_writeback(fd, at, size);
        tsr_count_moved(&w->transport->options, size);
    }
    if (status == TSR_OK)
        status = tsr_sync_file(fd, w->path, err);
    close(fd);
    return status;
}

static tsr_status delete_rival_draft(void *context, const char *name, tsr_error *err) {
    const writing *w = context;
    const char *own = strrchr(w->draft.text, '/') + 1;
    size_t size = strlen(own), stem = strlen(strrchr(w->path, '/') + 1) + 1;
    if (strlen(name) != size || strncmp(name, own, stem) != 0 || strcmp(name, own) == 0 ||
        strcmp(name + size - strlen(DRAFT_SUFFIX), DRAFT_SUFFIX) != 0)
        return TSR_OK;
    tsr_path path;
    if (unlink(tsr_join(&path, w->directory.text, name)) != 0 && errno != ENOENT)
        return tsr_fail_system(err, errno, "delete", path.text);
    return TSR_OK;
}

static tsr_status conflict(const writing *w, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CONFLICT, "another writer has changed %s/%s", w->transport->name, w->key);
}

static tsr_status check_unchanged(const writing *w, const tsr_object_tag *expected, tsr_error *err) {
    tsr_object_range whole = {.end = UINT64_MAX};
    tsr_object_tag found = {0};
    tsr_status status = get(w->transport, w->key, &whole, (tsr_object_sink){0}, &found, err);
    if (status != TSR_OK && status != TSR_ERR_NOT_FOUND)
        return status;
    return strcmp(status == TSR_OK ? found.text : "", expected->text) == 0 ? TSR_OK : conflict(w, err);
}

static tsr_status try_put(writing *w, tsr_bytes bytes, const tsr_object_tag *tag, tsr_error *err) {
    if (tag) /* A writer that is bound to fail need not disturb the others. */
        TSR_TRY(check_unchanged(w, tag, err));
    TSR_TRY(write_draft(w, bytes, err));
    if (tag) {
        TSR_TRY(tsr_list_directory(w->directory.text, delete_rival_draft, w, err));
        TSR_TRY(check_unchanged(w, tag, err));
    }
    int code = tsr_rename(w->draft.text, w->path, true);
    return code ? tsr_fail_system(err, code, "write", w->path) : tsr_sync_directory(w->directory.text, err);
}

static tsr_status put(tsr_transport *transport, const char *key, tsr_bytes bytes, const tsr_object_tag *tag,
                      tsr_error *err) {
    tsr_path path;
    writing w = {.transport = transport, .key = key, .path = path_of(transport, key, &path)};
    parent_of(w.path, &w.directory);
    for (uint32_t races = 1;; races++) {
        tsr_error failure;
        tsr_status status = try_put(&w, bytes, tag, &failure);
        if (status == TSR_OK)
            return TSR_OK;
        (void)unlink(w.draft.text);
        /* Someone has deleted the draft, or its directory while that was empty. */
        bool raced = failure.system_error == ENOENT || failure.system_error == ESTALE;
        if (!raced || races == (tag ? MAX_RACES : transport->options.attempts + 2))
            return conclude(status, &failure, err);
        TSR_TRY(tsr_pause(&transport->options, tsr_backoff_ms(FIRST_RACE_PAUSE_MS, tsr_min(races, 8)), err));
    }
}

static tsr_status remove_object(tsr_transport *transport, const char *key, tsr_error *err) {
    tsr_path buffer, parent;
    tsr_error failure;
    const char *path = path_of(transport, key, &buffer);
    if (unlink(path) != 0 && errno != ENOENT)
        return conclude(tsr_fail_system(&failure, errno, "delete", path), &failure, err);
    if (strchr(key, '/'))
        tsr_remove_directories(parent_of(path, &parent), 1);
    return TSR_OK;
}

/* ---- Listing */

typedef struct {
    const tsr_transport *transport;
    const char *folder;
    tsr_object_visitor visit;
    void *context;
    unsigned depth;
} listing;

static tsr_status list_folder(listing *l, tsr_error *err);

static tsr_status list_entry(void *context, const char *name, tsr_error *err) {
    listing inner = *(const listing *)context;
    tsr_path key, path;
    struct stat facts;
    TSR_TRY(tsr_heed_stop(&inner.transport->options, err));
    int length = snprintf(key.text, sizeof key.text - 1, "%s%s", inner.folder, name);
    if (length >= (int)sizeof key.text - 1)
        return tsr_fail_system(err, ENAMETOOLONG, "list", inner.folder);
    if (lstat(path_of(inner.transport, key.text, &path), &facts) != 0)
        return errno == ENOENT ? TSR_OK : tsr_fail_system(err, errno, "examine", path.text);
    if (S_ISREG(facts.st_mode))
        return inner.visit(inner.context, key.text, (uint64_t)facts.st_size, err);
    if (!S_ISDIR(facts.st_mode) || ++inner.depth > MAX_DEPTH)
        return TSR_OK;
    memcpy(key.text + length, "/", 2);
    inner.folder = key.text;
    return list_folder(&inner, err);
}

static tsr_status list_folder(listing *l, tsr_error *err) {
    tsr_path path;
    tsr_status status = tsr_list_directory(path_of(l->transport, l->folder, &path), list_entry, l, err);
    return status == TSR_ERR_IO && err->system_error == ENOENT ? TSR_OK : status;
}

static tsr_status list(tsr_transport *transport, const char *folder, tsr_object_visitor visit, void *context,
                       tsr_error *err) {
    tsr_error failure = {0};
    listing l = {.transport = transport, .folder = folder, .visit = visit, .context = context};
    return conclude(list_folder(&l, &failure), &failure, err);
}

/* ---- Opening */

static const tsr_transport_backend backend = {.get = get, .put = put, .remove = remove_object, .list = list};

tsr_status tsr_folder_open(tsr_transport *transport, const char *url, tsr_error *err) {
    const char *path = url + strlen("file:");
    if (strncmp(path, "//localhost/", strlen("//localhost/")) == 0)
        path += strlen("//localhost");
    else if (strncmp(path, "//", 2) == 0)
        path += 2;
    if (*path != '/')
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "a file URL needs an absolute path, after three slashes: file:///path");
    size_t size = strlen(path);
    while (size > 1 && path[size - 1] == '/')
        size--;
    if (size > MAX_ROOT)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the path of %.200s... is longer than %d bytes", url, MAX_ROOT);

    TSR_TRY(tsr_curl_load(err));
    int decoded_size = 0;
    char *decoded = tsr_curl.easy_unescape(NULL, path, (int)size, &decoded_size);
    char *root = decoded ? tsr_arena_copy(&transport->arena, decoded, decoded_size) : NULL;
    tsr_curl.free(decoded);
    transport->name = tsr_arena_copy(&transport->arena, url, path + size - url);
    if (!root || !transport->name)
        return tsr_out_of_memory(err);
    if (strlen(root) != (size_t)decoded_size)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "%s has %%00 in its path", transport->name);
    transport->state = root;
    transport->backend = &backend;
    return TSR_OK;
}
