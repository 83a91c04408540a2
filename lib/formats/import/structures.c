#include "formats/import/structures.h"

#include "formats/import/builder.h"
#include "formats/syntax/path.h"
#include "formats/syntax/structure_merge.h"

/* The key may have a prefix. */
static bool is_structure(const tsr_meta_entry *entry) {
    return entry->owner == 0 && entry->value.type == TSR_VALUE_JSON && tsr_has_suffix(entry->key, TSR_STRUCTURE_KEY);
}

static tsr_text text_of(const tsr_value *value) {
    return tsr_text_over(value->data, value->size);
}

/* As with tensors, the later of the caller's paths wins, and the files of one model must agree. */
static tsr_status add_file(tsr_source *source, tsr_merger *merger, const tsr_meta_entry *entry, tsr_error *err) {
    const tsr_input *input = &source->inputs[entry->input], *before = &source->inputs[entry[-1].input];
    merger->replaced = (tsr_name_list){0};
    tsr_status status = tsr_merger_add(merger, text_of(&entry->value), false, err);
    if (status == TSR_ERR_UNSUPPORTED)
        return TSR_FAIL(err, status, "%s and %s cannot be one state: %s; import each into a collection of its own",
                        before->file->path, input->file->path, err->message);
    TSR_TRY(tsr_in_context(status, err, "%s, or a file before it", input->file->path));
    if (merger->replaced.count == 0)
        return TSR_OK;
    if (input->argument == before->argument)
        return TSR_FAIL(err, TSR_ERR_FORMAT,
                        "%s and another file of the same model give different values for %s; import each into a "
                        "collection of its own, or name the files, and the last wins",
                        input->file->path, tsr_name_list_finish(&merger->replaced));
    tsr_source_remark(source, "%s replaces what an earlier file has for %s", input->file->path,
                      tsr_name_list_finish(&merger->replaced));
    return TSR_OK;
}

static tsr_status merge_files(tsr_source *source, tsr_meta_entry *entries, size_t count, tsr_error *err) {
    tsr_merger merger = {0};
    tsr_buffer text = {0};
    tsr_status status = tsr_merger_add(&merger, text_of(&entries->value), false, err);
    for (size_t i = 1; status == TSR_OK && i < count; i++)
        status = add_file(source, &merger, &entries[i], err);
    if (status == TSR_OK)
        status = tsr_merger_write(&merger, &text, err);
    tsr_merger_free(&merger);
    TSR_TRY(tsr_source_defer(source, free, text.data, err));
    for (size_t i = 0; status == TSR_OK && i < count; i++)
        entries[i].value = (tsr_value){.type = TSR_VALUE_JSON, .data = text.data, .size = text.size};
    return status;
}

tsr_status tsr_source_merge_structures(tsr_source *source, tsr_error *err) {
    tsr_meta_entry *meta = source->meta;
    for (size_t start = 0, end = 0; start < source->meta_count; start = end) {
        for (end = start + 1; end < source->meta_count && is_structure(&meta[start]) && is_structure(&meta[end]) &&
                              strcmp(meta[start].key, meta[end].key) == 0;)
            end++;
        if (end - start > 1)
            TSR_TRY(merge_files(source, meta + start, end - start, err));
    }
    return TSR_OK;
}

static tsr_status merge_into_collection(const tsr_value *earlier, const tsr_value *later, tsr_value *merged,
                                        tsr_error *err) {
    tsr_merger merger = {0};
    tsr_buffer text = {0};
    tsr_status status = earlier->type == TSR_VALUE_JSON ? tsr_merger_add(&merger, text_of(earlier), true, err) : TSR_OK;
    if (status == TSR_OK)
        status = tsr_merger_add(&merger, text_of(later), true, err);
    if (status == TSR_OK)
        status = tsr_merger_write(&merger, &text, err);
    tsr_merger_free(&merger);
    *merged = (tsr_value){.type = TSR_VALUE_JSON, .data = text.data, .size = text.size};
    if (status == TSR_OK || status == TSR_ERR_MEMORY)
        return status;
    return TSR_FAIL(err, status, "cannot add to the state in the collection: %s; use --replace, or another collection",
                    err->message);
}

tsr_status tsr_put_collection_meta(tsr_txn *txn, const char *collection, const tsr_meta_entry *entry, tsr_error *err) {
    if (is_structure(entry))
        return tsr_txn_merge_meta(txn, collection, entry->key, &entry->value, merge_into_collection, err);
    return tsr_txn_set_meta(txn, collection, NULL, entry->key, &entry->value, err);
}
