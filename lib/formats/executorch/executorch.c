/* ExecuTorch's .ptd: a FlatBuffer of tables, then segments of data. */
#include "formats/import/builder.h"
#include "formats/import/unread.h"
#include "formats/syntax/message.h"
#include "formats/syntax/reader.h"

enum { HEADER_LENGTH = 40, REFERENCE = 4 };

/* The slots of each table. Release 0.6 has the same magics and version as later ones, but other tables. */
enum { ROOT_VERSION, ROOT_SEGMENTS, ROOT_NAMED };
enum { OLD_ROOT_TENSORS = 2, OLD_ROOT_SEGMENTS, OLD_ROOT_NAMED };
enum { SEGMENT_OFFSET, SEGMENT_SIZE };
enum { NAMED_KEY, NAMED_SEGMENT, NAMED_LAYOUT };
enum { LAYOUT_TYPE, LAYOUT_SIZES, LAYOUT_DIM_ORDER };
enum { OLD_TENSOR_NAME, OLD_TENSOR_LAYOUT /* Three slots. */, OLD_TENSOR_SEGMENT = 4, OLD_TENSOR_OFFSET };

/* By ScalarType. */
static const tsr_dtype dtypes[] = {
    TSR_DTYPE_U8,          TSR_DTYPE_I8,          TSR_DTYPE_I16,      TSR_DTYPE_I32,     TSR_DTYPE_I64,
    TSR_DTYPE_F16,         TSR_DTYPE_F32,         TSR_DTYPE_F64,      TSR_DTYPE_C32,     TSR_DTYPE_C64,
    TSR_DTYPE_C128,        TSR_DTYPE_BOOL,        TSR_DTYPE_QINT8,    TSR_DTYPE_QUINT8,  TSR_DTYPE_QINT32,
    TSR_DTYPE_BF16,        TSR_DTYPE_QUINT4X2,    TSR_DTYPE_QUINT2X4, TSR_DTYPE_BITS1X8, TSR_DTYPE_BITS2X4,
    TSR_DTYPE_BITS4X2,     TSR_DTYPE_BITS8,       TSR_DTYPE_BITS16,   TSR_DTYPE_F8_E5M2, TSR_DTYPE_F8_E4M3FN,
    TSR_DTYPE_F8_E5M2FNUZ, TSR_DTYPE_F8_E4M3FNUZ, TSR_DTYPE_U16,      TSR_DTYPE_U32,     TSR_DTYPE_U64};

typedef struct {
    uint64_t start;
    tsr_reader slots;
} table;

typedef struct {
    uint64_t start; /* Of the first item. */
    uint32_t count;
    tsr_reader items;
} vector;

typedef struct {
    tsr_source *source;
    tsr_error *err;
    tsr_reader tables; /* The FlatBuffer, which starts the file. */
    tsr_reader data;   /* What the segments' offsets count in. */
    vector segments;
    uint64_t blobs;
} parser;

static tsr_status number_at(const parser *ptd, const char *field, uint64_t at, unsigned width, uint64_t *out) {
    tsr_reader reader = ptd->tables;
    TSR_TRY(tsr_reader_seek(&reader, field, at));
    return tsr_read_uint(&reader, field, width, out);
}

/* The table that the reference at `at` leads to. */
static tsr_status table_at(const parser *ptd, const char *field, uint64_t at, table *out) {
    uint64_t distance = 0, back = 0, size = 0;
    TSR_TRY(number_at(ptd, field, at, REFERENCE, &distance));
    out->start = at + distance;
    TSR_TRY(number_at(ptd, field, out->start, 4, &back));
    int64_t vtable = (int64_t)out->start - (int32_t)back;
    if (vtable >= 0)
        TSR_TRY(number_at(ptd, field, (uint64_t)vtable, 2, &size));
    if (size < 4)
        return TSR_FAIL_AT(ptd->err, TSR_ERR_FORMAT, field, out->start, "has no valid vtable");
    tsr_reader reader = ptd->tables;
    TSR_TRY(tsr_reader_seek(&reader, field, (uint64_t)vtable + 4));
    return tsr_read_part(&reader, field, size - 4, &out->slots);
}

/* Where a field lies, or 0 if it is absent. */
static uint64_t find_slot(const table *owner, unsigned slot) {
    tsr_reader slots = owner->slots;
    uint16_t offset = 0;
    slots.err = NULL;
    if (tsr_reader_seek(&slots, "", 2 * slot) != TSR_OK || tsr_read_u16(&slots, "", &offset) != TSR_OK || offset == 0)
        return 0;
    return owner->start + offset;
}

static tsr_status get_number(const parser *ptd, const table *owner, unsigned slot, const char *field, unsigned width,
                             uint64_t *out) {
    uint64_t at = find_slot(owner, slot);
    *out = 0;
    return at ? number_at(ptd, field, at, width, out) : TSR_OK;
}

/* An absent vector comes out empty. A string is a vector of bytes. */
static tsr_status get_vector(const parser *ptd, const table *owner, unsigned slot, const char *field, unsigned width,
                             vector *out) {
    uint64_t at = find_slot(owner, slot), distance = 0;
    *out = (vector){0};
    if (at == 0)
        return TSR_OK;
    tsr_reader reader = ptd->tables;
    TSR_TRY(number_at(ptd, field, at, REFERENCE, &distance));
    TSR_TRY(tsr_reader_seek(&reader, field, at + distance));
    TSR_TRY(tsr_read_u32(&reader, field, &out->count));
    out->start = tsr_reader_offset(&reader);
    return tsr_read_part(&reader, field, (uint64_t)out->count * width, &out->items);
}

static tsr_status get_name(const parser *ptd, const table *owner, unsigned slot, const char *field, tsr_entry *entry) {
    vector text;
    TSR_TRY(get_vector(ptd, owner, slot, field, 1, &text));
    if (text.start == 0)
        return TSR_FAIL_AT(ptd->err, TSR_ERR_FORMAT, field, owner->start, "is missing");
    entry->name = text.count ? (const char *)text.items.base : "";
    entry->name_size = text.count;
    return TSR_OK;
}

static tsr_status get_segment(const parser *ptd, const table *owner, unsigned slot, tsr_reader *out) {
    uint64_t index = 0, offset = 0, size = 0;
    TSR_TRY(get_number(ptd, owner, slot, "segment_index", 4, &index));
    if (index >= ptd->segments.count)
        return TSR_FAIL_AT(ptd->err, TSR_ERR_FORMAT, "segment_index", tsr_max(find_slot(owner, slot), owner->start),
                           "is %" PRIu64 ", expected less than %" PRIu32, index, ptd->segments.count);
    table segment;
    TSR_TRY(table_at(ptd, "DataSegment", ptd->segments.start + index * REFERENCE, &segment));
    TSR_TRY(get_number(ptd, &segment, SEGMENT_OFFSET, "DataSegment.offset", 8, &offset));
    TSR_TRY(get_number(ptd, &segment, SEGMENT_SIZE, "DataSegment.size", 8, &size));
    tsr_reader data = ptd->data;
    TSR_TRY(tsr_reader_seek(&data, "segment", size ? offset : 0));
    return tsr_read_part(&data, "segment", size, out);
}

static tsr_status read_sizes(vector *sizes, uint64_t *shape) {
    for (uint32_t i = 0, size = 0; i < sizes->count; i++) {
        TSR_TRY(tsr_read_u32(&sizes->items, "sizes", &size));
        if (size > INT32_MAX)
            return TSR_FAIL_AT(sizes->items.err, TSR_ERR_SHAPE, "sizes", sizes->start,
                               "holds %" PRId32 ", expected 0 or more", (int32_t)size);
        shape[i] = size;
    }
    return TSR_OK;
}

/* dim_order lists the axes from outermost to innermost in memory. Without it they are row-major. */
static tsr_status read_dim_order(const vector *order, uint32_t rank, uint8_t *axes) {
    uint64_t seen = 0;
    bool valid = order->count == 0 || order->count == rank;
    for (uint32_t i = 0; valid && i < rank; i++) {
        axes[i] = order->count ? order->items.base[i] : (uint8_t)i;
        valid = axes[i] < rank && !(seen >> axes[i] & 1);
        seen |= valid ? (uint64_t)1 << axes[i] : 0;
    }
    if (!valid)
        return TSR_FAIL_AT(order->items.err, TSR_ERR_FORMAT, "dim_order", order->start,
                           "does not list each of %" PRIu32 " axes once", rank);
    return TSR_OK;
}

/* Adds the tensor that the three slots from `slot` describe, and whose values are next in `data`. */
static tsr_status add_tensor(const parser *ptd, const table *owner, unsigned slot, tsr_reader data, tsr_entry entry) {
    uint64_t type = 0, shape[TSR_MAX_RANK] = {1};
    uint8_t axes[TSR_MAX_RANK] = {0};
    vector sizes, order;
    TSR_TRY(get_number(ptd, owner, slot + LAYOUT_TYPE, "scalar_type", 1, &type));
    TSR_TRY(get_vector(ptd, owner, slot + LAYOUT_SIZES, "sizes", 4, &sizes));
    TSR_TRY(get_vector(ptd, owner, slot + LAYOUT_DIM_ORDER, "dim_order", 1, &order));
    if (type >= TSR_COUNT_OF(dtypes))
        return tsr_source_unsupported(ptd->source, entry.name, entry.name_size, ptd->err,
                                      "its scalar_type, %" PRIu64 ", is unknown", type);
    if (sizes.count > TSR_MAX_RANK)
        return tsr_source_unsupported(ptd->source, entry.name, entry.name_size, ptd->err, "its rank is over 32");
    TSR_TRY(read_sizes(&sizes, shape));
    TSR_TRY(read_dim_order(&order, sizes.count, axes));

    /* ExecuTorch's sizes count the bytes of a packed type, and ours its values. */
    const tsr_dtype_info *info = tsr_dtype_describe(dtypes[type]);
    entry.dtype = info->dtype;
    entry.shape = shape;
    entry.rank = sizes.count || info->unit_values == 1 ? sizes.count : 1;
    uint32_t last = entry.rank ? entry.rank - 1 : 0;
    if (info->unit_values > 1 && axes[last] != last)
        return tsr_source_unsupported(ptd->source, entry.name, entry.name_size, ptd->err,
                                      "its values are packed along another axis than the last");
    uint64_t units[TSR_MAX_RANK];
    memcpy(units, shape, sizeof units);
    shape[last] *= info->unit_values;
    if (tsr_payload_size(entry.dtype, entry.rank, shape, &entry.size, NULL) != TSR_OK)
        return TSR_FAIL_AT(ptd->err, TSR_ERR_SHAPE, "sizes", sizes.start, "overflow");
    const uint8_t *bytes = NULL;
    TSR_TRY(tsr_read_bytes(&data, "tensor data", entry.size, &bytes));
    entry.data = bytes;

    int64_t strides[TSR_MAX_RANK], stride = info->unit_bytes;
    for (uint32_t i = entry.rank; entry.size > 0 && i-- > 0;) {
        strides[axes[i]] = stride;
        stride *= (int64_t)units[axes[i]];
        if (axes[i] != i)
            entry.strides = strides;
    }
    return tsr_source_add(ptd->source, &entry, ptd->err);
}

static tsr_status add_named_data(parser *ptd, const table *named) {
    tsr_entry entry = {0};
    tsr_reader segment;
    TSR_TRY(get_name(ptd, named, NAMED_KEY, "NamedData.key", &entry));
    TSR_TRY(get_segment(ptd, named, NAMED_SEGMENT, &segment));
    if (find_slot(named, NAMED_LAYOUT)) {
        table layout;
        TSR_TRY(table_at(ptd, "TensorLayout", find_slot(named, NAMED_LAYOUT), &layout));
        return add_tensor(ptd, &layout, 0, segment, entry);
    }
    ptd->blobs++;
    entry.dtype = TSR_DTYPE_U8;
    entry.rank = 1;
    entry.size = segment.size;
    entry.shape = &entry.size;
    entry.data = segment.base;
    return tsr_source_add(ptd->source, &entry, ptd->err);
}

static tsr_status add_old_tensor(parser *ptd, const table *tensor) {
    tsr_entry entry = {0};
    tsr_reader segment;
    uint64_t offset = 0;
    TSR_TRY(get_name(ptd, tensor, OLD_TENSOR_NAME, "TensorMetadata.fully_qualified_name", &entry));
    TSR_TRY(get_segment(ptd, tensor, OLD_TENSOR_SEGMENT, &segment));
    TSR_TRY(get_number(ptd, tensor, OLD_TENSOR_OFFSET, "TensorMetadata.offset", 8, &offset));
    TSR_TRY(tsr_reader_seek(&segment, "tensor data", offset));
    return add_tensor(ptd, tensor, OLD_TENSOR_LAYOUT, segment, entry);
}

static tsr_status add_each(parser *ptd, const table *root, unsigned slot, const char *field,
                           tsr_status (*add)(parser *ptd, const table *item)) {
    vector list;
    TSR_TRY(get_vector(ptd, root, slot, field, REFERENCE, &list));
    for (uint64_t i = 0; i < list.count; i++) {
        table item;
        TSR_TRY(table_at(ptd, field, list.start + i * REFERENCE, &item));
        TSR_TRY(add(ptd, &item));
    }
    return TSR_OK;
}

static tsr_match probe(const tsr_file *file) {
    return file->size >= 12 && memcmp(file->data + 4, "FT01FH01", 8) == 0 ? TSR_MATCH_SURE : TSR_MATCH_NO;
}

static tsr_status read_header(parser *ptd, const tsr_file *file) {
    if (probe(file) != TSR_MATCH_SURE)
        return TSR_FAIL_AT(ptd->err, TSR_ERR_FORMAT, "magic", 4, "is not FT01FH01");
    tsr_reader header = tsr_reader_over(file->data, file->size, ptd->err), whole = header;
    uint32_t length = 0;
    uint64_t padded_length = 0, tables_size = 0, base = 0, data_size = 0;
    TSR_TRY(tsr_reader_skip(&header, "magic", 12));
    TSR_TRY(tsr_read_u32(&header, "header length", &length));
    if (length < HEADER_LENGTH)
        return TSR_FAIL_AT(ptd->err, TSR_ERR_FORMAT, "header length", 12, "is %" PRIu32 ", expected at least %d",
                           length, HEADER_LENGTH);
    TSR_TRY(tsr_read_u64(&header, "flatbuffer_offset", &padded_length));
    TSR_TRY(tsr_read_u64(&header, "flatbuffer_size", &tables_size));
    TSR_TRY(tsr_read_u64(&header, "segment_base_offset", &base));
    TSR_TRY(tsr_read_u64(&header, "segment_data_size", &data_size));

    if (__builtin_add_overflow(tables_size, padded_length, &tables_size) || tables_size > TSR_LIMIT_HEADER)
        return TSR_FAIL_AT(ptd->err, TSR_ERR_LIMIT, "flatbuffer_size", 24,
                           "passes the limit of %" PRIu64 " bytes; save the tensors in several files",
                           TSR_LIMIT_HEADER);
    TSR_TRY(tsr_read_part(&whole, "flatbuffer", tables_size, &ptd->tables));
    TSR_TRY(tsr_reader_seek(&whole, "segment data", data_size ? base : 0));
    return tsr_read_part(&whole, "segment data", data_size, &ptd->data);
}

static tsr_status read_ptd(tsr_source *source, const tsr_file *file, tsr_error *err) {
    parser ptd = {.source = source, .err = err};
    table root;
    uint64_t version = 0;
    TSR_TRY(read_header(&ptd, file));
    TSR_TRY(table_at(&ptd, "FlatTensor", 0, &root));
    TSR_TRY(get_number(&ptd, &root, ROOT_VERSION, "FlatTensor.version", 4, &version));
    if (version != 0)
        return TSR_FAIL_AT(err, TSR_ERR_UNSUPPORTED, "FlatTensor.version", find_slot(&root, ROOT_VERSION),
                           "is %" PRIu64 ", expected 0", version);

    bool old = find_slot(&root, OLD_ROOT_SEGMENTS) != 0;
    TSR_TRY(get_vector(&ptd, &root, old ? OLD_ROOT_SEGMENTS : ROOT_SEGMENTS, "FlatTensor.segments", REFERENCE,
                       &ptd.segments));
    if (old)
        TSR_TRY(add_each(&ptd, &root, OLD_ROOT_TENSORS, "FlatTensor.tensors", add_old_tensor));
    TSR_TRY(add_each(&ptd, &root, old ? OLD_ROOT_NAMED : ROOT_NAMED, "FlatTensor.named_data", add_named_data));
    TSR_TRY(tsr_source_check_tail(source, file, tsr_max(ptd.tables.size, ptd.data.origin + ptd.data.size), err));
    if (ptd.blobs)
        tsr_source_remark(source, "took %" PRIu64 " blob%s with no tensor layout as u8", ptd.blobs,
                          tsr_plural(ptd.blobs));
    return TSR_OK;
}

const tsr_format tsr_format_executorch = {
    .info = {.name = "executorch", .suffixes = ".ptd"},
    .probe = probe,
    .read = read_ptd,
};
