#include "store/read/usage.h"

#include "os/file.h"
#include "store/format/names.h"
#include "store/io/debris.h"
#include "store/read/stack.h"

enum { MAX_PADDING = 4096 };

typedef struct {
    uint64_t file, offset, footprint;
    size_t collection;
} extent_use;

typedef struct {
    extent_use *uses;
    size_t count, capacity;
    size_t collection; /* The one being read. */
    tsr_table file_sizes;
} survey;

static tsr_status add_use(survey *work, const tsr_extent *extent, tsr_error *err) {
    if (extent->size == 0)
        return TSR_OK;
    TSR_TRY(tsr_reserve(&work->uses, &work->capacity, work->count + 1, sizeof *work->uses, err));
    work->uses[work->count++] =
        (extent_use){extent->file, extent->offset, tsr_extent_footprint(extent), work->collection};
    return TSR_OK;
}

static tsr_status add_tensor(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    (void)name;
    for (uint32_t i = 0; i < header->part_count; i++)
        TSR_TRY(add_use(context, &header->parts[i], err));
    return TSR_OK;
}

static tsr_status add_collection(survey *work, tsr_snapshot *snap, tsr_collection_usage *usage, tsr_error *err) {
    const tsr_manifest *manifest = &snap->manifest;
    for (size_t i = 0; i < manifest->layer_count; i++) {
        TSR_TRY(tsr_index_verify(snap->layers[i], err));
        usage->exclusive = usage->stored += manifest->layers[i].size;
    }
    for (size_t i = 0; i < manifest->file_count; i++) {
        const tsr_file_use *file = &manifest->files[i];
        TSR_TRY(tsr_table_set(&work->file_sizes, TSR_BYTES_OF(file->id), TSR_BYTES_OF(file->size), err));
    }
    TSR_TRY(add_use(work, &manifest->meta, err));
    return tsr_stack_walk(tsr_whole_stack(snap), add_tensor, work, err);
}

static int by_place(const void *left, const void *right) {
    const extent_use *a = left, *b = right;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->collection > b->collection) - (a->collection < b->collection);
}

/* Adds the extent of `use` to the size of each collection that uses it, and returns the first use of the next one. */
static const extent_use *credit_users(const extent_use *use, const extent_use *end, tsr_usage *out) {
    const extent_use *next = use;
    size_t users = 0;
    for (; next < end && next->file == use->file && next->offset == use->offset; next++) {
        if (next == use || next->collection != next[-1].collection) {
            out->collections[next->collection].stored += use->footprint;
            users++;
        }
    }
    if (users == 1)
        out->collections[use->collection].exclusive += use->footprint;
    return next;
}

static tsr_status weigh_files(const survey *work, const tsr_usage_query *query, tsr_usage *out, tsr_error *err) {
    for (const extent_use *use = work->uses, *end = use + work->count; use < end;) {
        uint64_t file = use->file, size = 0, live = 0, reached = 0;
        for (; use < end && use->file == file; use = credit_users(use, end, out)) {
            bool padded = use->footprint >= TSR_MIB && use->offset - reached < MAX_PADDING;
            live += use->footprint + (padded ? use->offset - reached : 0);
            reached = use->offset + use->footprint;
        }
        tsr_table_read(&work->file_sizes, TSR_BYTES_OF(file), &size, sizeof size);
        uint64_t dead = size - tsr_min(live, size);
        if (dead == 0 || (!query->thorough && !tsr_is_sparse(size, live)) ||
            (query->files && !tsr_table_get(query->files, TSR_BYTES_OF(file), NULL)))
            continue;
        out->live_in_sparse += live;
        out->dead_in_sparse += dead;
        TSR_TRY(tsr_table_set(&out->sparse_files, TSR_BYTES_OF(file), TSR_BYTES_OF(live), err));
    }
    return TSR_OK;
}

tsr_status tsr_uses_any(const tsr_listing *listing, const tsr_table *files, bool *uses, tsr_error *err) {
    tsr_manifest manifest;
    tsr_status status = tsr_manifest_decode(listing->encoded, &manifest, err);
    *uses = false;
    for (size_t i = 0; status == TSR_OK && i < manifest.file_count; i++)
        *uses |= tsr_table_get(files, TSR_BYTES_OF(manifest.files[i].id), NULL);
    tsr_manifest_free(&manifest);
    return status;
}

tsr_status tsr_measure_usage(tsr_store *store, const tsr_head *head, tsr_usage_query query, tsr_usage *out,
                             tsr_error *err) {
    *out = (tsr_usage){.collections = calloc(head->count + 1, sizeof *out->collections)};
    survey work = {0};
    tsr_status status = out->collections ? TSR_OK : tsr_out_of_memory(err);
    for (; status == TSR_OK && work.collection < head->count; work.collection++) {
        const tsr_listing *listing = &head->listings[work.collection];
        bool wanted = !query.ignored || !tsr_table_get(query.ignored, listing->name, NULL);
        if (wanted && query.files)
            status = tsr_uses_any(listing, query.files, &wanted, err);
        if (!wanted)
            continue;
        tsr_snapshot *snap;
        status = tsr_snapshot_load(store, head, listing, (tsr_load_mode){.indexes_only = true}, &snap, err);
        if (status == TSR_OK)
            status = add_collection(&work, snap, &out->collections[work.collection], err);
        tsr_snapshot_close(snap);
        if (status == TSR_OK)
            status = tsr_report(query.progress, 0, 0, err);
    }
    if (status == TSR_OK && store->is_pack) {
        out->collections[0] = (tsr_collection_usage){head->file_size, head->file_size};
    } else if (status == TSR_OK && work.count > 0) {
        qsort(work.uses, work.count, sizeof *work.uses, by_place);
        status = weigh_files(&work, &query, out, err);
    }
    free(work.uses);
    tsr_table_clear(&work.file_sizes);
    return status;
}

void tsr_usage_free(tsr_usage *usage) {
    free(usage->collections);
    tsr_table_clear(&usage->sparse_files);
    *usage = (tsr_usage){0};
}

tsr_status tsr_measure_debris(const tsr_store *store, const tsr_head *head, const tsr_table *ignored, uint64_t *bytes,
                              tsr_error *err) {
    tsr_table debris = {0};
    tsr_status status = store->is_pack ? TSR_OK : tsr_list_debris(store, head, ignored, &debris, NULL, err);
    *bytes = 0;
    for (size_t i = 0; status == TSR_OK && i < debris.count; i++) {
        tsr_path path;
        uint64_t size;
        status =
            tsr_size_of_file(tsr_join(&path, store->path, (const char *)tsr_table_at(&debris, i).key.data), &size, err);
        *bytes += size;
    }
    tsr_table_clear(&debris);
    return status;
}

typedef struct {
    const char *directory;
    uint64_t files, bytes;
} directory_size;

static tsr_status add_file(void *context, const char *name, tsr_error *err) {
    directory_size *total = context;
    tsr_path path;
    uint64_t size, held;
    if (tsr_parse_hold_name(name, &held))
        return TSR_OK; /* A second name of a data file. */
    TSR_TRY(tsr_size_of_file(tsr_join(&path, total->directory, name), &size, err));
    total->files++;
    total->bytes += size;
    return TSR_OK;
}

tsr_status tsr_measure_directory(const tsr_store *store, uint64_t *files, uint64_t *bytes, tsr_error *err) {
    *files = 1;
    if (store->is_pack)
        return tsr_size_of_file(store->path, bytes, err);
    directory_size total = {.directory = store->path};
    TSR_TRY(tsr_list_directory(store->path, add_file, &total, err));
    *files = total.files;
    *bytes = total.bytes;
    return TSR_OK;
}
