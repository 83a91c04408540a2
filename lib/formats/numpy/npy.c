/* NumPy's .npy, versions 1 to 3: a Python dict literal, then one array. */
#include "formats/numpy/npy.h"

#include <stdio.h>

#include "formats/export/job.h"
#include "formats/import/builder.h"
#include "formats/import/unread.h"
#include "formats/syntax/path.h"

#define HEADER_LIMIT TSR_MIB
#define DATA_ALIGNMENT 64

static const struct {
    const char *code, *name;
    uint8_t letter;
    tsr_dtype dtype;
} types[] = {
    {"b1", "bool", '?', TSR_DTYPE_BOOL},     {"i1", "int8", 'b', TSR_DTYPE_I8},
    {"u1", "uint8", 'B', TSR_DTYPE_U8},      {"i2", "int16", 'h', TSR_DTYPE_I16},
    {"u2", "uint16", 'H', TSR_DTYPE_U16},    {"i4", "int32", 'i', TSR_DTYPE_I32},
    {"u4", "uint32", 'I', TSR_DTYPE_U32},    {"i8", "int64", 'q', TSR_DTYPE_I64},
    {"u8", "uint64", 'Q', TSR_DTYPE_U64},    {"f2", "float16", 'e', TSR_DTYPE_F16},
    {"f4", "float32", 'f', TSR_DTYPE_F32},   {"f8", "float64", 'd', TSR_DTYPE_F64},
    {"c8", "complex64", 'F', TSR_DTYPE_C64}, {"c16", "complex128", 'D', TSR_DTYPE_C128},
};

static bool equals(const uint8_t *text, size_t size, const char *word) {
    return size == strlen(word) && memcmp(text, word, size) == 0;
}

static const char *why_unsupported(uint8_t kind) {
    switch (kind) {
    case 'O':
        return "it holds Python objects";
    case 'S':
    case 'U':
    case 'T':
        return "it holds strings";
    case 'M':
    case 'm':
        return "it holds dates or durations";
    case 'V':
        return "it holds records or untyped bytes, which is also how NumPy saves bfloat16";
    case 'f':
    case 'c':
        return "its floats are not of 16, 32 or 64 bits";
    default:
        return "its dtype is unknown";
    }
}

void tsr_npy_parse_descr(const uint8_t *text, size_t size, tsr_npy_array *array) {
    array->big_endian = size > 0 && text[0] == '>';
    if (size > 0 && text[0] && strchr("<>|=", text[0])) {
        text++;
        size--;
    }
    array->kind = size > 0 ? text[0] : 0;
    array->unsupported = why_unsupported(array->kind);
    for (size_t i = 0; i < TSR_COUNT_OF(types); i++)
        if (equals(text, size, types[i].code) || equals(text, size, types[i].name) ||
            (size == 1 && text[0] == types[i].letter)) {
            array->dtype = types[i].dtype;
            array->unsupported = NULL;
        }
}

/* ---- The dict literal ---------------------------------------------------------------------------------------- */

static int peek(const tsr_reader *text) {
    return tsr_reader_left(text) > 0 ? text->base[text->pos] : EOF;
}

static int next_token(tsr_reader *text) {
    while (peek(text) > 0 && strchr(" \t\r\n", peek(text)))
        text->pos++;
    return peek(text);
}

static bool take(tsr_reader *text, const char *token) {
    (void)next_token(text);
    if (tsr_reader_left(text) < strlen(token) || memcmp(text->base + text->pos, token, strlen(token)) != 0)
        return false;
    text->pos += strlen(token);
    return true;
}

static tsr_status expected(const tsr_reader *text, const char *field, const char *what) {
    return TSR_FAIL_AT(text->err, TSR_ERR_FORMAT, field, tsr_reader_offset(text), "is malformed: expected %s", what);
}

static tsr_status read_string(tsr_reader *text, const char *field, const uint8_t **out, size_t *size) {
    (void)take(text, "u"); /* Python 2. */
    int quote = next_token(text);
    if (quote != '\'' && quote != '"')
        return expected(text, field, "a string");
    size_t start = ++text->pos;
    while (peek(text) != quote)
        TSR_TRY(tsr_reader_skip(text, field, peek(text) == '\\' ? 2 : 1));
    *out = text->base + start;
    *size = text->pos++ - start;
    return TSR_OK;
}

static tsr_status read_descr(tsr_reader *text, tsr_npy_array *array) {
    const uint8_t *descr = NULL;
    size_t size = 0;
    if (next_token(text) != '[') {
        TSR_TRY(read_string(text, "descr", &descr, &size));
        tsr_npy_parse_descr(descr, size, array);
        return TSR_OK;
    }
    array->unsupported = "it holds records";
    size_t depth = 0;
    do {
        int token = next_token(text);
        depth += (token == '[') - (token == ']');
        TSR_TRY(token == '\'' || token == '"' ? read_string(text, "descr", &descr, &size)
                                              : tsr_reader_skip(text, "descr", 1));
    } while (depth > 0);
    return TSR_OK;
}

static tsr_status read_order(tsr_reader *text, tsr_npy_array *array) {
    array->fortran_order = take(text, "True");
    return array->fortran_order || take(text, "False") ? TSR_OK : expected(text, "fortran_order", "True or False");
}

static tsr_status read_dimension(tsr_reader *text, uint64_t *out) {
    if (next_token(text) < '0' || peek(text) > '9')
        return expected(text, "shape", "a dimension");
    int64_t value = 0;
    for (; peek(text) >= '0' && peek(text) <= '9'; text->pos++)
        if (__builtin_mul_overflow(value, 10, &value) || __builtin_add_overflow(value, peek(text) - '0', &value))
            return expected(text, "shape", "a dimension below 2^63");
    (void)take(text, "L"); /* Python 2. */
    *out = value;
    return TSR_OK;
}

static tsr_status read_shape(tsr_reader *text, tsr_npy_array *array) {
    if (!take(text, "("))
        return expected(text, "shape", "a tuple");
    for (array->rank = 0; !take(text, ")"); array->rank++) {
        if (array->rank == TSR_NPY_MAX_RANK)
            return expected(text, "shape", "at most 64 dimensions");
        TSR_TRY(read_dimension(text, &array->shape[array->rank]));
        if (!take(text, ",") && (array->rank == 0 || peek(text) != ')'))
            return expected(text, "shape", "a comma");
    }
    return TSR_OK;
}

static tsr_status read_dict(tsr_reader *text, tsr_npy_array *array) {
    static const struct {
        const char *key;
        tsr_status (*read)(tsr_reader *text, tsr_npy_array *array);
    } fields[] = {{"descr", read_descr}, {"fortran_order", read_order}, {"shape", read_shape}};
    bool seen[TSR_COUNT_OF(fields)] = {false};

    if (!take(text, "{"))
        return expected(text, "the header", "a dict");
    while (!take(text, "}")) {
        const tsr_reader at_key = *text;
        const uint8_t *key = NULL;
        size_t size = 0, field = 0;
        TSR_TRY(read_string(text, "the header", &key, &size));
        while (field < TSR_COUNT_OF(fields) && !equals(key, size, fields[field].key))
            field++;
        if (field == TSR_COUNT_OF(fields))
            return expected(&at_key, "the header", "the key descr, fortran_order or shape");
        if (!take(text, ":"))
            return expected(text, "the header", "a colon");
        TSR_TRY(fields[field].read(text, array));
        seen[field] = true;
        if (!take(text, ",") && peek(text) != '}')
            return expected(text, "the header", "a comma");
    }
    for (size_t field = 0; field < TSR_COUNT_OF(fields); field++)
        if (!seen[field])
            return TSR_FAIL_AT(text->err, TSR_ERR_FORMAT, "the header", text->origin, "lacks the key %s",
                               fields[field].key);
    return next_token(text) == EOF ? TSR_OK : expected(text, "the header", "nothing after the dict");
}

/* ---- Reading ------------------------------------------------------------------------------------------------- */

tsr_status tsr_npy_read_preamble(tsr_reader *reader, uint64_t *header_size) {
    const uint8_t *magic = NULL, *version = NULL;
    uint64_t start = tsr_reader_offset(reader);
    TSR_TRY(tsr_read_bytes(reader, "the magic", TSR_NPY_MAGIC_SIZE, &magic));
    if (memcmp(magic, TSR_NPY_MAGIC, TSR_NPY_MAGIC_SIZE) != 0)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "the magic", start, "is not \\x93NUMPY");
    TSR_TRY(tsr_read_bytes(reader, "the version", 2, &version));
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return TSR_FAIL_AT(reader->err, TSR_ERR_UNSUPPORTED, "the version", start + 6,
                           "is %u.%u, expected 1.0, 2.0 or 3.0", version[0], version[1]);
    TSR_TRY(tsr_read_uint(reader, "the header length", version[0] == 1 ? 2 : 4, header_size));
    if (*header_size > HEADER_LIMIT)
        return TSR_FAIL_AT(reader->err, TSR_ERR_LIMIT, "the header length", start + 8,
                           "is %" PRIu64 ", over the limit of %zu; the file may be damaged, so get it again",
                           *header_size, HEADER_LIMIT);
    return TSR_OK;
}

tsr_status tsr_npy_read_header(tsr_reader *reader, tsr_npy_array *array) {
    uint64_t size = 0;
    tsr_reader text;
    *array = (tsr_npy_array){0};
    TSR_TRY(tsr_npy_read_preamble(reader, &size));
    TSR_TRY(tsr_read_part(reader, "the header", size, &text));
    TSR_TRY(read_dict(&text, array));
    if (array->rank > TSR_MAX_RANK)
        array->unsupported = "its rank is over 32";
    return TSR_OK;
}

tsr_status tsr_npy_describe(tsr_npy_array *array, tsr_entry *entry, tsr_error *err) {
    entry->dtype = array->dtype;
    entry->rank = array->rank;
    entry->shape = array->shape;
    entry->adjust = array->big_endian ? TSR_ADJUST_SWAP : 0;
    TSR_TRY(tsr_payload_size(array->dtype, array->rank, array->shape, &entry->size, err));
    if (array->fortran_order && array->rank > 1 && entry->size > 0) {
        uint64_t stride = tsr_dtype_describe(array->dtype)->unit_bytes;
        for (uint32_t axis = 0; axis < array->rank; stride *= array->shape[axis++])
            array->strides[axis] = (int64_t)stride;
        entry->strides = array->strides;
    }
    return TSR_OK;
}

static bool is_at_array(const tsr_reader *reader) {
    return tsr_reader_left(reader) >= TSR_NPY_MAGIC_SIZE &&
           memcmp(reader->base + reader->pos, TSR_NPY_MAGIC, TSR_NPY_MAGIC_SIZE) == 0;
}

static tsr_match probe_npy(const tsr_file *file) {
    const tsr_reader reader = tsr_reader_over(file->data, file->size, NULL);
    return is_at_array(&reader) ? TSR_MATCH_SURE : TSR_MATCH_NO;
}

/* The size of an unsupported array is not worked out, so neither is the start of the next. */
static tsr_status skip_array(tsr_source *source, tsr_reader *reader, const char *name, const char *reason) {
    if (memmem(reader->base + reader->pos, tsr_reader_left(reader), TSR_NPY_MAGIC, TSR_NPY_MAGIC_SIZE))
        return TSR_FAIL_AT(reader->err, TSR_ERR_UNSUPPORTED, "the array", reader->pos,
                           "cannot be passed to reach the others after it: %s", reason);
    reader->pos = reader->size;
    return tsr_source_unsupported(source, name, 0, reader->err, "%s", reason);
}

static tsr_status read_array(tsr_source *source, tsr_reader *reader, const char *name) {
    tsr_npy_array array;
    TSR_TRY(tsr_npy_read_header(reader, &array));
    if (array.unsupported)
        return skip_array(source, reader, name, array.unsupported);

    tsr_entry entry = {.name = name};
    const uint8_t *data = NULL;
    TSR_TRY(tsr_npy_describe(&array, &entry, reader->err));
    TSR_TRY(tsr_read_bytes(reader, "the data", entry.size, &data));
    entry.data = data;
    return tsr_source_add(source, &entry, reader->err);
}

/* Several calls of numpy.save may write to one open file. Those of x.npy are named x, x.1, x.2 and so on. */
static tsr_status read_npy(tsr_source *source, const tsr_file *file, tsr_error *err) {
    tsr_reader reader = tsr_reader_over(file->data, file->size, err);
    const char *stem = tsr_base_name(file->path), *dot = strrchr(stem, '.');
    int stem_size = (int)(dot && dot > stem ? (size_t)(dot - stem) : strlen(stem));
    size_t count = 1;
    TSR_TRY(read_array(source, &reader, NULL));
    for (char name[2 * TSR_MAX_NAME]; is_at_array(&reader); count++) {
        (void)snprintf(name, sizeof name, "%.*s.%zu", stem_size, stem, count);
        TSR_TRY(read_array(source, &reader, name));
    }
    if (count > 1)
        tsr_source_remark(source, "%s holds %zu arrays; those after the first are numbered from '%.*s.1'", file->path,
                          count, stem_size, stem);
    return tsr_source_check_tail(source, file, reader.pos, err);
}

/* ---- Writing ------------------------------------------------------------------------------------------------- */

static const char *code_of(tsr_dtype dtype) {
    for (size_t i = 0; i < TSR_COUNT_OF(types); i++)
        if (types[i].dtype == dtype)
            return types[i].code;
    return NULL;
}

tsr_status tsr_npy_accepts(const char *name, const tsr_tensor *header, tsr_error *err) {
    (void)name;
    (void)err;
    if (header->quant)
        return TSR_ERR_QUANT;
    return code_of(header->dtype) ? TSR_OK : TSR_ERR_DTYPE;
}

size_t tsr_npy_format_any_header(const char *descr, uint32_t rank, const uint64_t *shape,
                                 char out[static TSR_NPY_HEADER_CAPACITY]) {
    enum { PREAMBLE = 10, CAPACITY = TSR_NPY_HEADER_CAPACITY };
    _Static_assert(CAPACITY > 2 * DATA_ALIGNMENT + 21 * TSR_MAX_RANK, "any shape fits");
    size_t size = PREAMBLE;
    size += snprintf(out + size, CAPACITY - size, "{'descr': '%s', 'fortran_order': False, 'shape': (", descr);
    for (uint32_t axis = 0; axis < rank; axis++)
        size += snprintf(out + size, CAPACITY - size, "%s%" PRIu64, axis ? ", " : "", shape[axis]);
    size += snprintf(out + size, CAPACITY - size, "%s), }", rank == 1 ? "," : "");

    size_t padded = tsr_align_up(size + 1, DATA_ALIGNMENT);
    memset(out + size, ' ', padded - size);
    out[padded - 1] = '\n';
    const uint16_t version_and_length[] = {1, (uint16_t)(padded - PREAMBLE)};
    memcpy(out, TSR_NPY_MAGIC, sizeof TSR_NPY_MAGIC);
    memcpy(out + TSR_NPY_MAGIC_SIZE, version_and_length, sizeof version_and_length);
    return padded;
}

size_t tsr_npy_format_header(const tsr_tensor *tensor, char out[static TSR_NPY_HEADER_CAPACITY]) {
    char descr[8];
    (void)snprintf(descr, sizeof descr, "%c%s", tsr_dtype_describe(tensor->dtype)->unit_bytes == 1 ? '|' : '<',
                   code_of(tensor->dtype));
    return tsr_npy_format_any_header(descr, tensor->rank, tensor->shape, out);
}

static tsr_status write_npy(tsr_export_job *job, tsr_error *err) {
    if (job->count != 1)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "a .npy file holds one tensor, not %zu: pick one, or write .npz",
                        job->count);
    const tsr_item *item = NULL;
    tsr_staged_file *output = NULL;
    char header[TSR_NPY_HEADER_CAPACITY];
    TSR_TRY(tsr_export_item(job, 0, &item, err));
    TSR_TRY(tsr_export_create(job, job->file_name, &output, err));
    TSR_TRY(tsr_staged_write(output, header, tsr_npy_format_header(item->tensor, header), err));
    return tsr_export_payload(job, tsr_staged_sink(output), err);
}

const tsr_format tsr_format_npy = {
    .info = {.name = "npy", .suffixes = ".npy", .writable = true},
    .probe = probe_npy,
    .read = read_npy,
    .accepts = tsr_npy_accepts,
    .write = write_npy,
};
