/* Reads GGUF: a header, typed keys, a table of tensors, and then their aligned data. */
#include <limits.h>
#include <stdio.h>

#include "formats/gguf/types.h"
#include "formats/gguf/write.h"
#include "formats/import/builder.h"
#include "formats/import/diagnose.h"
#include "formats/import/source_files.h"
#include "formats/import/unread.h"
#include "formats/syntax/byte_order.h"
#include "formats/syntax/message.h"
#include "formats/syntax/path.h"
#include "formats/syntax/reader.h"
#include "formats/syntax/value_text.h"
#include "tensor/value_width.h"

#define SMALLEST_KEY 13

/* What a first pass over a file's keys finds. */
typedef struct {
    uint64_t tensor_count, key_count;
    tsr_reader keys, tensors;
    uint64_t alignment;                     /* 0 if not given. */
    uint64_t part, parts, tensors_in_parts; /* `part` counts from 0. */
} outline;

static tsr_match probe(const tsr_file *file) {
    return file->size >= 4 && memcmp(file->data, TSR_GGUF_MAGIC, 4) == 0 ? TSR_MATCH_SURE : TSR_MATCH_NO;
}

/* ---- Values ---- */

static tsr_status read_string(tsr_reader *reader, const char *field, tsr_text *out) {
    uint64_t size = 0;
    const uint8_t *bytes = NULL;
    TSR_TRY(tsr_read_u64(reader, field, &size));
    TSR_TRY(tsr_read_bytes(reader, field, size, &bytes));
    *out = (tsr_text){size > 0 ? (const char *)bytes : "", size};
    return TSR_OK;
}

static tsr_status read_type(tsr_reader *reader, uint32_t *type) {
    uint64_t offset = tsr_reader_offset(reader);
    TSR_TRY(tsr_read_u32(reader, "its type", type));
    if (*type >= TSR_GGUF_VALUE_TYPES)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "its type", offset, "is %" PRIu32 ", expected 0 to 12", *type);
    return TSR_OK;
}

static tsr_status keep(const tsr_reader *reader, tsr_buffer *copy, const void *data, size_t size) {
    if (copy && size > TSR_LIMIT_META - copy->size)
        return TSR_FAIL_AT(reader->err, TSR_ERR_LIMIT, "its value", tsr_reader_offset(reader),
                           "passes the limit of %" PRIu64 " bytes of metadata; save the model with less",
                           TSR_LIMIT_META);
    return copy ? tsr_buffer_append(copy, data, size, reader->err) : TSR_OK;
}

/* Passes over `count` values, and appends them to `copy`, unless NULL, as a little-endian file would have them. */
static tsr_status walk_values(tsr_reader *reader, uint32_t type, uint64_t count, unsigned depth, tsr_buffer *copy) {
    size_t width = tsr_value_width(tsr_gguf_value_types[type]);
    if (width > 0) {
        const uint8_t *numbers = NULL;
        TSR_TRY(tsr_read_array(reader, "its value", count, width, &numbers));
        TSR_TRY(keep(reader, copy, numbers, count * width));
        if (copy && reader->big_endian)
            tsr_swap_bytes(copy->data + copy->size - count * width, count * width, width);
        for (size_t i = 1; copy && tsr_gguf_value_types[type] == TSR_VALUE_BOOL && i <= count; i++)
            copy->data[copy->size - i] = (char)(copy->data[copy->size - i] != 0);
        return TSR_OK;
    }
    if (depth > TSR_LIMIT_DEPTH)
        return TSR_FAIL_AT(reader->err, TSR_ERR_LIMIT, "its value", tsr_reader_offset(reader),
                           "nests arrays deeper than the limit of %d; the file may be damaged, so get it again",
                           TSR_LIMIT_DEPTH);
    for (uint64_t i = 0; i < count; i++) {
        tsr_text text;
        uint32_t item_type = 0;
        uint64_t size = 0;
        if (type == TSR_GGUF_STRING) {
            TSR_TRY(read_string(reader, "its value", &text));
            TSR_TRY(keep(reader, copy, &(uint64_t){text.size}, sizeof(uint64_t)));
            TSR_TRY(keep(reader, copy, text.data, text.size));
        } else {
            TSR_TRY(read_type(reader, &item_type));
            TSR_TRY(tsr_read_u64(reader, "its array's length", &size));
            TSR_TRY(keep(reader, copy, &item_type, sizeof item_type));
            TSR_TRY(keep(reader, copy, &size, sizeof size));
            TSR_TRY(walk_values(reader, item_type, size, depth + 1, copy));
        }
    }
    return TSR_OK;
}

/* Converts to a store's layout for strings: the end offsets of all, then their bytes. */
static tsr_status copy_strings(tsr_reader *reader, uint64_t count, tsr_buffer *copy) {
    tsr_reader again = *reader;
    tsr_text text;
    for (uint64_t i = 0, end = 0; i < count; i++) {
        TSR_TRY(read_string(reader, "its value", &text));
        end += text.size;
        TSR_TRY(keep(reader, copy, &end, sizeof end));
    }
    for (uint64_t i = 0; i < count; i++) {
        TSR_TRY(read_string(&again, "its value", &text));
        TSR_TRY(keep(reader, copy, text.data, text.size));
    }
    return TSR_OK;
}

/* An array of arrays comes out as bytes. */
static tsr_status read_value(tsr_reader *reader, tsr_buffer *copy, tsr_value *out) {
    uint32_t type = 0;
    uint64_t count = 1;
    TSR_TRY(read_type(reader, &type));
    tsr_reader start = *reader;
    bool is_array = type == TSR_GGUF_ARRAY;
    if (is_array) {
        TSR_TRY(read_type(reader, &type));
        TSR_TRY(tsr_read_u64(reader, "its array's length", &count));
    }
    *out = (tsr_value){.type = tsr_gguf_value_types[type], .is_array = is_array, .count = is_array ? count : 0};
    copy->size = 0;
    if (type == TSR_GGUF_ARRAY) {
        *out = (tsr_value){.type = TSR_VALUE_BYTES};
        *reader = start;
        TSR_TRY(walk_values(reader, type, 1, 0, copy));
    } else {
        TSR_TRY(type == TSR_GGUF_STRING ? copy_strings(reader, count, copy)
                                        : walk_values(reader, type, count, 0, copy));
    }
    /* Unlike an array of strings, a single one is stored without its end offset. */
    size_t skipped = out->type == TSR_VALUE_STRING && !is_array ? sizeof(uint64_t) : 0;
    out->data = copy->size > 0 ? copy->data + skipped : "";
    out->size = copy->size - skipped;
    return TSR_OK;
}

/* ---- The outline ---- */

static tsr_status read_counts(tsr_reader *reader, outline *out) {
    const uint8_t *magic = NULL;
    uint32_t version = 0;
    TSR_TRY(tsr_read_bytes(reader, "the magic", 4, &magic));
    if (memcmp(magic, TSR_GGUF_MAGIC, 4) != 0)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "the magic", 0, "is %02x %02x %02x %02x, expected \"GGUF\"",
                           magic[0], magic[1], magic[2], magic[3]);
    TSR_TRY(tsr_read_u32(reader, "the version", &version));
    if ((reader->big_endian = (version & 0xFFFF) == 0))
        version = __builtin_bswap32(version);
    if (version != 2 && version != 3)
        return TSR_FAIL_AT(reader->err, TSR_ERR_UNSUPPORTED, "the version", 4, "is %" PRIu32 ", expected 2 or 3",
                           version);
    TSR_TRY(tsr_read_u64(reader, "the tensor count", &out->tensor_count));
    TSR_TRY(tsr_read_u64(reader, "the key count", &out->key_count));
    if (out->tensor_count > TSR_LIMIT_TENSORS)
        return TSR_FAIL_AT(reader->err, TSR_ERR_LIMIT, "the tensor count", 8,
                           "is %" PRIu64
                           ", over the limit of %d; the file may be damaged, or else split it with llama-gguf-split",
                           out->tensor_count, TSR_LIMIT_TENSORS);
    if (out->key_count > tsr_reader_left(reader) / SMALLEST_KEY)
        return TSR_FAIL_AT(reader->err, TSR_ERR_TRUNCATED, "the key count", 16,
                           "is %" PRIu64 ", too many for the %zu bytes that remain: truncated or damaged",
                           out->key_count, tsr_reader_left(reader));
    return TSR_OK;
}

/* Passes over a value, and takes it if it is one that the layout depends on. */
static tsr_status outline_value(tsr_reader *reader, tsr_text key, outline *out) {
    uint64_t offset = tsr_reader_offset(reader);
    uint32_t type = 0;
    TSR_TRY(read_type(reader, &type));
    tsr_value_type kind = tsr_gguf_value_types[type];
    if (tsr_text_is(key, TSR_GGUF_ALIGNMENT_KEY)) {
        if (kind == TSR_VALUE_U32)
            TSR_TRY(tsr_read_uint(reader, "its value", sizeof(uint32_t), &out->alignment));
        if (kind != TSR_VALUE_U32 || !tsr_gguf_is_alignment(out->alignment))
            return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "its value", offset,
                               "must be a u32 that is a power of two or a multiple of 8");
        return TSR_OK;
    }
    if (!tsr_gguf_is_split_key(key.data, key.size) || kind < TSR_VALUE_U8 || kind > TSR_VALUE_I64)
        return walk_values(reader, type, 1, 0, NULL);
    uint64_t *field = tsr_text_is(key, "split.no")      ? &out->part
                      : tsr_text_is(key, "split.count") ? &out->parts
                                                        : &out->tensors_in_parts;
    return tsr_read_uint(reader, "its value", (unsigned)tsr_value_width(kind), field);
}

static tsr_status read_outline(const tsr_file *file, outline *out, tsr_error *err) {
    tsr_reader reader = tsr_reader_over(file->data, file->size, err);
    *out = (outline){0};
    TSR_TRY(read_counts(&reader, out));
    out->keys = reader;
    for (uint64_t i = 0; i < out->key_count; i++) {
        tsr_text key;
        TSR_TRY(read_string(&reader, "a key", &key));
        TSR_TRY(tsr_in_context(outline_value(&reader, key, out), err, "key '%.*s'", TSR_SHOW_TEXT(key)));
        if (reader.pos > TSR_LIMIT_HEADER)
            return TSR_FAIL(err, TSR_ERR_LIMIT,
                            "the keys pass the limit of %" PRIu64 " bytes; save the model with less metadata",
                            TSR_LIMIT_HEADER);
    }
    out->tensors = reader;
    if (out->parts > 1 && (out->part >= out->parts || out->parts > UINT16_MAX))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "split.no is %" PRIu64 " and split.count is %" PRIu64, out->part,
                        out->parts);
    return TSR_OK;
}

/* ---- Split files ---- */

/* Opens part `index` of the set that `file` is in, and checks that it is that. */
static tsr_status open_part(tsr_source *source, const tsr_file *file, const outline *known, uint64_t index,
                            const tsr_file **out, outline *found, tsr_error *err) {
    const char *own = tsr_base_name(file->path), *number = NULL;
    char pattern[48], name[PATH_MAX];
    (void)snprintf(pattern, sizeof pattern, "-%05" PRIu64 "-of-%05" PRIu64, known->part + 1, known->parts);
    for (const char *next = own; (next = strstr(next, pattern)); next++)
        number = next;
    if (!number)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND,
                        "this is part %" PRIu64 " of %" PRIu64 ", and the others can be found only if its name has %s",
                        known->part + 1, known->parts, pattern);
    (void)snprintf(name, sizeof name, "%.*s-%05" PRIu64 "-of-%05" PRIu64 "%s", (int)(number - own), own, index + 1,
                   known->parts, number + strlen(pattern));
    tsr_status status = tsr_source_open_sibling(source, file, name, 0, out, err);
    if (status == TSR_OK && probe(*out) == TSR_MATCH_NO)
        status = tsr_diagnose(*out, err);
    if (status == TSR_OK)
        status = tsr_in_context(read_outline(*out, found, err), err, "%s", name);
    if (status == TSR_OK && (found->part != index || found->parts != known->parts))
        status = TSR_FAIL(err, TSR_ERR_FORMAT, "%s says that it is part %" PRIu64 " of %" PRIu64, name, found->part + 1,
                          found->parts);
    return tsr_in_context(status, err, "part %" PRIu64 " of %" PRIu64, index + 1, known->parts);
}

static tsr_status check_set(tsr_source *source, const tsr_file *file, const outline *known, tsr_error *err) {
    uint64_t tensors = 0;
    for (uint64_t index = 0; index < known->parts; index++) {
        const tsr_file *part = NULL;
        outline found = {0};
        TSR_TRY(open_part(source, file, known, index, &part, &found, err));
        tensors += found.tensor_count;
    }
    if (known->tensors_in_parts > 0 && tensors != known->tensors_in_parts)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "the parts hold %" PRIu64 " tensors, but split.tensors.count is %" PRIu64,
                        tensors, known->tensors_in_parts);
    return TSR_OK;
}

static tsr_status find_part(tsr_source *source, const tsr_file *file, size_t index, const tsr_file **out,
                            tsr_error *err) {
    outline known, found;
    TSR_TRY(read_outline(file, &known, err));
    *out = index == 0 ? file : NULL;
    if (known.parts <= 1 || index >= known.parts)
        return TSR_OK;
    if (index == 0)
        TSR_TRY(check_set(source, file, &known, err));
    return open_part(source, file, &known, index, out, &found, err);
}

/* ---- Keys and tensors ---- */

static tsr_status add_keys(tsr_source *source, const outline *file, tsr_buffer *copy, tsr_buffer *name) {
    tsr_reader reader = file->keys;
    for (uint64_t i = 0; i < file->key_count; i++) {
        tsr_text key;
        tsr_value value = {0};
        TSR_TRY(read_string(&reader, "a key", &key));
        TSR_TRY(tsr_in_context(read_value(&reader, copy, &value), reader.err, "key '%.*s'", TSR_SHOW_TEXT(key)));
        if (file->parts > 1 && tsr_gguf_is_split_key(key.data, key.size))
            continue;
        if (value.type == TSR_VALUE_BYTES) {
            name->size = 0;
            TSR_TRY(tsr_buffer_append(name, TSR_GGUF_NESTED, strlen(TSR_GGUF_NESTED), reader.err));
            TSR_TRY(tsr_buffer_append(name, key.data, key.size, reader.err));
            key = (tsr_text){name->data, name->size};
        } else if (tsr_text_is(key, TSR_STRUCTURE_KEY) && tsr_value_is_text(&value)) {
            value.type = TSR_VALUE_JSON;
        }
        TSR_TRY(tsr_source_set_meta(source, TSR_META_COLLECTION, key.data, key.size, &value, reader.err));
    }
    return TSR_OK;
}

typedef struct {
    tsr_text name;
    uint32_t rank, type;
    uint64_t shape[TSR_MAX_RANK], offset, size;
    const tsr_dtype_info *dtype; /* NULL if unknown, and then the size is 0. */
} table_row;

static tsr_status read_row_fields(tsr_reader *reader, table_row *row) {
    uint64_t start = tsr_reader_offset(reader);
    TSR_TRY(tsr_read_u32(reader, "its rank", &row->rank));
    if (row->rank > TSR_MAX_RANK)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "its rank", start, "is %" PRIu32 ", expected at most %d",
                           row->rank, TSR_MAX_RANK);
    for (uint32_t axis = row->rank; axis-- > 0;) /* The file has the innermost first. */
        TSR_TRY(tsr_read_u64(reader, "a dimension", &row->shape[axis]));
    TSR_TRY(tsr_read_u32(reader, "its type", &row->type));
    TSR_TRY(tsr_read_u64(reader, "its offset", &row->offset));
    row->size = 0;
    if (!(row->dtype = tsr_ggml_dtype(row->type)))
        return TSR_OK;
    return tsr_in_context(tsr_payload_size(row->dtype->dtype, row->rank, row->shape, &row->size, reader->err),
                          reader->err, "its dimensions at byte %" PRIu64, start + sizeof row->rank);
}

static tsr_status read_row(tsr_reader *reader, table_row *row) {
    TSR_TRY(read_string(reader, "a tensor's name", &row->name));
    return tsr_in_context(read_row_fields(reader, row), reader->err, "tensor '%.*s'", TSR_SHOW_TEXT(row->name));
}

/* Where the data starts. A later part has no key for its alignment: ggml then takes the default, but the Python writer
 * uses the first part's, and the file's size tells the two apart. */
static tsr_status find_data(tsr_source *source, const tsr_file *file, outline *own, uint64_t *start, tsr_error *err) {
    tsr_reader reader = own->tensors;
    uint64_t end = 0;
    for (uint64_t i = 0; i < own->tensor_count; i++) {
        table_row row = {0};
        TSR_TRY(read_row(&reader, &row));
        end = tsr_max(end, tsr_min(row.offset, file->size) + row.size);
    }
    if (own->alignment == 0 && own->parts > 1 && own->part > 0) {
        const tsr_file *part = NULL;
        outline first = {0};
        TSR_TRY(open_part(source, file, own, 0, &part, &first, err));
        if (first.alignment > 0 &&
            tsr_align_up(reader.pos, first.alignment) + tsr_align_up(end, first.alignment) == file->size)
            own->alignment = first.alignment;
    }
    own->alignment = own->alignment ? own->alignment : TSR_GGUF_ALIGNMENT;
    *start = tsr_align_up(reader.pos, own->alignment);
    return TSR_OK;
}

static tsr_status find_payload(const outline *file, uint64_t start, const table_row *row, const uint8_t **out) {
    tsr_reader data = file->tensors;
    uint64_t offset = start + tsr_min(row->offset, INT64_MAX);
    if (row->offset % file->alignment != 0)
        return TSR_FAIL_AT(data.err, TSR_ERR_FORMAT, "its data", offset, "is not aligned to %" PRIu64, file->alignment);
    TSR_TRY(tsr_reader_seek(&data, "its data", row->size > 0 ? offset : 0));
    return tsr_read_bytes(&data, "its data", row->size, out);
}

static tsr_status add_tensor(tsr_source *source, const outline *file, uint64_t start, const table_row *row) {
    tsr_error *err = file->tensors.err;
    const uint8_t *data = NULL;
    if (!row->dtype)
        return tsr_source_unsupported(source, row->name.data, row->name.size, err,
                                      "its ggml type %" PRIu32 " is retired, or newer than this release", row->type);
    TSR_TRY(tsr_in_context(find_payload(file, start, row, &data), err, "tensor '%.*s'", TSR_SHOW_TEXT(row->name)));
    if (file->tensors.big_endian && row->dtype->kind == TSR_KIND_BLOCK)
        return tsr_source_unsupported(source, row->name.data, row->name.size, err,
                                      "writers disagree on the byte order inside the %s blocks of a big-endian file",
                                      row->dtype->name);
    tsr_entry entry = {.name = row->name.data,
                       .name_size = row->name.size,
                       .dtype = row->dtype->dtype,
                       .rank = row->rank,
                       .shape = row->shape,
                       .data = data,
                       .size = row->size,
                       .adjust = file->tensors.big_endian ? TSR_ADJUST_SWAP : 0};
    return tsr_source_add(source, &entry, err);
}

/* Adds the tensors, and checks that they account for the file. */
static tsr_status add_tensors(tsr_source *source, const tsr_file *file, const outline *own, uint64_t start,
                              tsr_error *err) {
    tsr_reader reader = own->tensors;
    uint64_t end = 0, covered = start;
    bool all_sized = true;
    for (uint64_t i = 0; i < own->tensor_count; i++) {
        table_row row = {0};
        TSR_TRY(read_row(&reader, &row));
        TSR_TRY(add_tensor(source, own, start, &row));
        all_sized &= row.dtype != NULL;
        covered = tsr_min(covered + tsr_align_up(row.size, own->alignment), file->size);
        end = row.size > 0 ? tsr_max(end, start + row.offset + row.size) : end;
    }
    if (!all_sized) /* Then tensors are being left out by request, and where they end is not known. */
        return TSR_OK;
    end = tsr_max(end, reader.pos);
    for (uint64_t padded = tsr_min(tsr_align_up(end, own->alignment), file->size); end < padded && !file->data[end];)
        end++;
    TSR_TRY(tsr_source_check_tail(source, file, end, err));
    return tsr_source_check_share(source, end - tsr_min(covered, end), file->size, "in gaps between its tensors", err);
}

static tsr_status read_file(tsr_source *source, const tsr_file *file, tsr_error *err) {
    outline own;
    uint64_t start = 0;
    TSR_TRY(read_outline(file, &own, err));
    TSR_TRY(find_data(source, file, &own, &start, err));
    TSR_TRY(add_tensors(source, file, &own, start, err));
    tsr_buffer copy = {0}, name = {0};
    tsr_status status = add_keys(source, &own, &copy, &name);
    free(copy.data);
    free(name.data);
    return status;
}

const tsr_format tsr_format_gguf = {
    .info = {"gguf", ".gguf", .writable = true},
    .probe = probe,
    .find_part = find_part,
    .read = read_file,
    .accepts = tsr_gguf_accepts,
    .accepts_in_model = tsr_gguf_accepts_in_model,
    .write = tsr_gguf_write,
    .keeps = TSR_KEEPS_META,
    .for_llama_cpp = true,
};
