/* A store of one snapshot, made of hard links. */
#include <sys/stat.h>
#include <unistd.h>

#include "store/read/snapshot.h"
#include "tsrdb_parts.h"

const char *tsr_snapshot_path(const tsr_snapshot *snap) {
    return snap->store->path;
}

static tsr_status link_file(const tsr_snapshot *snap, const char *directory, uint64_t id, tsr_file_kind kind,
                            tsr_error *err) {
    tsr_path from, to;
    if (link(tsr_locate(&from, snap->store->path, id, kind), tsr_locate(&to, directory, id, kind)) != 0)
        return tsr_fail_system(err, errno, "link", from.text);
    return TSR_OK;
}

static tsr_status publish_alone(const tsr_snapshot *snap, const char *directory, tsr_error *err) {
    tsr_encoder manifest = {0};
    tsr_manifest_encode(&manifest, &snap->manifest);
    tsr_listing listing = {tsr_string_bytes(snap->manifest.name), tsr_encoded(&manifest), snap->manifest.generation};
    tsr_head head = {.store_id = snap->store_id, .generation = listing.generation, .count = 1, .listings = &listing};
    tsr_status status = tsr_encoder_status(&manifest, err);
    if (status == TSR_OK)
        status = tsr_head_publish(directory, &head, err);
    free(manifest.data);
    return status;
}

static tsr_status fill(const tsr_snapshot *snap, const char *directory, tsr_error *err) {
    for (size_t i = 0; i < snap->manifest.file_count; i++)
        TSR_TRY(link_file(snap, directory, snap->manifest.files[i].id, TSR_DATA_FILE, err));
    for (size_t i = 0; i < snap->manifest.layer_count; i++)
        TSR_TRY(link_file(snap, directory, snap->manifest.layers[i].id, TSR_INDEX_FILE, err));
    return publish_alone(snap, directory, err);
}

tsr_status tsr_snapshot_link(tsr_snapshot *snap, const char *path, tsr_error *err) {
    TSR_NEED(snap && path, err);
    TSR_TRY(tsr_check_local_path(path, err));
    if (mkdir(path, 0777) != 0)
        return tsr_fail_system(err, errno, "create", path);
    tsr_status status = fill(snap, path, err);
    if (status != TSR_OK)
        tsr_remove_tree(path);
    return status;
}
