#include "formats/pytorch/distributed.h"

#include "formats/import/builder.h"
#include "formats/import/pieces.h"
#include "formats/import/source_files.h"
#include "formats/import/unread.h"
#include "formats/pytorch/archive.h"
#include "formats/pytorch/nesting.h"
#include "formats/pytorch/structure.h"
#include "formats/pytorch/tensors.h"
#include "formats/syntax/path.h"

#define PACKAGE "torch.distributed"
#define CONVERT "convert the checkpoint with PyTorch first"

typedef struct {
    tsr_source *source;
    const tsr_file *index;
    tsr_error *err;
    tsr_py items;        /* From a name to a TensorStorageMetadata or a BytesStorageMetadata. */
    tsr_table paths;     /* From a name to its path in the nested state. */
    tsr_table places;    /* From a name and a box's offsets to a _StorageInfo. */
    tsr_buffer key;      /* The latest for `places`. */
    uint64_t input_size; /* Of the files that the index names. */
    uint64_t listed;     /* How much of them it accounts for. */
    tsr_nesting nesting;
    tsr_walker walker;
} reader;

bool tsr_distcp_is_index(const tsr_file *file) {
    size_t start = tsr_min(file->size, 96); /* The class's name comes first. */
    return start > 0 && file->data[0] == 0x80 && memmem(file->data, start, PACKAGE ".", strlen(PACKAGE ".")) &&
           memmem(file->data, start, "checkpoint.metadata", strlen("checkpoint.metadata"));
}

bool tsr_distcp_is_part(const tsr_file *file) {
    return tsr_has_suffix(file->path, TSR_DISTCP_SUFFIX);
}

tsr_status tsr_distcp_refuse_part(tsr_source *source, const tsr_file *file, tsr_error *err) {
    const tsr_file *index = NULL;
    const char *advice =
        "its " TSR_DISTCP_INDEX " is missing: the save did not finish, or hidden files were not copied";
    if (tsr_source_open_sibling(source, file, TSR_DISTCP_INDEX, 0, &index, err) == TSR_OK)
        advice = tsr_distcp_is_index(index) ? "import its directory" : "its " TSR_DISTCP_INDEX " is damaged";
    else if (tsr_source_open_sibling(source, file, "__0" TSR_DISTCP_INDEX, 0, &index, err) == TSR_OK)
        advice = "it has no " TSR_DISTCP_INDEX " for all ranks, as it was saved with use_collectives=False; " CONVERT;
    return TSR_FAIL(err, TSR_ERR_FORMAT, "this is one rank's part of a torch.distributed.checkpoint; %s", advice);
}

static tsr_text text_of(tsr_py text) {
    return tsr_text_over(text.bytes, text.size);
}

static tsr_bytes bytes_of(tsr_py text) {
    return tsr_bytes_of(text.bytes, text.size);
}

static bool is_a(tsr_py value, const char *name) {
    return tsr_py_is_class(tsr_py_callee(value), PACKAGE, name);
}

/* ---- Where the archives are ---------------------------------------------------------------------------------- */

/* A plain value has no offsets. */
static tsr_status make_key(reader *in, tsr_py name, tsr_py offsets, tsr_bytes *out) {
    uint64_t numbers[1 + TSR_MAX_RANK] = {name.size};
    uint32_t rank = 0;
    if (name.kind != TSR_PY_STR)
        return TSR_FAIL(in->err, TSR_ERR_FORMAT, "an item's name is not a string");
    if (!tsr_py_naturals(offsets, numbers + 1, TSR_MAX_RANK, &rank))
        rank = 0;
    in->key.size = 0;
    TSR_TRY(tsr_buffer_append(&in->key, numbers, (1 + rank) * sizeof *numbers, in->err));
    TSR_TRY(tsr_buffer_append(&in->key, name.bytes, tsr_min(name.size, 2 * TSR_MAX_NAME), in->err));
    *out = tsr_bytes_of(in->key.data, in->key.size);
    return TSR_OK;
}

static tsr_status open_file(const reader *in, tsr_py place, const tsr_file **out) {
    tsr_py name = tsr_py_attribute(place, "relative_path");
    if (name.kind != TSR_PY_STR)
        return TSR_FAIL(in->err, TSR_ERR_UNSUPPORTED, "it was not written by FileSystemWriter; " CONVERT);
    return tsr_source_open_sibling(in->source, in->index, text_of(name).data, name.size, out, in->err);
}

/* Looks for every rank's file before any is read, so that one message can name all that are missing. */
static tsr_status find_files(reader *in, tsr_py storage_data, tsr_table *seen) {
    tsr_name_list missing = {0};
    for (size_t i = 1; i < tsr_py_length(storage_data); i += 2) {
        tsr_py place = tsr_py_item(storage_data, i), name = tsr_py_attribute(place, "relative_path");
        if (name.kind == TSR_PY_STR && tsr_table_get(seen, bytes_of(name), NULL))
            continue;
        const tsr_file *file = NULL;
        tsr_status status = open_file(in, place, &file);
        if (status == TSR_ERR_NOT_FOUND) {
            tsr_name_list_add(&missing, text_of(name).data, name.size);
        } else {
            TSR_TRY(status);
            tsr_source_mark_read(file);
            in->input_size += file->size;
        }
        TSR_TRY(tsr_table_set(seen, bytes_of(name), TSR_NO_BYTES, in->err));
    }
    if (missing.count > 0)
        return TSR_FAIL(in->err, TSR_ERR_NOT_FOUND, "%zu of the ranks' %zu files %s missing: %s", missing.count,
                        seen->count, missing.count == 1 ? "is" : "are", tsr_name_list_finish(&missing));
    return TSR_OK;
}

static tsr_status list_places(reader *in, tsr_py storage_data) {
    for (size_t i = 0; i < tsr_py_length(storage_data); i += 2) {
        tsr_py box = tsr_py_item(storage_data, i), place = tsr_py_item(storage_data, i + 1);
        tsr_py length = tsr_py_attribute(place, "length");
        in->listed += length.kind == TSR_PY_INT ? (uint64_t)length.integer : 0;
        tsr_bytes key;
        TSR_TRY(make_key(in, tsr_py_attribute(box, "fqn"), tsr_py_attribute(box, "offset"), &key));
        TSR_TRY(tsr_table_set(&in->places, key, TSR_BYTES_OF(place), in->err));
    }
    tsr_table seen = {0};
    tsr_status status = find_files(in, storage_data, &seen);
    tsr_table_clear(&seen);
    return status;
}

/* The range of a rank's file that holds a plain value or a box. */
static tsr_status locate(reader *in, tsr_py name, tsr_py offsets, tsr_file *out, uint64_t *start) {
    tsr_bytes key;
    tsr_py place;
    TSR_TRY(make_key(in, name, offsets, &key));
    if (!tsr_table_read(&in->places, key, &place, sizeof place))
        return TSR_FAIL(in->err, TSR_ERR_FORMAT, "no file is given for it, or for a part of it");
    if (tsr_py_length(tsr_py_attribute(place, "transform_descriptors")) > 0)
        return TSR_FAIL(in->err, TSR_ERR_UNSUPPORTED,
                        "it was saved through a stream extension, such as zstd; " CONVERT);
    const tsr_file *file = NULL;
    TSR_TRY(open_file(in, place, &file));
    tsr_py offset = tsr_py_attribute(place, "offset"), length = tsr_py_attribute(place, "length");
    if (offset.kind != TSR_PY_INT || length.kind != TSR_PY_INT || offset.integer < 0 || length.integer < 0)
        return TSR_FAIL(in->err, TSR_ERR_FORMAT, "it has no offset and length in %s", file->path);
    tsr_reader whole = tsr_reader_over(file->data, file->size, in->err);
    *out = (tsr_file){.path = file->path, .size = length.integer, .on_disk = file->on_disk};
    *start = offset.integer;
    TSR_TRY(tsr_reader_seek(&whole, file->path, *start));
    TSR_TRY(tsr_read_bytes(&whole, file->path, out->size, &out->data));
    if (out->size < 2 || memcmp(out->data, "PK", 2) != 0)
        return TSR_FAIL_AT(
            in->err, TSR_ERR_FORMAT, file->path, *start,
            "holds no archive of torch.save: it is damaged, of another save, or in the safetensors form");
    return TSR_OK;
}

/* Free the checkpoint even after a failure. */
static tsr_status read_archive(reader *in, tsr_py name, tsr_py offsets, tsr_file *range, tsr_checkpoint *out) {
    *out = (tsr_checkpoint){.source = in->source, .err = in->err, .file = range};
    uint64_t start = 0;
    TSR_TRY(locate(in, name, offsets, range, &start));
    return tsr_in_context(tsr_torch_archive_read(out, NULL), in->err, "the archive at byte %" PRIu64 " of %s", start,
                          range->path);
}

/* ---- Items --------------------------------------------------------------------------------------------------- */

static tsr_status read_chunk(reader *in, tsr_py name, const char *shown, const tsr_torch_whole *whole, tsr_py chunk,
                             tsr_piece *pieces, size_t *count) {
    uint64_t offset[TSR_MAX_RANK], shape[TSR_MAX_RANK];
    uint32_t offset_count = 0, rank = 0;
    tsr_py offsets = tsr_py_attribute(chunk, "offsets");
    if (!tsr_py_naturals(offsets, offset, TSR_MAX_RANK, &offset_count) || offset_count != whole->rank ||
        !tsr_py_naturals(tsr_py_attribute(chunk, "sizes"), shape, TSR_MAX_RANK, &rank) || rank != whole->rank)
        return TSR_FAIL(in->err, TSR_ERR_FORMAT, "a chunk of it lacks an offset or a size for each axis");
    for (uint32_t axis = 0; axis < rank; axis++)
        if (shape[axis] == 0)
            return TSR_OK;
    tsr_file range;
    tsr_checkpoint saved;
    tsr_status status = read_archive(in, name, offsets, &range, &saved);
    if (status == TSR_OK)
        status = tsr_torch_read_piece(&saved, saved.pickle.root, shown, whole, offset, shape, &pieces[(*count)++]);
    tsr_checkpoint_free(&saved);
    return status;
}

static tsr_status join_chunks(reader *in, tsr_py name, tsr_py item, uint64_t *shape, tsr_entry *entry) {
    tsr_py properties = tsr_py_attribute(item, "properties"), chunks = tsr_py_attribute(item, "chunks");
    tsr_py dtype = tsr_py_item(tsr_py_state(properties), 0);
    tsr_torch_whole whole;
    if (!tsr_torch_read_whole(dtype, tsr_py_attribute(item, "size"), &whole))
        return TSR_FAIL(in->err, TSR_ERR_UNSUPPORTED, "its dtype or shape is not known");
    tsr_piece *pieces = tsr_source_alloc(in->source, tsr_py_length(chunks) * sizeof *pieces);
    if (!pieces)
        return tsr_out_of_memory(in->err);
    size_t count = 0;
    for (size_t i = 0; i < tsr_py_length(chunks); i++)
        TSR_TRY(read_chunk(in, name, entry->name, &whole, tsr_py_item(chunks, i), pieces, &count));
    tsr_torch_describe_whole(&whole, shape, entry);
    tsr_status status = tsr_pieces_join(in->source, pieces, count, entry, in->err);
    return status == TSR_ERR_NOT_FOUND ? TSR_ERR_UNSUPPORTED : status;
}

static tsr_status write_tensor(reader *in, tsr_py name, tsr_py item) {
    tsr_joined_name full = {.size = 0};
    tsr_name_append(&full, text_of(name));
    tsr_node_raw(&in->walker.json, "{\"tensor\":");
    tsr_node_name(&in->walker.json, full.data);
    tsr_node_raw(&in->walker.json, "}");
    TSR_TRY(in->walker.json.status);

    uint64_t shape[TSR_MAX_RANK];
    tsr_entry entry = {.name = full.data, .name_size = full.size};
    tsr_status status = join_chunks(in, name, item, shape, &entry);
    if (status == TSR_ERR_UNSUPPORTED)
        return tsr_source_unsupported(in->source, full.data, full.size, in->err, "%s", in->err->message);
    TSR_TRY(tsr_in_context(status, in->err, "tensor '%s'", full.data));
    return tsr_source_add(in->source, &entry, in->err);
}

static tsr_status write_plain_value(reader *in, tsr_py name) {
    tsr_file range;
    tsr_checkpoint saved;
    tsr_status status = read_archive(in, name, (tsr_py){.kind = TSR_PY_NONE}, &range, &saved);
    if (status == TSR_OK) {
        tsr_walker_write(&in->walker, &saved, text_of(name));
        status = in->walker.json.status;
    }
    tsr_checkpoint_free(&saved);
    return tsr_in_context(status, in->err, "item '%.*s'", TSR_SHOW_TEXT(text_of(name)));
}

static tsr_status write_item(void *context, size_t position) {
    reader *in = context;
    tsr_py name = tsr_py_item(in->items, position), item = tsr_py_item(in->items, position + 1);
    return is_a(item, "TensorStorageMetadata") ? write_tensor(in, name, item) : write_plain_value(in, name);
}

/* ---- The index ----------------------------------------------------------------------------------------------- */

/* The default planner notes where each name came from. Other planners keep other things there, and the state is flat.
 */
static tsr_status list_paths(reader *in, tsr_py planner_data) {
    for (size_t i = 0; planner_data.kind == TSR_PY_DICT && i < tsr_py_length(planner_data); i += 2) {
        tsr_py name = tsr_py_item(planner_data, i), path = tsr_py_item(planner_data, i + 1);
        if (name.kind == TSR_PY_STR && path.kind == TSR_PY_TUPLE)
            TSR_TRY(tsr_table_set(&in->paths, bytes_of(name), TSR_BYTES_OF(path), in->err));
    }
    return TSR_OK;
}

static tsr_status nest_items(reader *in) {
    for (size_t i = 0; i < tsr_py_length(in->items); i += 2) {
        tsr_py name = tsr_py_item(in->items, i), path = {.kind = TSR_PY_TUPLE, .size = 1, .items = &name};
        if (name.kind != TSR_PY_STR)
            return TSR_FAIL(in->err, TSR_ERR_FORMAT, "an item's name is not a string");
        (void)tsr_table_read(&in->paths, bytes_of(name), &path, sizeof path);
        TSR_TRY(tsr_in_context(tsr_nesting_place(&in->nesting, path, i, in->err), in->err, "item '%.*s'",
                               TSR_SHOW_TEXT(text_of(name))));
        in->walker.nested |= path.size > 1;
        tsr_walker_note_key(&in->walker, text_of(name));
    }
    return TSR_OK;
}

static tsr_status read_state(reader *in, tsr_py metadata) {
    tsr_py storage_data = tsr_py_attribute(metadata, "storage_data");
    in->items = tsr_py_attribute(metadata, "state_dict_metadata");
    if (!is_a(metadata, "Metadata") || in->items.kind != TSR_PY_DICT || storage_data.kind != TSR_PY_DICT)
        return TSR_FAIL(in->err, TSR_ERR_FORMAT, "it is no Metadata with a state_dict_metadata and a storage_data");
    TSR_TRY(list_places(in, storage_data));
    TSR_TRY(list_paths(in, tsr_py_attribute(metadata, "planner_data")));

    tsr_walker_start(&in->walker, in->source, in->index->size + in->input_size, in->err);
    tsr_status status = nest_items(in);
    if (status == TSR_OK)
        status = tsr_nesting_write(&in->nesting, &in->walker.json, write_item, in);
    in->walker.json.status = status;
    TSR_TRY(tsr_walker_finish(&in->walker));
    if (in->listed >= in->input_size / 2)
        return TSR_OK;
    return tsr_source_pass_over(in->source, in->err,
                                "it lists only %" PRIu64 " of the %" PRIu64
                                " bytes in the ranks' files, as when a later save over it did not finish",
                                in->listed, in->input_size);
}

tsr_status tsr_distcp_read(tsr_source *source, const tsr_file *index, tsr_error *err) {
    reader in = {.source = source, .index = index, .err = err};
    tsr_reader bytes = tsr_reader_over(index->data, index->size, err);
    tsr_pickle pickle;
    tsr_status status = tsr_pickle_read(&bytes, index->size, &pickle);
    if (status == TSR_OK)
        status = read_state(&in, pickle.root);
    tsr_pickle_free(&pickle);
    tsr_nesting_free(&in.nesting);
    tsr_table_clear(&in.paths);
    tsr_table_clear(&in.places);
    free(in.key.data);
    return status;
}
