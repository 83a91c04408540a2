#include "formats/import/contents.h"

#include "formats/import/builder.h"
#include "formats/import/scales.h"
#include "formats/import/side_files.h"
#include "formats/import/structures.h"
#include "formats/syntax/message.h"

static int compare_records(const void *left, const void *right) {
    const tsr_record *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : tsr_compare_numbers(a->serial, b->serial);
}

static int compare_meta(const void *left, const void *right) {
    const tsr_meta_entry *a = left, *b = right;
    if (a->owner != b->owner)
        return tsr_compare_numbers(a->owner, b->owner);
    int order = strcmp(a->key, b->key);
    return order ? order : tsr_compare_numbers(a->order, b->order);
}

/* Which of two tensors of one name to keep. Between the caller's paths, the later wins. Within one model it is an
 * error, unless the shard index lists just one of them. */
static tsr_status choose(const tsr_source *source, const tsr_record *earlier, const tsr_record *later, bool *keep_later,
                         tsr_error *err) {
    const tsr_input *a = &source->inputs[earlier->input], *b = &source->inputs[later->input];
    *keep_later = a->argument != b->argument || later->listed;
    if (a == b)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "%s: %s: two tensors are named '%s'", a->file->path, a->format->info.name,
                        later->name);
    if (a->argument == b->argument && earlier->listed == later->listed)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "tensor '%s' is in both %s and %s, which are parts of one model",
                        later->name, a->file->path, b->file->path);
    return TSR_OK;
}

static tsr_status settle_records(tsr_source *source, tsr_error *err) {
    size_t kept = 0, dropped = 0;
    for (size_t i = 0; i < source->info.tensors; i++) {
        tsr_record record = source->records[i];
        if (kept > 0 && strcmp(source->records[kept - 1].name, record.name) == 0) {
            tsr_record other = source->records[--kept];
            bool keep_later = false;
            TSR_TRY(choose(source, &other, &record, &keep_later, err));
            const tsr_record *winner = keep_later ? &record : &other, *loser = keep_later ? &other : &record;
            if (dropped++ < 5)
                tsr_source_remark(source, "tensor '%s' of %s replaces the one of %s", record.name,
                                  source->inputs[winner->input].file->path, source->inputs[loser->input].file->path);
            source->info.logical_bytes -= loser->size;
            record = *winner;
        }
        source->records[kept++] = record;
    }
    if (dropped > 5)
        tsr_source_remark(source, "%zu names came twice in all; to keep both, import each file with its own --prefix",
                          dropped);
    source->info.tensors = kept;
    return TSR_OK;
}

static bool values_are_equal(const tsr_value *a, const tsr_value *b) {
    return a->type == b->type && a->is_array == b->is_array && a->size == b->size &&
           (a->data == b->data || !memcmp(a->data, b->data, a->size));
}

static void settle_meta(tsr_source *source) {
    tsr_name_list replaced = {0};
    const char *last_replaced = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < source->meta_count; i++) {
        const tsr_meta_entry *entry = &source->meta[i], *previous = kept > 0 ? &source->meta[kept - 1] : NULL;
        if (previous && previous->owner == entry->owner && strcmp(previous->key, entry->key) == 0) {
            if (!values_are_equal(&previous->value, &entry->value) &&
                (!last_replaced || strcmp(last_replaced, entry->key) != 0))
                tsr_name_list_add(&replaced, last_replaced = entry->key, strlen(entry->key));
            kept--;
        }
        source->meta[kept++] = *entry;
    }
    source->meta_count = kept;
    if (replaced.count > 0)
        tsr_source_remark(source, "kept the last of differing values for the metadata key%s %s",
                          tsr_plural(replaced.count), tsr_name_list_finish(&replaced));
}

tsr_status tsr_source_finish(tsr_source *source, tsr_error *err) {
    tsr_sort(source->records, source->info.tensors, sizeof *source->records, compare_records);
    TSR_TRY(tsr_source_drop_unasked(source, err));
    if (source->info.tensors == 0 && source->filtered_out > 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "none of the %zu names in %s%s matches '%s'", source->filtered_out,
                        source->inputs[0].file->path, source->info.file_count > 1 ? " and the rest" : "",
                        source->options.glob);
    TSR_TRY(settle_records(source, err));
    TSR_TRY(tsr_source_keep_config(source, err));
    tsr_sort(source->meta, source->meta_count, sizeof *source->meta, compare_meta);
    TSR_TRY(tsr_source_merge_structures(source, err));
    settle_meta(source);
    tsr_source_settle_files(source);

    const char **files = tsr_source_alloc(source, source->info.file_count * sizeof *files);
    if (!files)
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < source->info.file_count; i++)
        files[i] = source->inputs[i].file->path;
    source->info.files = files;
    source->info.format = source->inputs[0].format->info.name;
    source->options = (tsr_source_options){0}; /* They point into the caller's memory, which may now go. */
    return TSR_OK;
}

const tsr_source_info *tsr_source_describe(const tsr_source *source) {
    return source ? &source->info : NULL;
}

/* The index of the first entry whose owner is at least `owner`. */
static size_t first_meta_of(const tsr_source *source, uint32_t owner) {
    size_t low = 0, high = source->meta_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (source->meta[middle].owner < owner)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const tsr_meta_entry *tsr_source_meta(const tsr_source *source, const tsr_record *record, size_t *count) {
    uint32_t owner = record ? record->serial : 0;
    size_t first = first_meta_of(source, owner);
    *count = first_meta_of(source, owner + 1) - first;
    return *count > 0 ? &source->meta[first] : NULL;
}

bool tsr_source_meta_at(const tsr_source *source, const char *tensor, size_t index, const char **key,
                        tsr_value *value) {
    const tsr_record *record = source && tensor ? tsr_source_find(source, tensor) : NULL;
    if (!source || (tensor && !record))
        return false;
    size_t count = 0;
    const tsr_meta_entry *entries = tsr_source_meta(source, record, &count);
    if (index >= count)
        return false;
    if (key)
        *key = entries[index].key;
    if (value)
        *value = entries[index].value;
    return true;
}
