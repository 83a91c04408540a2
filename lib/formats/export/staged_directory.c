#include "formats/export/staged_directory.h"

#include <fnmatch.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/syntax/path.h"
#include "os/directory.h"
#include "os/random.h"
#include "os/temporary_file.h"

typedef struct tsr_outdated {
    const char *folder, *pattern;
    struct tsr_outdated *next;
} outdated;

static tsr_status not_empty(const char *path, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_EXISTS, "%s exists, and is not empty; --force replaces the files of the same names",
                    path);
}

/* What a killed export has left does not count. */
static tsr_status refuse_entry(void *path, const char *name, tsr_error *err) {
    return fnmatch(".tsrdb-*.tmp", name, 0) == 0 ? TSR_OK : not_empty(path, err);
}

static tsr_status check_target(tsr_staged_directory *self, tsr_error *err) {
    struct stat facts;
    tsr_path path;
    if (!(self->existed = lstat(self->target, &facts) == 0))
        return TSR_OK;
    if (stat(self->target, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return TSR_FAIL(err, TSR_ERR_EXISTS, "%s exists, and is not a directory", self->target);
    if (access(tsr_join(&path, self->target, "HEAD"), F_OK) == 0 &&
        access(tsr_join(&path, self->target, "lock"), F_OK) == 0)
        return TSR_FAIL(err, TSR_ERR_EXISTS, "%s is a tsrdb store; export to a directory of its own", self->target);
    return self->force ? TSR_OK : tsr_list_directory(self->target, refuse_entry, (void *)self->target, err);
}

tsr_status tsr_staged_directory_open(tsr_staged_directory *self, const char *path, bool force, tsr_error *err) {
    TSR_TRY(tsr_check_local_path(path, err));
    size_t size = strlen(path);
    if (size == 0 || size > PATH_MAX - 2 * TSR_MAX_NAME)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "cannot export to '%.200s': the path is empty or too long", path);
    while (size > 1 && path[size - 1] == '/')
        size--;
    self->force = force;
    if (!(self->target = tsr_arena_copy(&self->arena, path, size)))
        return tsr_out_of_memory(err);
    TSR_TRY(check_target(self, err));

    /* One that exists may be a mount point, or in a folder that cannot be written. */
    size_t above = (size_t)(tsr_base_name(self->target) - self->target);
    self->parent = self->existed ? self->target : above ? tsr_arena_copy(&self->arena, path, above - (above > 1)) : ".";
    uint64_t id = 0;
    TSR_TRY(tsr_random_id(&id, err));
    const char *staging =
        self->parent ? tsr_arena_printf(&self->arena, "%s/.tsrdb-%016" PRIx64 ".tmp/", self->parent, id) : NULL;
    if (!staging)
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_make_directories(self->parent, &self->parents_made, err));
    if (mkdir(staging, 0777) != 0)
        return tsr_fail_system(err, errno, "create", self->target);
    self->staging = staging;
    return TSR_OK;
}

tsr_status tsr_staged_directory_prepare(tsr_staged_directory *self, const char *path, tsr_error *err) {
    tsr_path folder;
    unsigned made = 0;
    (void)snprintf(folder.text, sizeof folder.text, "%s%.*s", self->staging, (int)(tsr_base_name(path) - path), path);
    return tsr_make_directories(folder.text, &made, err);
}

tsr_status tsr_staged_directory_outdate(tsr_staged_directory *self, const char *folder, const char *pattern,
                                        tsr_error *err) {
    outdated *entry = tsr_arena_alloc(&self->arena, sizeof *entry);
    if (!entry || !(entry->folder = tsr_arena_printf(&self->arena, "%s/%s", self->target, folder)) ||
        !(entry->pattern = tsr_arena_copy(&self->arena, pattern, strlen(pattern))))
        return tsr_out_of_memory(err);
    entry->next = self->outdated;
    self->outdated = entry;
    return TSR_OK;
}

/* ---- Publishing ---- */

static tsr_status sync_tree(void *parent, const char *name, tsr_error *err) {
    tsr_path path;
    struct stat facts;
    if (lstat(tsr_join(&path, parent, name), &facts) != 0)
        return tsr_fail_system(err, errno, "examine", path.text);
    if (!S_ISDIR(facts.st_mode))
        return TSR_OK;
    TSR_TRY(tsr_list_directory(path.text, sync_tree, path.text, err));
    return tsr_sync_directory(path.text, err);
}

typedef struct {
    const char *from, *to;
    bool force, only_checking;
} move;

static tsr_status move_entries(move *folder, tsr_error *err);

/* A link in the target is never followed: it may lead anywhere. */
static tsr_status move_entry(void *context, const char *name, tsr_error *err) {
    const move *folder = context;
    tsr_path from, to;
    struct stat ours, theirs;
    if (lstat(tsr_join(&from, folder->from, name), &ours) != 0)
        return tsr_fail_system(err, errno, "examine", from.text);
    bool is_taken = lstat(tsr_join(&to, folder->to, name), &theirs) == 0;
    if (is_taken && !folder->force)
        return not_empty(folder->to, err);
    if (is_taken && S_ISDIR(ours.st_mode) != S_ISDIR(theirs.st_mode))
        return TSR_FAIL(err, TSR_ERR_EXISTS, "%s is in the way: the export has a %s there", to.text,
                        S_ISDIR(ours.st_mode) ? "folder" : "file");
    if (is_taken && S_ISDIR(ours.st_mode))
        return move_entries(&(move){from.text, to.text, folder->force, folder->only_checking}, err);
    int code = folder->only_checking ? 0 : tsr_rename(from.text, to.text, is_taken);
    return code ? tsr_fail_system(err, code, "create", to.text) : TSR_OK;
}

static tsr_status move_entries(move *folder, tsr_error *err) {
    if (access(folder->to, W_OK) != 0)
        return tsr_fail_system(err, errno, "write in", folder->to);
    TSR_TRY(tsr_list_directory(folder->from, move_entry, folder, err));
    return folder->only_checking ? TSR_OK : tsr_sync_directory(folder->to, err);
}

static tsr_status remove_if_outdated(void *context, const char *name, tsr_error *err) {
    const outdated *files = context;
    tsr_path path;
    if (fnmatch(files->pattern, name, 0) == 0 && unlink(tsr_join(&path, files->folder, name)) != 0)
        return tsr_fail_system(err, errno, "replace", path.text);
    return TSR_OK;
}

/* The old weights go first, so that a crash on the way cannot leave a mix of old and new shards that loads. */
static tsr_status move_into_target(tsr_staged_directory *self, tsr_error *err) {
    TSR_TRY(move_entries(&(move){self->staging, self->target, self->force, .only_checking = true}, err));
    for (outdated *files = self->outdated; files && self->force; files = files->next)
        if (access(files->folder, F_OK) == 0)
            TSR_TRY(tsr_list_directory(files->folder, remove_if_outdated, files, err));
    return move_entries(&(move){self->staging, self->target, self->force, .only_checking = false}, err);
}

tsr_status tsr_staged_directory_publish(tsr_staged_directory *self, tsr_error *err) {
    TSR_TRY(sync_tree((void *)self->staging, ".", err));
    if (self->existed)
        return move_into_target(self, err);
    int code = tsr_rename(self->staging, self->target, false);
    if (code)
        return code == EEXIST ? not_empty(self->target, err) : tsr_fail_system(err, code, "create", self->target);
    self->published = true;
    return tsr_sync_parent(self->target, err);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

void tsr_staged_directory_close(tsr_staged_directory *self) {
    enum { OPEN_FOLDERS = 8 };
    if (self->staging && !self->published)
        (void)nftw(self->staging, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    if (self->parents_made && !self->published)
        tsr_remove_directories(self->parent, self->parents_made);
    tsr_arena_free(&self->arena);
}
