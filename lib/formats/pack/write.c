/* libtsrdb packs what a store holds, whose checksums are known. Tensors that the export converts or renames therefore
 * pass through a temporary store. */
#include "formats/pack/write.h"

#include <unistd.h>

#include "base/table.h"
#include "formats/export/side_files.h"
#include "os/directory.h"
#include "os/temporary_file.h"

static bool report(void *context, uint64_t done, uint64_t total) {
    tsr_exporter *self = context;
    double share = total ? (double)done / (double)total : 0;
    self->done = tsr_max(self->done, (uint64_t)(share * (double)self->job.payload_bytes));
    return tsr_exporter_report(self, NULL) == TSR_OK;
}

static tsr_status pack(tsr_exporter *self, tsr_snapshot *snap, const char *glob, tsr_error *err) {
    tsr_sink sink;
    TSR_TRY(tsr_export_open_sink(&self->job, &sink, err));
    return tsr_snapshot_pack(snap, &TSR_SIZED(tsr_pack_options, .glob = glob, .progress = {report, self}), sink, err);
}

static tsr_status put_piece(void *txn, const void *data, size_t size, tsr_error *err) {
    return tsr_txn_put_write(txn, data, size, err);
}

static tsr_status put_meta(tsr_txn *txn, const char *tensor, const tsr_export_meta *meta, tsr_error *err) {
    for (size_t i = 0; i < meta->count; i++)
        TSR_TRY(tsr_txn_set_meta(txn, NULL, tensor, meta->entries[i].key, &meta->entries[i].value, err));
    return TSR_OK;
}

/* `leaders` maps each tie to the first name that has it. */
static tsr_status put_item(tsr_export_job *job, tsr_txn *txn, const tsr_item *item, tsr_table *leaders,
                           tsr_error *err) {
    tsr_bytes leader;
    if (item->tie && tsr_table_get(leaders, TSR_BYTES_OF(item->tie), &leader))
        return tsr_txn_tie(txn, NULL, item->name, (const char *)leader.data, err);
    TSR_TRY(tsr_txn_put_begin(txn, NULL, item->name, item->tensor, err));
    TSR_TRY(tsr_export_payload(job, (tsr_sink){put_piece, txn}, err));
    TSR_TRY(tsr_txn_put_end(txn, NULL, err));
    if (!item->tie)
        return TSR_OK;
    return tsr_table_set(leaders, TSR_BYTES_OF(item->tie), tsr_bytes_of(item->name, strlen(item->name) + 1), err);
}

static tsr_status stage(tsr_exporter *self, tsr_txn *txn, tsr_table *leaders, tsr_error *err) {
    tsr_export_job *job = &self->job;
    const tsr_item *item;
    TSR_TRY(tsr_txn_create(txn, NULL, err));
    for (size_t i = 0; i < job->count; i++) {
        TSR_TRY(tsr_export_item(job, i, &item, err));
        TSR_TRY(put_item(job, txn, item, leaders, err));
    }
    for (size_t i = 0; i < job->count; i++) { /* After the ties, each of which would copy its target's. */
        TSR_TRY(tsr_export_item(job, i, &item, err));
        TSR_TRY(put_meta(txn, item->name, &item->meta, err));
    }
    TSR_TRY(put_meta(txn, NULL, &job->meta, err));
    for (tsr_export_file *file = job->files; file && file < job->files + job->file_count; file++) {
        tsr_bytes contents;
        TSR_TRY(tsr_export_read_file(job, file, &contents, err));
        TSR_TRY(tsr_txn_put_file(txn, NULL, file->path, contents.data, contents.size, err));
    }
    return tsr_txn_commit(txn, NULL, err);
}

static tsr_status convert_into(tsr_exporter *self, const char *directory, tsr_snapshot **out, tsr_error *err) {
    tsr_store *store;
    tsr_txn *txn;
    tsr_table leaders = {0};
    TSR_TRY(tsr_store_open(directory, &TSR_SIZED(tsr_store_options, .create = true), &store, err));
    tsr_status status = tsr_txn_begin(store, NULL, &txn, err);
    if (status == TSR_OK)
        status = stage(self, txn, &leaders, err);
    tsr_txn_close(txn);
    if (status == TSR_OK)
        status = tsr_snapshot_open(store, NULL, NULL, out, err);
    tsr_store_close(store);
    tsr_table_clear(&leaders);
    return status;
}

static tsr_status remove_file(void *directory, const char *name, tsr_error *err) {
    (void)err;
    tsr_path path;
    (void)unlink(tsr_join(&path, directory, name));
    return TSR_OK;
}

/* The store goes beside the pack, where there is likely to be room for it. */
static tsr_status convert_and_pack(tsr_exporter *self, tsr_error *err) {
    const char *parent = self->stream.write ? tsr_temporary_directory() : self->outputs.directory;
    tsr_path directory;
    if (!mkdtemp((char *)tsr_join(&directory, *parent ? parent : ".", ".tsrdb-XXXXXX")))
        return tsr_fail_system(err, errno, "make a temporary store in", *parent ? parent : ".");
    tsr_snapshot *converted = NULL;
    tsr_status status = convert_into(self, directory.text, &converted, err);
    if (status == TSR_OK)
        status = pack(self, converted, NULL, err);
    tsr_snapshot_close(converted);
    (void)tsr_list_directory(directory.text, remove_file, directory.text, NULL);
    tsr_remove_directories(directory.text, 1);
    return status;
}

tsr_status tsr_write_pack(tsr_export_job *job, tsr_error *err) {
    tsr_exporter *self = (tsr_exporter *)job;
    if (self->options.cast || self->options.dequantize || *self->options.strip_prefix)
        return convert_and_pack(self, err);
    return pack(self, self->snap, self->options.glob, err);
}
