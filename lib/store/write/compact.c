#include "store/write/compact.h"

#define SMALL_FILE (4 * TSR_MIB)
#define TINY_FILE (64 * TSR_KIB)
#define MIN_BUDGET (64 * TSR_MIB)
enum { MIN_FILES_MERGED = 4, TOO_MANY_FILES = 256 };

typedef struct {
    tsr_txn *txn;
    const tsr_table *victims;
    tsr_draft moved; /* Apart from the real draft, which is being walked. */
} relocation;

static tsr_status relocate_extent(relocation *work, tsr_extent *extent, bool *changed, tsr_error *err) {
    if (extent->size == 0 || !tsr_table_get(work->victims, TSR_BYTES_OF(extent->file), NULL))
        return TSR_OK;
    tsr_data_file *file;
    tsr_extent copy;
    tsr_error failure;
    TSR_TRY(tsr_txn_map_file(work->txn, extent->file, &file, err));
    tsr_status status = tsr_take_in_extent(work->txn, NULL, file, extent, &copy, &failure);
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

tsr_status tsr_relocate(tsr_txn *txn, tsr_draft *draft, tsr_stack stack, tsr_extent meta, const tsr_table *victims,
                        tsr_error *err) {
    relocation work = {.txn = txn, .victims = victims};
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

static bool worth_a_look(const tsr_manifest *suspects) {
    for (size_t i = 0; i < suspects->file_count; i++)
        if (is_largely_dead(&suspects->files[i]))
            return true;
    return suspects->file_count >= MIN_FILES_MERGED;
}

static tsr_status list_suspects(const tsr_manifest *manifest, uint64_t budget, tsr_manifest *suspects, tsr_error *err) {
    TSR_TRY(
        tsr_reserve(&suspects->files, &suspects->file_capacity, manifest->file_count, sizeof *suspects->files, err));
    for (size_t i = 0; i < manifest->file_count; i++) {
        const tsr_file_use *file = &manifest->files[i];
        if (file->size < SMALL_FILE || (is_largely_dead(file) && file->used <= budget))
            suspects->files[suspects->file_count++] = *file;
    }
    return TSR_OK;
}

static void acquit_used_by(const tsr_manifest *other, tsr_manifest *suspects) {
    for (size_t i = 0; i < suspects->file_count; i++)
        if (tsr_manifest_file(other, suspects->files[i].id))
            suspects->files[i].used = 0;
    tsr_manifest_forget_unused(suspects);
}

/* Emptying a file that another collection uses, or is about to, would only store its bytes twice. */
static tsr_status acquit_shared(const tsr_txn *txn, const tsr_plan *plan, tsr_plans all, tsr_manifest *suspects,
                                tsr_error *err) {
    for (size_t i = 0; i < all.count; i++)
        if (&all.items[i] != plan)
            acquit_used_by(&all.items[i].manifest, suspects);
    tsr_status status = TSR_OK;
    for (size_t i = txn->head.count; status == TSR_OK && i-- > 0 && worth_a_look(suspects);) {
        if (&txn->head.records[i] == plan->record)
            continue;
        tsr_manifest other;
        status = tsr_manifest_decode(txn->head.records[i].encoded, &other, err);
        acquit_used_by(&other, suspects);
        tsr_manifest_free(&other);
    }
    return status;
}

/* Enough dead bytes pay for rewriting every index. */
static bool pays_to_flatten(const tsr_manifest *manifest, const tsr_manifest *suspects) {
    uint64_t index_bytes = TINY_FILE, dead_bytes = 0;
    for (size_t i = 0; i < manifest->layer_count; i++)
        index_bytes += manifest->layers[i].size;
    for (size_t i = 0; i < suspects->file_count; i++)
        if (is_largely_dead(&suspects->files[i]))
            dead_bytes += suspects->files[i].size - suspects->files[i].used;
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

/* A file can only be emptied if every header that uses it is in the index being written. */
static tsr_status acquit_unreachable(const tsr_plan *plan, tsr_stack stack, tsr_manifest *suspects, tsr_error *err) {
    subtract(suspects, &plan->manifest.meta);
    TSR_TRY(tsr_stack_walk(stack, subtract_tensor, suspects, err));
    for (size_t i = 0; i < suspects->file_count; i++) {
        tsr_file_use *file = &suspects->files[i];
        file->used = file->used ? 0 : tsr_manifest_file(&plan->manifest, file->id)->used;
    }
    tsr_manifest_forget_unused(suspects);
    return TSR_OK;
}

static int smallest_first(const void *left, const void *right) {
    const tsr_file_use *a = left, *b = right;
    return (a->size > b->size) - (a->size < b->size);
}

/* A small file joins a merge once the smaller ones together match it, so each byte is moved only a few times. */
static tsr_status choose_victims(tsr_txn *txn, tsr_manifest *suspects, uint64_t budget, tsr_table *victims,
                                 tsr_error *err) {
    qsort(suspects->files, suspects->file_count, sizeof *suspects->files, smallest_first);
    size_t merged = 0;
    uint64_t smaller = 0;
    for (size_t i = 0; i < suspects->file_count && suspects->files[i].size < SMALL_FILE; i++) {
        if (suspects->files[i].size <= tsr_max(TINY_FILE, smaller) && i + 1 >= MIN_FILES_MERGED)
            merged = i + 1;
        smaller += suspects->files[i].size;
    }
    for (size_t i = 0; i < suspects->file_count; i++) {
        const tsr_file_use *file = &suspects->files[i];
        uint64_t live = tsr_min(file->used, file->size);
        if ((i >= merged && !is_largely_dead(file)) || live > budget)
            continue;
        budget -= live;
        TSR_TRY(tsr_txn_know_file(txn, file->id, file->size, NULL, err));
        TSR_TRY(tsr_table_set(victims, TSR_BYTES_OF(file->id), TSR_NO_BYTES, err));
    }
    return TSR_OK;
}

/* `suspects` is used for its list of files alone. */
static tsr_status compact(tsr_txn *txn, tsr_plan *plan, tsr_plans all, tsr_manifest *suspects, tsr_table *victims,
                          tsr_error *err) {
    uint64_t budget = tsr_max(MIN_BUDGET, txn->bytes_taken);
    TSR_TRY(list_suspects(&plan->manifest, budget, suspects, err));
    if (plan->manifest.file_count < TOO_MANY_FILES)
        TSR_TRY(acquit_shared(txn, plan, all, suspects, err));
    if (!worth_a_look(suspects))
        return TSR_OK;
    if (pays_to_flatten(&plan->manifest, suspects))
        plan->depth = plan->manifest.layer_count;
    tsr_stack stack;
    TSR_TRY(tsr_plan_stack(txn, plan, &stack, err));
    TSR_TRY(acquit_unreachable(plan, stack, suspects, err));
    TSR_TRY(choose_victims(txn, suspects, budget, victims, err));
    plan->outdated = victims->count > 0;
    return plan->outdated ? tsr_relocate(txn, plan->draft, stack, plan->manifest.meta, victims, err) : TSR_OK;
}

tsr_status tsr_plan_compact(tsr_txn *txn, tsr_plan *plan, tsr_plans all, tsr_error *err) {
    if (plan->draft->keeps_generation)
        return TSR_OK; /* Upkeep has made its own choices. */
    tsr_manifest suspects = {0};
    tsr_table victims = {0};
    tsr_status status = compact(txn, plan, all, &suspects, &victims, err);
    tsr_manifest_free(&suspects);
    tsr_table_clear(&victims);
    return status;
}
