#include "store/write/compact.h"

#define SMALL_FILE (4 * TSR_MIB)
#define TINY_FILE (64 * TSR_KIB)
#define MIN_BUDGET (64 * TSR_MIB)
enum { MIN_FILES_MERGED = 4, TOO_MANY_FILES = 256 };
enum { FAR_TOO_MANY_FILES = 4096 }; /* Each is a mapping for every reader, and a process may have about 65,000. */

typedef struct {
    tsr_txn *txn;
    const tsr_table *sparse_files;
    tsr_draft moved; /* Apart from the real draft, which is being walked. */
} relocation;

static tsr_status relocate_extent(relocation *work, tsr_extent *extent, bool *changed, tsr_error *err) {
    if (extent->size == 0 || !tsr_table_get(work->sparse_files, TSR_BYTES_OF(extent->file), NULL))
        return TSR_OK;
    tsr_data_file *file;
    tsr_extent copy;
    tsr_error failure;
    TSR_TRY(tsr_files_map(tsr_txn_files(work->txn), extent->file, &file, err));
    tsr_status status = tsr_dedup_extent(tsr_txn_dedup(work->txn), NULL, file, extent, &copy, &failure);
    if (status == TSR_OK) {
        *extent = copy;
        *changed = true;
    }
    return status == TSR_OK || status == TSR_ERR_CORRUPT ? TSR_OK : tsr_pass(err, &failure);
}

static tsr_status relocate_tensor(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    relocation *work = context;
    tsr_header copy = *header;
    bool changed = false;
    for (uint32_t i = 0; i < copy.part_count; i++)
        TSR_TRY(relocate_extent(work, &copy.parts[i], &changed, err));
    return changed ? tsr_draft_stage(&work->moved, name, &copy, err) : TSR_OK;
}

tsr_status tsr_relocate(tsr_txn *txn, tsr_draft *draft, tsr_stack stack, tsr_extent meta, const tsr_table *sparse_files,
                        tsr_error *err) {
    relocation work = {.txn = txn, .sparse_files = sparse_files};
    bool meta_moved = false;
    tsr_status status = tsr_stack_walk(stack, relocate_tensor, &work, err);
    if (status == TSR_OK)
        status = relocate_extent(&work, &meta, &meta_moved, err);
    if (status == TSR_OK)
        status = tsr_table_add_all(&draft->tensors, &work.moved.tensors, err);
    if (meta_moved) {
        draft->replaces_meta = true;
        draft->meta_extent = meta;
    }
    tsr_table_clear(&work.moved.tensors);
    return status;
}

static bool is_largely_dead(const tsr_file_use *file) {
    return file->used < file->size / 2;
}

static bool worth_compacting(const tsr_manifest *candidates) {
    for (size_t i = 0; i < candidates->file_count; i++)
        if (is_largely_dead(&candidates->files[i]))
            return true;
    return candidates->file_count >= MIN_FILES_MERGED;
}

static tsr_status list_candidates(const tsr_manifest *manifest, uint64_t budget, tsr_manifest *candidates,
                                  tsr_error *err) {
    TSR_TRY(tsr_reserve(&candidates->files, &candidates->file_capacity, manifest->file_count, sizeof *candidates->files,
                        err));
    for (size_t i = 0; i < manifest->file_count; i++) {
        const tsr_file_use *file = &manifest->files[i];
        if (file->size < SMALL_FILE || (is_largely_dead(file) && file->used <= budget))
            candidates->files[candidates->file_count++] = *file;
    }
    return TSR_OK;
}

static void skip_used_by(const tsr_manifest *other, tsr_manifest *candidates) {
    for (size_t i = 0; i < candidates->file_count; i++)
        if (tsr_manifest_file(other, candidates->files[i].id))
            candidates->files[i].used = 0;
    tsr_manifest_forget_unused(candidates);
}

/* Skip files that another collection uses, or will after this commit: moving our extents would free nothing. */
static tsr_status skip_shared(tsr_txn *txn, const tsr_plan *plan, tsr_plans all, tsr_manifest *candidates,
                              tsr_error *err) {
    for (size_t i = 0; i < all.count; i++)
        if (&all.items[i] != plan)
            skip_used_by(&all.items[i].manifest, candidates);
    tsr_status status = TSR_OK;
    for (size_t i = tsr_txn_head(txn)->count; status == TSR_OK && i-- > 0 && worth_compacting(candidates);) {
        if (&tsr_txn_head(txn)->listings[i] == plan->listing)
            continue;
        tsr_manifest other;
        status = tsr_manifest_decode(tsr_txn_head(txn)->listings[i].encoded, &other, err);
        skip_used_by(&other, candidates);
        tsr_manifest_free(&other);
    }
    return status;
}

/* Whether the dead bytes outweigh the indexes, all of which must be rewritten to reach every header. */
static bool pays_to_flatten(const tsr_manifest *manifest, const tsr_manifest *candidates) {
    uint64_t index_bytes = TINY_FILE, dead_bytes = 0;
    for (size_t i = 0; i < manifest->layer_count; i++)
        index_bytes += manifest->layers[i].size;
    for (size_t i = 0; i < candidates->file_count; i++)
        if (is_largely_dead(&candidates->files[i]))
            dead_bytes += candidates->files[i].size - candidates->files[i].used;
    return dead_bytes > index_bytes;
}

static void subtract(tsr_manifest *unreached, const tsr_extent *extent) {
    tsr_file_use *file = extent->size ? tsr_manifest_file(unreached, extent->file) : NULL;
    if (file)
        file->used -= tsr_extent_footprint(extent);
}

static tsr_status subtract_tensor(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    (void)name;
    (void)err;
    for (uint32_t i = 0; i < header->part_count; i++)
        subtract(context, &header->parts[i]);
    return TSR_OK;
}

/* Skip files that a header in an older layer uses: only those in the index being written can be pointed elsewhere. */
static tsr_status skip_unreachable(const tsr_plan *plan, tsr_stack stack, tsr_manifest *candidates, tsr_error *err) {
    subtract(candidates, &plan->manifest.meta);
    TSR_TRY(tsr_stack_walk(stack, subtract_tensor, candidates, err));
    for (size_t i = 0; i < candidates->file_count; i++) {
        tsr_file_use *file = &candidates->files[i];
        file->used = file->used ? 0 : tsr_manifest_file(&plan->manifest, file->id)->used;
    }
    tsr_manifest_forget_unused(candidates);
    return TSR_OK;
}

static int smallest_first(const void *left, const void *right) {
    const tsr_file_use *a = left, *b = right;
    return (a->size > b->size) - (a->size < b->size);
}

/* Picks the largely dead files, and small ones to merge. A small file is merged only when the smaller ones together are
 * as big as it is, so that each byte moves only a few times. */
static tsr_status choose_files(tsr_txn *txn, tsr_manifest *candidates, uint64_t budget, tsr_table *sparse_files,
                               tsr_error *err) {
    qsort(candidates->files, candidates->file_count, sizeof *candidates->files, smallest_first);
    size_t merged = 0;
    uint64_t smaller = 0;
    for (size_t i = 0; i < candidates->file_count && candidates->files[i].size < SMALL_FILE; i++) {
        if (candidates->files[i].size <= tsr_max(TINY_FILE, smaller) && i + 1 >= MIN_FILES_MERGED)
            merged = i + 1;
        smaller += candidates->files[i].size;
    }
    for (size_t i = 0; i < candidates->file_count; i++) {
        const tsr_file_use *file = &candidates->files[i];
        uint64_t live = tsr_min(file->used, file->size);
        if ((i >= merged && !is_largely_dead(file)) || live > budget)
            continue;
        budget -= live;
        TSR_TRY(tsr_files_use(tsr_txn_files(txn), file->id, file->size, NULL, err));
        TSR_TRY(tsr_table_set(sparse_files, TSR_BYTES_OF(file->id), TSR_NO_BYTES, err));
    }
    return TSR_OK;
}

/* `candidates` is a manifest only for the sake of its sorted list of files. */
static tsr_status compact(tsr_txn *txn, tsr_plan *plan, tsr_plans all, tsr_manifest *candidates,
                          tsr_table *sparse_files, tsr_error *err) {
    uint64_t budget = tsr_max(MIN_BUDGET, tsr_txn_meter(txn)->bytes);
    TSR_TRY(list_candidates(&plan->manifest, budget, candidates, err));
    if (plan->manifest.file_count < TOO_MANY_FILES)
        TSR_TRY(skip_shared(txn, plan, all, candidates, err));
    if (!worth_compacting(candidates))
        return TSR_OK;
    if (pays_to_flatten(&plan->manifest, candidates))
        plan->depth = plan->manifest.layer_count;
    tsr_stack stack;
    TSR_TRY(tsr_plan_stack(txn, plan, &stack, err));
    TSR_TRY(skip_unreachable(plan, stack, candidates, err));
    TSR_TRY(choose_files(txn, candidates, budget, sparse_files, err));
    plan->outdated = sparse_files->count > 0;
    if (!plan->outdated)
        return TSR_OK;
    plan->compacted = *plan->original;
    plan->compacted.tensors = (tsr_table){0};
    plan->draft = &plan->compacted;
    TSR_TRY(tsr_table_add_all(&plan->compacted.tensors, &plan->original->tensors, err));
    return tsr_relocate(txn, plan->draft, stack, plan->manifest.meta, sparse_files, err);
}

tsr_status tsr_plan_compact(tsr_txn *txn, tsr_plan *plan, tsr_plans all, tsr_error *err) {
    if (plan->draft->keeps_generation)
        return TSR_OK; /* gc and repair choose for themselves what moves. */
    if (!all.frees_space && plan->manifest.file_count < FAR_TOO_MANY_FILES)
        return TSR_OK;
    tsr_manifest candidates = {0};
    tsr_table sparse_files = {0};
    tsr_status status = compact(txn, plan, all, &candidates, &sparse_files, err);
    tsr_manifest_free(&candidates);
    tsr_table_clear(&sparse_files);
    return status;
}
