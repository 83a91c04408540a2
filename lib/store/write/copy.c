#include "store/write/copy.h"

#include <sys/stat.h>

#include "store/format/meta.h"
#include "store/format/side_file.h"
#include "store/read/stack.h"
#include "store/read/stored_view.h"
#include "store/write/edit.h"

/* Whether the file is in this store now. That takes its inode: a copy of a store has the same ids, and a snapshot's
 * file may have been unlinked. */
static bool is_ours(const tsr_files *files, const tsr_data_file *file) {
    if (tsr_data_file_check(file, NULL) != TSR_OK)
        return false;
    const tsr_data_file *known = tsr_files_mapped(files, file->id);
    if (known)
        return known->version.inode == file->version.inode && known->version.device == file->version.device;
    tsr_path path;
    struct stat facts;
    tsr_lock_claim(files->lock, file->id);
    return stat(tsr_locate(&path, files->directory, file->id, TSR_DATA_FILE), &facts) == 0 &&
           facts.st_ino == file->version.inode && facts.st_dev == file->version.device;
}

tsr_status tsr_bring_extent(tsr_txn *txn, tsr_purpose purpose, tsr_data_file *file, const tsr_extent *extent,
                            tsr_extent *out, tsr_error *err) {
    if (!is_ours(tsr_txn_files(txn), file))
        return tsr_dedup_extent(tsr_txn_dedup(txn), &purpose, file, extent, out, err);
    *out = *extent;
    TSR_TRY(tsr_files_use(tsr_txn_files(txn), file->id, file->size, file, err));
    return tsr_meter_add(tsr_txn_meter(txn), extent->size, err);
}

static tsr_status copy_header(tsr_txn *txn, tsr_draft *draft, const char *name, tsr_snapshot_file *const *files,
                              const tsr_header *header, tsr_error *err) {
    tsr_header copy = *header;
    for (uint32_t i = 0; i < header->part_count; i++) {
        tsr_purpose purpose = {draft->name.text, name, header->roles[i]};
        TSR_TRY(tsr_bring_extent(txn, purpose, files[i]->file, &header->parts[i], &copy.parts[i], err));
    }
    return tsr_draft_stage(draft, tsr_string_bytes(name), &copy, err);
}

tsr_status tsr_txn_copy(tsr_txn *txn, const char *collection, const char *name, tsr_view *view, tsr_error *err) {
    TSR_NEED(txn && view, err);
    const tsr_stored_view *stored = tsr_stored(view);
    if (!stored || view->tensor.whole)
        return tsr_txn_put(txn, collection, name, &view->tensor, err);
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    TSR_TRY(tsr_txn_check_name(txn, draft, name, false, err));
    tsr_header header;
    tsr_stored_header(stored, &header);
    uint8_t storage[TSR_MAX_HEADER];
    tsr_encoder untied = tsr_encoder_into(storage, sizeof storage);
    if (stored->entry_name != view->name) { /* A side file becomes a plain tensor. */
        header.fields = TSR_NO_BYTES;
    } else if (strcmp(name, view->name) != 0) {
        tsr_header_put_retied_fields(&untied, &header, 0);
        header.fields = tsr_encoded(&untied);
    }
    tsr_status status = copy_header(txn, draft, name, stored->files, &header, err);
    return tsr_txn_settle(txn, tsr_stored_blame(stored, status, err));
}

tsr_status tsr_txn_copy_file(tsr_txn *txn, const char *collection, const char *path, tsr_view *file, tsr_error *err) {
    TSR_NEED(txn && file, err);
    const tsr_stored_view *stored = tsr_stored(file);
    if (!stored || file->tensor.whole || stored->entry_name == file->name)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "'%s' is not a whole side file", file->name);
    tsr_draft *draft;
    tsr_name name;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    TSR_TRY(tsr_side_file_name(path, &name, err));
    TSR_TRY(tsr_txn_check_name(txn, draft, name.text, true, err));
    tsr_header header;
    tsr_stored_header(stored, &header);
    tsr_status status = copy_header(txn, draft, name.text, stored->files, &header, err);
    return tsr_txn_settle(txn, tsr_stored_blame(stored, status, err));
}

typedef struct {
    tsr_txn *txn;
    tsr_draft *draft;
    tsr_snapshot *source;
} collection_copy;

static tsr_status copy_tensor(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    collection_copy *copy = context;
    tsr_name text = tsr_name_of(name);
    tsr_snapshot_file *files[TSR_MAX_PARTS];
    tsr_header found = *header;
    tsr_status status = tsr_snapshot_files_of(copy->source, name, &found, files, err);
    if (status == TSR_OK)
        status = copy_header(copy->txn, copy->draft, text.text, files, &found, err);
    return tsr_blame(copy->source->manifest.name, text.text, status, err);
}

tsr_status tsr_txn_copy_collection(tsr_txn *txn, const char *collection, tsr_snapshot *source, tsr_error *err) {
    TSR_NEED(txn && source, err);
    collection_copy copy = {.txn = txn, .source = source};
    tsr_meta meta;
    TSR_TRY(tsr_txn_draft(txn, collection, &copy.draft, err));
    TSR_TRY(tsr_snapshot_check_pack(source, err));
    TSR_TRY(tsr_snapshot_meta(source, &meta, err));
    tsr_draft_clear(copy.draft);
    tsr_status status = tsr_stack_walk(tsr_whole_stack(source), copy_tensor, &copy, err);
    for (size_t i = 0; status == TSR_OK && i < meta.count; i++) {
        tsr_pair entry = tsr_meta_pair(&meta, i);
        status = tsr_table_set(&copy.draft->meta, entry.key, entry.value, err);
    }
    if (status != TSR_OK)
        tsr_txn_enter(txn, TSR_TXN_FAILED); /* Half a copy must never be committed. */
    return status;
}
