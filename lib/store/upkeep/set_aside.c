#include "store/upkeep/set_aside.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/findings.h"
#include "os/file.h"
#include "os/random.h"

#define DAMAGED_DIRECTORY "damaged"

/* The copy gets its name only when it is whole, since a later repair trusts that name. */
static tsr_status copy_file(const char *from, const char *directory, const char *to, tsr_error *err) {
    int source, copy;
    uint64_t size, id;
    tsr_path partial;
    TSR_TRY(tsr_random_id(&id, err));
    TSR_TRY(tsr_open_existing(from, &source, &size, err));
    tsr_status status = tsr_create_new(tsr_locate(&partial, directory, id, TSR_DATA_FILE), &copy, err);
    if (status == TSR_OK)
        status = tsr_copy_contents(source, copy, from, err);
    if (status == TSR_OK)
        status = tsr_sync_file(copy, to, err);
    if (status == TSR_OK && rename(partial.text, to) != 0)
        status = tsr_fail_system(err, errno, "create", to);
    if (copy >= 0 && status != TSR_OK)
        unlink(partial.text);
    if (copy >= 0)
        close(copy);
    close(source);
    return status;
}

tsr_status tsr_set_aside(const tsr_store *store, const char *name, const tsr_observer *observer, tsr_error *err) {
    tsr_path from, directory, to;
    uint64_t size, kept;
    TSR_TRY(tsr_size_of_file(tsr_join(&from, store->path, name), &size, err));
    if (size == 0)
        return TSR_OK;
    if (mkdir(tsr_join(&directory, store->path, DAMAGED_DIRECTORY), 0777) != 0 && errno != EEXIST)
        return tsr_fail_system(err, errno, "create", directory.text);
    TSR_TRY(tsr_sync_directory(store->path, err));
    tsr_join(&to, directory.text, name);
    if (strcmp(name, TSR_HEAD_FILE) == 0)
        unlink(to.text); /* An earlier repair may have kept another HEAD. */
    TSR_TRY(tsr_size_of_file(to.text, &kept, err));
    if (kept == size)
        return tsr_sync_directory(directory.text, err); /* Whoever put it there may have died before this. */
    if (link(from.text, to.text) != 0)
        TSR_TRY(copy_file(from.text, directory.text, to.text, err));
    TSR_TRY(tsr_sync_directory(directory.text, err));
    tsr_notify(observer, (tsr_finding){.kind = TSR_FINDING_SET_ASIDE, .file = name}, "set aside %s", to.text);
    return TSR_OK;
}
