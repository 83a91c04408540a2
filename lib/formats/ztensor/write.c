#include "formats/ztensor/write.h"

#include <stdio.h>
#include <xxhash.h>

#include "formats/export/job.h"
#include "formats/syntax/message.h"
#include "formats/ztensor/attributes.h"
#include "formats/ztensor/types.h"

enum { ROOT_ATTRIBUTES_DEPTH = 1, OBJECT_ATTRIBUTES_DEPTH = 3 };

typedef struct {
    size_t index, name_size;
    uint64_t offset, digest;
} placed_blob;

typedef struct {
    tsr_export_job *job;
    tsr_staged_file *output;
    XXH3_state_t *hash; /* Of what has gone through cbor.sink since begin_blob. */
    tsr_cbor_writer cbor;
    placed_blob *blobs;
    tsr_zt_losses losses;
} writer;

static const tsr_dtype_info *blocks_of(const tsr_tensor *tensor) {
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    return info->kind == TSR_KIND_BLOCK ? info : NULL;
}

tsr_status tsr_zt_accepts(const char *name, const tsr_tensor *header, tsr_error *err) {
    if (header->quant)
        return TSR_ERR_QUANT;
    if (!blocks_of(header) && !tsr_zt_type_of(header->dtype))
        return TSR_ERR_DTYPE;
    return name[0] ? TSR_OK : TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "its name is empty");
}

static tsr_status write_hashed(void *context, const void *data, size_t size, tsr_error *err) {
    const writer *zt = context;
    (void)XXH3_64bits_update(zt->hash, data, size);
    return tsr_staged_write(zt->output, data, size, err);
}

static tsr_status begin_blob(const writer *zt, uint64_t *offset) {
    (void)XXH3_64bits_reset(zt->hash);
    TSR_TRY(tsr_staged_align(zt->output, TSR_ZT_ALIGNMENT, zt->cbor.err));
    *offset = tsr_staged_size(zt->output);
    return TSR_OK;
}

/* The manifest has shorter names first. Items are in byte order already. */
static int compare_blobs(const void *left, const void *right) {
    const placed_blob *a = left, *b = right;
    int order = tsr_compare_numbers(a->name_size, b->name_size);
    return order ? order : tsr_compare_numbers(a->index, b->index);
}

static tsr_status put_pair(const tsr_cbor_writer *cbor, const char *key, const char *text) {
    TSR_TRY(tsr_cbor_put_text(cbor, key));
    return tsr_cbor_put_text(cbor, text);
}

static tsr_status put_numbers(const tsr_cbor_writer *cbor, const char *key, const uint64_t *numbers, size_t count) {
    TSR_TRY(tsr_cbor_put_text(cbor, key));
    TSR_TRY(tsr_cbor_put(cbor, TSR_CBOR_ARRAY, count));
    for (size_t i = 0; i < count; i++)
        TSR_TRY(tsr_cbor_put(cbor, TSR_CBOR_UNSIGNED, numbers[i]));
    return TSR_OK;
}

static tsr_status open_map(const tsr_cbor_writer *cbor, const char *key, size_t count) {
    TSR_TRY(tsr_cbor_put_text(cbor, key));
    return tsr_cbor_put(cbor, TSR_CBOR_MAP, count);
}

static tsr_status put_object(writer *zt, const placed_blob *blob) {
    const tsr_cbor_writer *cbor = &zt->cbor;
    const tsr_item *item = NULL;
    TSR_TRY(tsr_export_item(zt->job, blob->index, &item, cbor->err));
    const tsr_dtype_info *blocks = blocks_of(item->tensor);
    const tsr_zt_type *type = tsr_zt_type_of(blocks ? TSR_DTYPE_U8 : item->tensor->dtype);
    bool has_attributes = blocks || item->meta.count > 0;
    char digest[32], layout[32] = "dense";
    (void)snprintf(digest, sizeof digest, "xxh3:%016" PRIx64, blob->digest);
    if (blocks)
        (void)snprintf(layout, sizeof layout, "gguf.%s/1", blocks->name);

    TSR_TRY(open_map(cbor, item->name, has_attributes ? 4 : 3));
    TSR_TRY(open_map(cbor, "parts", 1));
    TSR_TRY(open_map(cbor, "data", type->logical ? 4 : 3));
    TSR_TRY(put_numbers(cbor, "blob", (uint64_t[]){blob->offset, item->tensor->size}, 2));
    if (type->logical)
        TSR_TRY(put_pair(cbor, "type", type->logical));
    TSR_TRY(put_pair(cbor, "dtype", type->storage));
    TSR_TRY(put_pair(cbor, "digest", digest));
    TSR_TRY(put_numbers(cbor, "shape", item->tensor->shape, item->tensor->rank));
    TSR_TRY(put_pair(cbor, "layout", layout));
    if (!has_attributes)
        return TSR_OK;
    TSR_TRY(tsr_cbor_put_text(cbor, "attributes"));
    return tsr_zt_write_attributes(cbor, &item->meta, blocks, OBJECT_ATTRIBUTES_DEPTH, &zt->losses);
}

static tsr_status put_manifest(writer *zt) {
    const tsr_export_job *job = zt->job;
    qsort(zt->blobs, job->count, sizeof *zt->blobs, compare_blobs);
    TSR_TRY(tsr_cbor_put(&zt->cbor, TSR_CBOR_MAP, job->meta.count ? 2 : 1));
    TSR_TRY(open_map(&zt->cbor, "objects", job->count));
    for (size_t i = 0; i < job->count; i++)
        TSR_TRY(put_object(zt, &zt->blobs[i]));
    if (job->meta.count == 0)
        return TSR_OK;
    TSR_TRY(tsr_cbor_put_text(&zt->cbor, "attributes"));
    return tsr_zt_write_attributes(&zt->cbor, &job->meta, NULL, ROOT_ATTRIBUTES_DEPTH, &zt->losses);
}

static tsr_status write_file(writer *zt, tsr_error *err) {
    tsr_zt_footer footer = {.version = TSR_ZT_VERSION};
    memcpy(footer.magic, TSR_ZT_MAGIC, sizeof footer.magic);
    TSR_TRY(tsr_export_create(zt->job, zt->job->file_name, &zt->output, err));
    TSR_TRY(tsr_staged_write(zt->output, footer.magic, sizeof footer.magic, err));
    for (size_t i = 0; i < zt->job->count; i++) {
        const tsr_item *item = NULL;
        TSR_TRY(tsr_export_item(zt->job, i, &item, err));
        zt->blobs[i] = (placed_blob){.index = i, .name_size = strlen(item->name)};
        TSR_TRY(begin_blob(zt, &zt->blobs[i].offset));
        TSR_TRY(tsr_export_payload(zt->job, zt->cbor.sink, err));
        zt->blobs[i].digest = XXH3_64bits_digest(zt->hash);
    }

    TSR_TRY(begin_blob(zt, &footer.manifest_offset));
    TSR_TRY(put_manifest(zt));
    footer.manifest_size = tsr_staged_size(zt->output) - footer.manifest_offset;
    footer.manifest_hash = XXH3_64bits_digest(zt->hash);
    if (footer.manifest_size > TSR_LIMIT_HEADER)
        return TSR_FAIL(err, TSR_ERR_LIMIT,
                        "the manifest needs %" PRIu64 " bytes, and ztensor allows %" PRIu64
                        "; export a part at a time, with --glob",
                        footer.manifest_size, TSR_LIMIT_HEADER);
    if (zt->losses.retyped)
        tsr_export_remark(zt->job, "ztensor keeps the values but not the exact types of %" PRIu64 " metadata key%s",
                          zt->losses.retyped, tsr_plural(zt->losses.retyped));
    if (zt->losses.left_out)
        tsr_export_remark(zt->job, "left out %" PRIu64 " metadata key%s that ztensor cannot name", zt->losses.left_out,
                          tsr_plural(zt->losses.left_out));
    return tsr_staged_write(zt->output, &footer, sizeof footer, err);
}

tsr_status tsr_zt_write(tsr_export_job *job, tsr_error *err) {
    writer zt = {.job = job, .hash = XXH3_createState(), .blobs = calloc(job->count + 1, sizeof *zt.blobs)};
    zt.cbor = (tsr_cbor_writer){{write_hashed, &zt}, err};
    tsr_status status = zt.hash && zt.blobs ? write_file(&zt, err) : tsr_out_of_memory(err);
    (void)XXH3_freeState(zt.hash);
    free(zt.blobs);
    return status;
}
