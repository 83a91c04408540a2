#include "formats/hdf5/datasets.h"

#include "formats/hdf5/library.h"
#include "formats/import/builder.h"
#include "formats/syntax/message.h"

#define SLAB_SIZE (64 * TSR_MIB)
#define CHUNKS_PER_SLAB 2048 /* The library keeps several KiB for each chunk that a read touches. */
#define ELEMENT_LIMIT SLAB_SIZE
#define CHUNK_LIMIT (1024 * TSR_MIB) /* A chunk is decompressed whole. */

/* How a dataset's elements are read. */
typedef struct {
    const char *unsupported; /* Or NULL. */
    tsr_dtype dtype;
    hid_t memory_type;
    bool big_endian, was_enum;
    uint32_t rank; /* An element may itself be an array. */
    hsize_t shape[H5S_MAX_RANK];
} element;

typedef struct {
    const tsr_hdf5_file *file;
    const char *name;
    uint32_t rank;
    const uint64_t *shape, *chunk; /* `chunk` is NULL unless the dataset has chunks. */
    uint64_t element_size, chunk_size;
} dataset;

/* ---- Types --------------------------------------------------------------------------------------------------- */

static void choose_integer(hid_t type, element *out) {
    static const tsr_dtype by_size[2][4] = {{TSR_DTYPE_U8, TSR_DTYPE_U16, TSR_DTYPE_U32, TSR_DTYPE_U64},
                                            {TSR_DTYPE_I8, TSR_DTYPE_I16, TSR_DTYPE_I32, TSR_DTYPE_I64}};
    size_t size = tsr_h5.H5Tget_size(type);
    if (size != 1 && size != 2 && size != 4 && size != 8) {
        out->unsupported = "its integers are not of 8, 16, 32 or 64 bits";
        return;
    }
    bool is_signed = tsr_h5.H5Tget_class(type) != H5T_BITFIELD && tsr_h5.H5Tget_sign(type) == H5T_SGN_2;
    out->dtype = by_size[is_signed][__builtin_ctzl(size)];
}

static void choose_float(hid_t type, element *out) {
    static const struct {
        size_t size, exponent_bits;
        tsr_dtype dtype;
    } layouts[] = {{2, 5, TSR_DTYPE_F16}, {2, 8, TSR_DTYPE_BF16}, {4, 8, TSR_DTYPE_F32}, {8, 11, TSR_DTYPE_F64}};
    size_t size = tsr_h5.H5Tget_size(type), sign = 0, exponent = 0, exponent_bits = 0, mantissa = 0, mantissa_bits = 0;
    (void)tsr_h5.H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits);
    out->unsupported = "its floats are not f16, bf16, f32 or f64";
    for (size_t i = 0; i < TSR_COUNT_OF(layouts); i++)
        if (size == layouts[i].size && exponent_bits == layouts[i].exponent_bits && sign == 8 * size - 1 &&
            exponent == mantissa_bits && exponent + exponent_bits == sign && mantissa == 0 &&
            tsr_h5.H5Tget_ebias(type) == ((size_t)1 << (exponent_bits - 1)) - 1) {
            out->dtype = layouts[i].dtype;
            out->unsupported = NULL;
        }
}

/* A copy of a number type that is little-endian and has no padding bits. */
static hid_t plain_copy(hid_t type) {
    hid_t copy = tsr_h5.H5Tcopy(type);
    if (copy >= 0 && tsr_h5.H5Tset_order(copy, H5T_ORDER_LE) >= 0 && tsr_h5.H5Tset_offset(copy, 0) >= 0 &&
        tsr_h5.H5Tset_precision(copy, 8 * tsr_h5.H5Tget_size(type)) >= 0)
        return copy;
    tsr_hdf5_close(copy);
    return H5I_INVALID_HID;
}

/* h5py writes bool as an enum of FALSE and TRUE. */
static void choose_enum(hid_t type, element *out) {
    choose_integer(type, out);
    if (tsr_h5.H5Tget_size(type) == 1 && tsr_h5.H5Tget_nmembers(type) == 2 &&
        tsr_h5.H5Tget_member_index(type, "FALSE") >= 0 && tsr_h5.H5Tget_member_index(type, "TRUE") >= 0)
        out->dtype = TSR_DTYPE_BOOL;
    out->was_enum = out->dtype != TSR_DTYPE_BOOL;
    out->big_endian = tsr_h5.H5Tget_size(type) > 1 && tsr_h5.H5Tget_order(type) == H5T_ORDER_BE;
    out->memory_type = tsr_h5.H5Tcopy(type);
}

static element choose_element(hid_t type);

static element choose_member(hid_t type, const char *name) {
    int index = tsr_h5.H5Tget_member_index(type, name);
    hid_t member = index >= 0 ? tsr_h5.H5Tget_member_type(type, index) : H5I_INVALID_HID;
    element chosen = {.unsupported = "", .memory_type = H5I_INVALID_HID};
    if (member >= 0 && tsr_h5.H5Tget_class(member) == H5T_FLOAT)
        chosen = choose_element(member);
    tsr_hdf5_close(member);
    return chosen;
}

/* h5py writes a complex number as a compound of r and i, and MATLAB of real and imag. */
static void choose_complex(hid_t type, element *out) {
    bool short_names = tsr_h5.H5Tget_member_index(type, "r") >= 0;
    const char *real_name = short_names ? "r" : "real", *imaginary_name = short_names ? "i" : "imag";
    element real = choose_member(type, real_name), imaginary = choose_member(type, imaginary_name);
    if (tsr_h5.H5Tget_nmembers(type) != 2 || real.unsupported || imaginary.unsupported ||
        real.dtype != imaginary.dtype || real.dtype == TSR_DTYPE_BF16) {
        out->unsupported = "it holds records";
    } else {
        size_t half = tsr_dtype_describe(real.dtype)->unit_bytes;
        hid_t pair = tsr_h5.H5Tcreate(H5T_COMPOUND, 2 * half);
        out->dtype = half == 2 ? TSR_DTYPE_C32 : half == 4 ? TSR_DTYPE_C64 : TSR_DTYPE_C128;
        if (tsr_h5.H5Tinsert(pair, real_name, 0, real.memory_type) >= 0 &&
            tsr_h5.H5Tinsert(pair, imaginary_name, half, imaginary.memory_type) >= 0)
            out->memory_type = pair;
        else
            tsr_hdf5_close(pair);
    }
    tsr_hdf5_close(real.memory_type);
    tsr_hdf5_close(imaginary.memory_type);
}

static void choose_array(hid_t type, element *out) {
    hid_t item = tsr_h5.H5Tget_super(type);
    int rank = tsr_h5.H5Tget_array_ndims(type);
    if (item < 0 || tsr_h5.H5Tget_class(item) == H5T_ARRAY || rank < 1 || rank > H5S_MAX_RANK) {
        out->unsupported = "it holds arrays of arrays";
    } else {
        *out = choose_element(item);
        out->rank = rank;
        hid_t item_in_memory = out->memory_type;
        out->memory_type = tsr_h5.H5Tget_array_dims2(type, out->shape) == rank
                               ? tsr_h5.H5Tarray_create2(item_in_memory, rank, out->shape)
                               : H5I_INVALID_HID;
        tsr_hdf5_close(item_in_memory);
    }
    tsr_hdf5_close(item);
}

/* The caller closes memory_type, which is negative if the library failed. */
static element choose_element(hid_t type) {
    element chosen = {.memory_type = H5I_INVALID_HID};
    switch (tsr_h5.H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_BITFIELD:
        choose_integer(type, &chosen);
        chosen.memory_type = plain_copy(type);
        break;
    case H5T_FLOAT:
        choose_float(type, &chosen);
        chosen.memory_type = plain_copy(type);
        break;
    case H5T_ENUM:
        choose_enum(type, &chosen);
        break;
    case H5T_COMPOUND:
        choose_complex(type, &chosen);
        break;
    case H5T_ARRAY:
        choose_array(type, &chosen);
        break;
    case H5T_STRING:
        chosen.unsupported = "it holds strings";
        break;
    default:
        chosen.unsupported = "it holds references, opaque items or items of varying length";
    }
    return chosen;
}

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
    r->memory_type = choose_element(type).memory_type;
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
    const tsr_hdf5_file *file;
    const char *name;
    hid_t id, properties, type, space;
    element element;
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
        return TSR_FAIL(err, TSR_ERR_LIMIT, "dataset '%s' passes the limit of 64 MiB an element or 1 GiB a chunk",
                        in->name);
    entry->produce = produce_values;
    entry->context = set;
    return TSR_OK;
}

static tsr_status add_values(const inspection *in, uint64_t tie, tsr_error *err) {
    const element *item = &in->element;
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
    TSR_TRY(tsr_in_context(tsr_payload_size(entry.dtype, entry.rank, shape, &entry.size, err), err, "dataset '%s'",
                           in->name));
    entry.data = entry.size == 0 ? in->file->mapped->data : find_in_place(in, entry.size);
    if (!entry.data)
        TSR_TRY(prepare_producer(in, rank, &entry, err));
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
    in->element = choose_element(in->type);
    if (tsr_h5.H5Sget_simple_extent_type(in->space) == H5S_NULL)
        in->element.unsupported = "it has no shape";
    if (in->element.unsupported)
        return tsr_source_unsupported(source, in->name, 0, err, "%s", in->element.unsupported);
    return add_values(in, tie, err);
}

tsr_status tsr_hdf5_add_dataset(const tsr_hdf5_file *file, hid_t id, const char *name, uint64_t tie, tsr_error *err) {
    const hid_t none = H5I_INVALID_HID;
    inspection in = {file, name, id, none, none, none, {.memory_type = none}};
    tsr_status status = inspect(&in, tie, err);
    const hid_t opened[] = {in.element.memory_type, in.space, in.type, in.properties};
    for (size_t i = 0; i < TSR_COUNT_OF(opened); i++)
        tsr_hdf5_close(opened[i]);
    return status;
}
