#include "store/write/plan.h"

#include <time.h>

#include "store/format/side_file.h"
#include "store/io/index_writer.h"
#include "store/write/meta_rewrite.h"

/* An old index is merged into the new one if it is tiny, or at most a few times as long as all above it together. So
 * the depth of a stack, and how often a header is rewritten, grow as the logarithm of the number of commits. */
enum { ALWAYS_MERGED = 128, MERGE_RATIO = 4 };

static tsr_status base_of(tsr_txn *txn, const tsr_plan *plan, tsr_snapshot **out, tsr_error *err) {
    *out = NULL;
    return plan->draft->cleared ? TSR_OK : tsr_baseline_open(tsr_txn_baseline(txn), plan->draft->name.text, out, err);
}

tsr_status tsr_plan_meta(tsr_txn *txn, tsr_plan *plan, tsr_error *err) {
    tsr_draft *draft = plan->draft;
    if (draft->meta.count == 0)
        return TSR_OK;
    tsr_snapshot *base;
    TSR_TRY(base_of(txn, plan, &base, err));
    if (base && !draft->replaces_meta && base->manifest.meta.size > 0) {
        draft->meta_extent = base->manifest.meta;
        TSR_TRY(tsr_files_use_parts(tsr_txn_files(txn), base,
                                    &(tsr_header){.part_count = 1, .parts = {draft->meta_extent}}, err));
    }
    draft->replaces_meta = true;
    tsr_purpose purpose = {.collection = draft->name.text, .role = TSR_ROLE_META};
    return tsr_rewrite_meta(tsr_txn_dedup(txn), purpose, &draft->meta, &draft->meta_extent, err);
}

tsr_status tsr_plan_is_idle(tsr_txn *txn, const tsr_plan *plan, bool *idle, tsr_error *err) {
    const tsr_draft *draft = plan->draft;
    *idle = plan->listing && !draft->cleared && !draft->keeps_generation;
    if (!*idle || (draft->tensors.count == 0 && !draft->replaces_meta))
        return TSR_OK;
    tsr_snapshot *base;
    TSR_TRY(base_of(txn, plan, &base, err));
    *idle = base && (!draft->replaces_meta || tsr_extent_same_checksums(&draft->meta_extent, &base->manifest.meta));
    for (size_t i = 0; *idle && i < draft->tensors.count; i++) {
        tsr_pair staged = tsr_table_at(&draft->tensors, i);
        if (staged.value.size == 0) /* A removal matters only if there is something to remove. */
            TSR_TRY(tsr_snapshot_header(base, staged.key, &staged.value, err));
        *idle = staged.value.size == 0;
    }
    return TSR_OK;
}

/* Adds an extent's footprint to its file's use if `sign` is 1, and subtracts it if `sign` is (uint64_t)-1. */
static tsr_status count_extent(tsr_txn *txn, tsr_manifest *manifest, const tsr_extent *extent, uint64_t sign,
                               tsr_error *err) {
    if (extent->size == 0)
        return TSR_OK;
    size_t at = tsr_manifest_file_position(manifest, extent->file);
    if (at == manifest->file_count || manifest->files[at].id != extent->file) {
        tsr_file_use use = {.id = extent->file};
        if (sign != 1 || !tsr_files_size(tsr_txn_files(txn), use.id, &use.size))
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "HEAD does not list data file %016" PRIx64, use.id);
        TSR_TRY(tsr_reserve(&manifest->files, &manifest->file_capacity, manifest->file_count + 1, sizeof use, err));
        memmove(manifest->files + at + 1, manifest->files + at, (manifest->file_count++ - at) * sizeof use);
        manifest->files[at] = use;
    }
    manifest->files[at].used += sign * tsr_extent_footprint(extent);
    return TSR_OK;
}

static tsr_status count_tensor(tsr_txn *txn, tsr_manifest *manifest, tsr_pair entry, uint64_t sign, tsr_error *err) {
    if (entry.value.size == 0)
        return TSR_OK;
    tsr_header header;
    TSR_TRY(tsr_read_header(entry, &header, err));
    const tsr_extent *payload = tsr_header_part(&header, TSR_ROLE_PAYLOAD);
    manifest->tensors += sign;
    manifest->logical_bytes += sign * (payload ? payload->size : 0);
    if (tsr_is_side_file(entry.key, &header)) {
        manifest->side_files.files += sign;
        manifest->side_files.bytes += sign * header.shape[0];
    }
    manifest->contents += sign * tsr_contents_term(entry.key, &header);
    for (uint32_t i = 0; i < header.part_count; i++)
        TSR_TRY(count_extent(txn, manifest, &header.parts[i], sign, err));
    return TSR_OK;
}

static tsr_status start_manifest(tsr_plan *plan, tsr_error *err) {
    tsr_manifest *manifest = &plan->manifest;
    tsr_manifest_free(manifest);
    if (plan->listing)
        TSR_TRY(tsr_manifest_decode(plan->listing->encoded, manifest, err));
    if (!plan->listing || plan->draft->cleared) {
        tsr_manifest_free(manifest);
        *manifest = (tsr_manifest){
            .generation = manifest->generation, .modified = manifest->modified, .saved = manifest->saved};
        memcpy(manifest->name, plan->draft->name.text, sizeof manifest->name);
    }
    return TSR_OK;
}

static size_t merge_depth(const tsr_plan *plan) {
    const tsr_manifest *manifest = &plan->manifest;
    if (plan->frugal && manifest->layer_count < TSR_MAX_LAYERS)
        return 0;
    if (plan->draft->flatten || manifest->layer_count == TSR_MAX_LAYERS)
        return manifest->layer_count;
    size_t depth = 0;
    for (uint64_t merged = plan->draft->tensors.count;
         depth < manifest->layer_count &&
         manifest->layers[depth].entries <= tsr_max(ALWAYS_MERGED, MERGE_RATIO * merged);)
        merged += manifest->layers[depth++].entries;
    return depth;
}

tsr_status tsr_plan_tally(tsr_txn *txn, tsr_plan *plan, tsr_error *err) {
    const tsr_draft *draft = plan->draft;
    tsr_manifest *manifest = &plan->manifest;
    tsr_snapshot *base;
    TSR_TRY(base_of(txn, plan, &base, err));
    TSR_TRY(start_manifest(plan, err));
    manifest->side_files = base ? base->manifest.side_files : (tsr_side_file_count){.known = true};
    free(plan->staged);
    TSR_TRY(tsr_table_sorted(&draft->tensors, &plan->staged, err));
    for (size_t i = 0; i < draft->tensors.count; i++) {
        tsr_pair old = {.key = plan->staged[i].key};
        if (base)
            TSR_TRY(tsr_snapshot_header(base, old.key, &old.value, err));
        TSR_TRY(count_tensor(txn, manifest, old, -(uint64_t)1, err));
        TSR_TRY(count_tensor(txn, manifest, plan->staged[i], 1, err));
    }
    if (draft->replaces_meta) {
        TSR_TRY(count_extent(txn, manifest, &manifest->meta, -(uint64_t)1, err));
        manifest->meta = draft->meta_extent;
        TSR_TRY(count_extent(txn, manifest, &manifest->meta, 1, err));
    }
    tsr_manifest_forget_unused(manifest);
    if (!plan->outdated)
        plan->depth = merge_depth(plan);
    plan->outdated = false;
    return TSR_OK;
}

tsr_status tsr_plan_stack(tsr_txn *txn, const tsr_plan *plan, tsr_stack *out, tsr_error *err) {
    *out = (tsr_stack){.depth = plan->depth, .staged = plan->staged, .staged_count = plan->draft->tensors.count};
    return base_of(txn, plan, &out->snap, err);
}

typedef struct {
    tsr_index_writer writer;
    tsr_table contents; /* Content keys, which sort after every name. */
    uint64_t entries;
} new_index;

static tsr_status append_entry(new_index *index, tsr_pair entry, tsr_error *err) {
    tsr_header header;
    header.part_count = 0;
    if (entry.value.size > 0)
        TSR_TRY(tsr_read_header(entry, &header, err));
    tsr_key key;
    for (const tsr_extent *part = header.parts; part < header.parts + header.part_count; part++) {
        if (part->size < TSR_MIN_CONTENT_KEYED)
            continue;
        uint8_t storage[sizeof *part * 2];
        tsr_encoder encoded = tsr_encoder_into(storage, sizeof storage);
        tsr_put_extent(&encoded, part);
        TSR_TRY(tsr_table_set(&index->contents, tsr_content_key(&key, part->size, part->digest), tsr_encoded(&encoded),
                              err));
    }
    index->entries++;
    return tsr_index_append(&index->writer, tsr_tensor_key(&key, entry.key), entry.value, err);
}

static tsr_status append_all(new_index *index, tsr_stack stack, bool keep_tombstones, tsr_error *err) {
    tsr_stack_cursor cursor;
    tsr_pair entry, *contents = NULL;
    tsr_status status = tsr_stack_open(&cursor, stack, TSR_NO_BYTES, err);
    while (status == TSR_OK && (status = tsr_stack_next(&cursor, &entry, err)) == TSR_OK && entry.key.data)
        if (entry.value.size > 0 || keep_tombstones)
            status = append_entry(index, entry, err);
    tsr_stack_close(&cursor);
    if (status == TSR_OK)
        status = tsr_table_sorted(&index->contents, &contents, err);
    for (size_t i = 0; status == TSR_OK && i < index->contents.count; i++)
        status = tsr_index_append(&index->writer, contents[i].key, contents[i].value, err);
    free(contents);
    return status;
}

static tsr_status write_index(tsr_txn *txn, tsr_plan *plan, tsr_index_origin origin, tsr_layer *out, tsr_error *err) {
    tsr_stack stack;
    TSR_TRY(tsr_plan_stack(txn, plan, &stack, err));
    uint64_t entry_bytes = plan->draft->tensors.arena_size;
    for (size_t i = 0; stack.snap && i < stack.depth; i++)
        entry_bytes += stack.snap->manifest.layers[i].size;
    new_index index = {0};
    tsr_status status = tsr_index_start(&index.writer, tsr_txn_store(txn)->path, entry_bytes, err);
    if (status == TSR_OK)
        status = tsr_files_own(tsr_txn_files(txn), index.writer.id, TSR_INDEX_FILE, err);
    if (status == TSR_OK)
        status = append_all(&index, stack, plan->manifest.layer_count > 0, err);
    origin.entries = index.entries;
    if (status == TSR_OK)
        status = tsr_index_finish(&index.writer, &origin, out, err);
    tsr_index_writer_close(&index.writer);
    tsr_table_clear(&index.contents);
    return status;
}

tsr_status tsr_plan_build(tsr_txn *txn, tsr_plan *plan, uint64_t generation, size_t siblings, tsr_error *err) {
    tsr_manifest *manifest = &plan->manifest;
    if (!plan->draft->keeps_generation) {
        time_t now = time(NULL);
        manifest->generation = generation;
        manifest->modified = now > 0 ? (uint64_t)now : 0;
    }
    if (plan->draft->heals)
        manifest->healed = generation;
    else if (plan->draft->cleared || !plan->listing)
        manifest->saved = generation;
    manifest->layer_count -= plan->depth;
    memmove(manifest->layers, manifest->layers + plan->depth, manifest->layer_count * sizeof *manifest->layers);
    tsr_manifest_encode(&plan->result, manifest);
    TSR_TRY(tsr_encoder_status(&plan->result, err));

    tsr_index_origin origin = {.store_id = tsr_txn_head(txn)->store_id,
                               .generation = generation,
                               .siblings = siblings,
                               .features = tsr_txn_head(txn)->features,
                               .manifest = tsr_encoded(&plan->result)};
    tsr_layer layer;
    TSR_TRY(write_index(txn, plan, origin, &layer, err));
    tsr_manifest_push(manifest, &layer);
    plan->result.size = 0;
    tsr_manifest_encode(&plan->result, manifest);
    return tsr_encoder_status(&plan->result, err);
}

void tsr_plan_reset(tsr_plan *plan) {
    tsr_manifest_free(&plan->manifest);
    tsr_table_clear(&plan->compacted.tensors);
    free(plan->staged);
    free(plan->result.data);
    *plan = (tsr_plan){.original = plan->original, .draft = plan->original, .listing = plan->listing};
}
