#include "formats/hdf5/datasets.h"

#include "formats/hdf5/elements.h"
#include "formats/import/array_types.h"
#include "formats/import/builder.h"
#include "formats/syntax/message.h"

#define SLAB_SIZE (64 * TSR_MIB)
#define CHUNKS_PER_SLAB 2048 /* The library keeps several KiB for each chunk that a read touches. */
#define ELEMENT_LIMIT SLAB_SIZE
#define CHUNK_LIMIT (1024 * TSR_MIB) /* A chunk is decompressed whole. */

typedef struct {
    const tsr_hdf5_file *file;
    const char *name;
    uint32_t rank;
    const uint64_t *shape, *chunk; /* `chunk` is NULL unless the dataset has chunks. */
    uint64_t element_size, chunk_size;
} dataset;

/* ---- Values -------------------------------------------------------------------------------------------------- */

/* A dataset being read. A slab is whole along the axes after `axis`, `step` long along it, and one along the others. */
typedef struct {
    const dataset *set;
    tsr_sink sink;
    hid_t id, space, memory_type;
    uint32_t axis;
    uint64_t step, row_size;
    void *slab;
} reading;

static void plan_slabs(reading *r) {
    const dataset *set = r->set;
    uint64_t row_chunks = 1;
    r->row_size = set->element_size;
    r->step = 1;
    for (r->axis = set->rank; r->axis-- > 0;) {
        uint64_t length = set->shape[r->axis], chunk = set->chunk ? set->chunk[r->axis] : length;
        r->step = tsr_min(tsr_min(SLAB_SIZE / r->row_size, length), CHUNKS_PER_SLAB / row_chunks * chunk);
        if (r->step < length && r->step > chunk)
            r->step -= r->step % chunk;
        if (r->step < length || r->axis == 0)
            return;
        r->row_size *= length;
        row_chunks *= tsr_ceil_div(length, chunk);
    }
    r->axis = 0;
}

static tsr_status read_slab(const reading *r, const hsize_t *start, const hsize_t *count, tsr_error *err) {
    int rank = (int)r->set->rank;
    hid_t slab_space = tsr_h5.H5Screate_simple(rank, count, NULL);
    bool read = slab_space >= 0 &&
                (rank == 0 || tsr_h5.H5Sselect_hyperslab(r->space, H5S_SELECT_SET, start, NULL, count, NULL) >= 0) &&
                tsr_h5.H5Dread(r->id, r->memory_type, slab_space, r->space, H5P_DEFAULT, r->slab) >= 0;
    tsr_status status = read ? TSR_OK : tsr_hdf5_fail("dataset", r->set->name, err);
    tsr_hdf5_close(slab_space);
    return status;
}

static tsr_status read_slabs(const reading *r, tsr_error *err) {
    const uint64_t one = 1, *shape = r->set->rank > 0 ? r->set->shape : &one;
    hsize_t start[H5S_MAX_RANK] = {0}, count[H5S_MAX_RANK] = {0};
    for (uint32_t axis = 0; axis < r->set->rank; axis++)
        count[axis] = axis < r->axis ? 1 : shape[axis];
    while (start[0] < shape[0]) {
        count[r->axis] = tsr_min(r->step, shape[r->axis] - start[r->axis]);
        size_t size = count[r->axis] * r->row_size;
        memset(r->slab, 0, size); /* libhdf5 may not fill in chunks that were never written. */
        TSR_TRY(read_slab(r, start, count, err));
        TSR_TRY(r->sink.write(r->sink.context, r->slab, size, err));
        start[r->axis] += count[r->axis];
        for (uint32_t axis = r->axis; axis > 0 && start[axis] == shape[axis]; axis--) {
            start[axis] = 0;
            start[axis - 1]++;
        }
    }
    return TSR_OK;
}

static tsr_status read_values(void *context, tsr_error *err) {
    reading *r = context;
    plan_slabs(r);
    /* A chunk that spans several slabs should be decompressed once. */
    hid_t access = tsr_h5.H5Pcreate(*tsr_h5.H5P_CLS_DATASET_ACCESS_ID_g);
    (void)tsr_h5.H5Pset_chunk_cache(access, H5D_CHUNK_CACHE_NSLOTS_DEFAULT, tsr_max(r->set->chunk_size, TSR_MIB),
                                    H5D_CHUNK_CACHE_W0_DEFAULT);
    r->id = tsr_h5.H5Dopen2(r->set->file->id, r->set->name, access);
    r->space = tsr_h5.H5Dget_space(r->id);
    hid_t type = tsr_h5.H5Dget_type(r->id);
    r->memory_type = tsr_hdf5_choose_element(type).memory_type;
    r->slab = malloc(r->step * r->row_size);
    tsr_status status = r->slab ? read_slabs(r, err) : tsr_out_of_memory(err);
    free(r->slab);
    const hid_t opened[] = {r->memory_type, type, r->space, r->id, access};
    for (size_t i = 0; i < TSR_COUNT_OF(opened); i++)
        tsr_hdf5_close(opened[i]);
    return status;
}

static tsr_status produce_values(void *set, tsr_sink sink, tsr_error *err) {
    reading r = {.set = set, .sink = sink};
    return tsr_hdf5_run(read_values, &r, err);
}

/* ---- Datasets ------------------------------------------------------------------------------------------------ */

/* A dataset being looked at, and the identifiers that must be closed afterwards. */
typedef struct {
    tsr_hdf5_file *file;
    const char *name;
    hid_t id, properties, type, space;
    tsr_hdf5_element element;
} inspection;

static bool find_missing_filter(hid_t properties, H5Z_filter_t *filter, char *name, size_t capacity) {
    for (int i = 0; i < tsr_h5.H5Pget_nfilters(properties); i++) {
        *filter = tsr_h5.H5Pget_filter2(properties, i, NULL, NULL, NULL, capacity - 1, name, NULL);
        if (tsr_h5.H5Zfilter_avail(*filter) <= 0)
            return true;
    }
    return false;
}

/* Where the file holds the packed values as they are, or else NULL. */
static const uint8_t *find_in_place(const inspection *in, uint64_t size) {
    const tsr_file *mapped = in->file->mapped;
    if (tsr_h5.H5Pget_layout(in->properties) != H5D_CONTIGUOUS || tsr_h5.H5Dget_storage_size(in->id) != size ||
        tsr_h5.H5Tequal(in->type, in->element.memory_type) <= 0)
        return NULL;
    haddr_t offset = tsr_h5.H5Dget_offset(in->id);
    return offset <= mapped->size && size <= mapped->size - offset ? mapped->data + offset : NULL;
}

static tsr_status prepare_producer(const inspection *in, uint32_t rank, tsr_entry *entry, tsr_error *err) {
    size_t name_size = strlen(in->name) + 1;
    dataset *set = tsr_source_alloc(in->file->source, sizeof *set + 2 * rank * sizeof(uint64_t) + name_size);
    if (!set)
        return tsr_out_of_memory(err);
    uint64_t *shape = (uint64_t *)(set + 1), *chunk = shape + rank;
    *set = (dataset){.file = in->file,
                     .name = memcpy(chunk + rank, in->name, name_size),
                     .rank = rank,
                     .shape = memcpy(shape, entry->shape, rank * sizeof *shape),
                     .element_size = tsr_h5.H5Tget_size(in->element.memory_type)};
    if (tsr_h5.H5Pget_layout(in->properties) == H5D_CHUNKED) {
        hsize_t lengths[H5S_MAX_RANK] = {0};
        (void)tsr_h5.H5Pget_chunk(in->properties, H5S_MAX_RANK, lengths);
        set->chunk = chunk;
        set->chunk_size = tsr_h5.H5Tget_size(in->type);
        for (uint32_t axis = 0; axis < rank; axis++) {
            chunk[axis] = tsr_min(lengths[axis], CHUNK_LIMIT + 1);
            set->chunk_size = tsr_min(set->chunk_size, CHUNK_LIMIT + 1) * chunk[axis];
        }
    }
    if (set->element_size == 0 || (set->chunk && set->chunk_size == 0))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "dataset '%s' has elements or chunks of no size", in->name);
    if (set->element_size > ELEMENT_LIMIT || set->chunk_size > CHUNK_LIMIT)
        return TSR_FAIL(err, TSR_ERR_LIMIT,
                        "dataset '%s' passes the limit of 64 MiB an element or 1 GiB a chunk; save it in smaller ones, "
                        "as h5repack can",
                        in->name);
    entry->produce = produce_values;
    entry->context = set;
    return TSR_OK;
}

static tsr_status add_values(const inspection *in, uint64_t tie, tsr_error *err) {
    const tsr_hdf5_element *item = &in->element;
    hsize_t lengths[H5S_MAX_RANK];
    int rank = tsr_h5.H5Sget_simple_extent_dims(in->space, lengths, NULL);
    if (rank < 0 || item->memory_type < 0)
        return tsr_hdf5_fail("dataset", in->name, err);
    uint64_t shape[2 * H5S_MAX_RANK];
    tsr_entry entry = {.name = in->name,
                       .dtype = item->dtype,
                       .rank = rank + item->rank,
                       .shape = shape,
                       .tie = tie,
                       .adjust = item->big_endian ? TSR_ADJUST_SWAP : 0};
    if (entry.rank > TSR_MAX_RANK)
        return tsr_source_unsupported(in->file->source, in->name, 0, err, "its rank is over 32");
    for (uint32_t axis = 0; axis < entry.rank; axis++)
        shape[axis] = axis < (uint32_t)rank ? lengths[axis] : item->shape[axis - rank];
    tsr_dtype stored = tsr_dtype_describe(entry.dtype)->unit_values > 1 ? TSR_DTYPE_U8 : entry.dtype; /* Not packed. */
    TSR_TRY(
        tsr_in_context(tsr_payload_size(stored, entry.rank, shape, &entry.size, err), err, "dataset '%s'", in->name));
    entry.data = entry.size == 0 ? in->file->mapped->data : find_in_place(in, entry.size);
    if (!entry.data)
        TSR_TRY(prepare_producer(in, rank, &entry, err));
    TSR_TRY(tsr_entry_pack(in->file->source, &entry, err));
    if (item->was_enum)
        tsr_source_remark(in->file->source, "took the enum '%s' as its integers", in->name);
    return tsr_source_add(in->file->source, &entry, err);
}

static tsr_status inspect(inspection *in, uint64_t tie, tsr_error *err) {
    tsr_source *source = in->file->source;
    if ((in->properties = tsr_h5.H5Dget_create_plist(in->id)) < 0)
        return tsr_hdf5_fail("dataset", in->name, err);
    /* This comes first: even asking a virtual dataset for its shape may open other files. */
    if (tsr_h5.H5Pget_layout(in->properties) == H5D_VIRTUAL || tsr_h5.H5Pget_external_count(in->properties) != 0)
        return tsr_source_unsupported(source, in->name, 0, err, "it is virtual, or its values are in other files");
    H5Z_filter_t filter = 0;
    char filter_name[24] = "";
    if (find_missing_filter(in->properties, &filter, filter_name, sizeof filter_name))
        return tsr_source_unsupported(source, in->name, 0, err, "it needs the HDF5 filter plugin %d%s%s", filter,
                                      filter_name[0] ? ", " : "", filter_name);
    if ((in->type = tsr_h5.H5Dget_type(in->id)) < 0 || (in->space = tsr_h5.H5Dget_space(in->id)) < 0)
        return tsr_hdf5_fail("dataset", in->name, err);
    in->element = tsr_hdf5_choose_element(in->type);
    in->file->attributes_used += tsr_hdf5_name_opaque(in->id, in->type, &in->element);
    if (tsr_h5.H5Sget_simple_extent_type(in->space) == H5S_NULL)
        in->element.unsupported = "it has no shape";
    if (in->element.unsupported)
        return tsr_source_unsupported(source, in->name, 0, err, "%s", in->element.unsupported);
    return add_values(in, tie, err);
}

tsr_status tsr_hdf5_add_dataset(tsr_hdf5_file *file, hid_t id, const char *name, uint64_t tie, tsr_error *err) {
    const hid_t none = H5I_INVALID_HID;
    inspection in = {file, name, id, none, none, none, {.memory_type = none}};
    tsr_status status = inspect(&in, tie, err);
    const hid_t opened[] = {in.element.memory_type, in.space, in.type, in.properties};
    for (size_t i = 0; i < TSR_COUNT_OF(opened); i++)
        tsr_hdf5_close(opened[i]);
    return status;
}
