#include "formats/hdf5/object_header.h"

#define SIGNATURE "\x89HDF\r\n\x1a\n"
#define SIGNATURE_SIZE (sizeof SIGNATURE - 1)

enum { DATASPACE = 1, DATATYPE = 3, EXTERNAL_FILES = 7, LAYOUT = 8, ATTRIBUTE = 12, CONTINUATION = 16 }; /* Messages. */
enum { SHARED = 2 };                                               /* A message's flag. */
enum { HAS_ORDER = 4, HAS_PHASES = 16, HAS_TIMES = 32 };           /* A version 2 header's flags. */
enum { FLOAT_CLASS = 1, COMPLEX_CLASS = 11, COMPLEX_VERSION = 5 }; /* Datatypes. */
enum { COMPACT, CONTIGUOUS };                                      /* Layouts. */
enum { WORD = 8, MOST_BLOCKS = 1024, CHECKSUM_SIZE = 4, NO_SHAPE = 2 };

/* A header is a list of messages, in blocks that lead to one another. */
typedef struct {
    tsr_reader file;
    bool is_version_2, has_order;
    unsigned blocks;
    uint64_t attributes;
    bool is_external;
    tsr_reader dataspace, datatype, layout;
} header;

/* The signature follows a user block, such as MATLAB's, of no bytes or a power of two from 512. */
tsr_reader tsr_hdf5_address_space(const tsr_file *file) {
    for (size_t at = 0; at + SIGNATURE_SIZE <= file->size && at <= 16 * TSR_MIB; at = tsr_max(2 * at, 512))
        if (memcmp(file->data + at, SIGNATURE, SIGNATURE_SIZE) == 0)
            return (tsr_reader){.base = file->data + at, .size = file->size - at, .origin = at};
    return (tsr_reader){0};
}

/* ---- Finding messages. A failure only means that the object is not one to read here, so none has words. ---- */

/* Whether addresses and lengths have 8 bytes, as they do unless the writer asks otherwise. */
static bool has_usual_words(tsr_reader file) {
    uint8_t version = 0;
    uint16_t sizes = 0;
    return tsr_reader_skip(&file, "", SIGNATURE_SIZE) == TSR_OK && tsr_read_u8(&file, "", &version) == TSR_OK &&
           tsr_reader_skip(&file, "", version < 2 ? 4 : 0) == TSR_OK && tsr_read_u16(&file, "", &sizes) == TSR_OK &&
           sizes == (WORD << 8 | WORD);
}

/* The bytes that an address and a length, next in `message`, point to. */
static tsr_status follow(tsr_reader file, tsr_reader *message, tsr_reader *out) {
    uint64_t address = 0, size = 0;
    TSR_TRY(tsr_read_u64(message, "", &address));
    TSR_TRY(tsr_read_u64(message, "", &size));
    TSR_TRY(tsr_reader_seek(&file, "", size > 0 ? address : 0));
    return tsr_read_part(&file, "", size, out);
}

static tsr_status read_block(header *h, tsr_reader block);

static tsr_status read_continuation(header *h, tsr_reader message) {
    tsr_reader block;
    if (++h->blocks > MOST_BLOCKS)
        return TSR_ERR_LIMIT;
    TSR_TRY(follow(h->file, &message, &block));
    if (h->is_version_2) {
        TSR_TRY(tsr_reader_skip(&block, "", strlen("OCHK")));
        TSR_TRY(tsr_read_part(&block, "", tsr_reader_left(&block) - CHECKSUM_SIZE, &block));
    }
    return read_block(h, block);
}

static tsr_status read_block(header *h, tsr_reader block) {
    unsigned type_width = h->is_version_2 ? 1 : 2, after_flags = !h->is_version_2 ? 3 : h->has_order ? 2 : 0;
    while (tsr_reader_left(&block) >= type_width + 3 + after_flags) {
        uint64_t type = 0;
        uint16_t size = 0;
        uint8_t flags = 0;
        tsr_reader message;
        TSR_TRY(tsr_read_uint(&block, "", type_width, &type));
        TSR_TRY(tsr_read_u16(&block, "", &size));
        TSR_TRY(tsr_read_u8(&block, "", &flags));
        TSR_TRY(tsr_reader_skip(&block, "", after_flags));
        TSR_TRY(tsr_read_part(&block, "", size, &message));
        h->attributes += type == ATTRIBUTE;
        h->is_external |= type == EXTERNAL_FILES;
        if (type == CONTINUATION)
            TSR_TRY(read_continuation(h, message));
        else if (!(flags & SHARED) && (type == DATASPACE || type == DATATYPE || type == LAYOUT))
            *(type == DATASPACE ? &h->dataspace : type == DATATYPE ? &h->datatype : &h->layout) = message;
    }
    return TSR_OK;
}

static tsr_status read_header(header *h, uint64_t address) {
    tsr_reader at = h->file, block;
    const uint8_t *start = NULL;
    uint64_t size = 0;
    TSR_TRY(tsr_reader_seek(&at, "", address));
    TSR_TRY(tsr_read_bytes(&at, "", 6, &start));
    if ((h->is_version_2 = memcmp(start, "OHDR\2", 5) == 0)) {
        uint8_t flags = start[5];
        h->has_order = flags & HAS_ORDER;
        TSR_TRY(tsr_reader_skip(&at, "", (flags & HAS_TIMES ? 16 : 0) + (flags & HAS_PHASES ? 4 : 0)));
        TSR_TRY(tsr_read_uint(&at, "", 1U << (flags & 3), &size));
    } else if (start[0] == 1) { /* Version, 0, message count (2), reference count (4), size (4), padding (4). */
        TSR_TRY(tsr_reader_skip(&at, "", 2));
        TSR_TRY(tsr_read_uint(&at, "", 4, &size));
        TSR_TRY(tsr_reader_skip(&at, "", 4));
    }
    TSR_TRY(tsr_read_part(&at, "", size, &block));
    return read_block(h, block);
}

/* ---- Reading messages ---- */

/* A complex type is a head of 8 bytes, and then the type of its two parts. That must be an IEEE float in every detail:
 * class and version, flags (3), size (4), bit offset (2), precision (2), the place and width of the exponent and of the
 * mantissa, and bias (4). */
static tsr_status read_datatype(tsr_reader message, tsr_entry *entry) {
    static const struct {
        uint8_t size, exponent_bits, mantissa_bits;
        uint16_t bias;
        tsr_dtype dtype;
    } parts[] = {{2, 5, 10, 15, TSR_DTYPE_C32}, {4, 8, 23, 127, TSR_DTYPE_C64}, {8, 11, 52, 1023, TSR_DTYPE_C128}};
    enum { RECTANGULAR_PAIR = 1, BIG_ENDIAN_FLAG = 1, IMPLIED_ONE = 0x20 };
    const uint8_t *type = NULL;
    TSR_TRY(tsr_read_bytes(&message, "", 28, &type));
    for (size_t i = 0; i < TSR_COUNT_OF(parts); i++) {
        uint8_t size = parts[i].size, bits = 8 * size, exponent = parts[i].exponent_bits, low = parts[i].mantissa_bits;
        uint8_t version = type[8] & 0xF0, order = type[9] & BIG_ENDIAN_FLAG;
        // clang-format off
        const uint8_t expected[28] = {
            COMPLEX_VERSION << 4 | COMPLEX_CLASS, RECTANGULAR_PAIR, 0, 0, 2 * size, 0, 0, 0,
            version | FLOAT_CLASS, IMPLIED_ONE | order, bits - 1, 0, size, 0, 0, 0,
            0, 0, bits, 0, low, exponent, 0, low, (uint8_t)parts[i].bias, (uint8_t)(parts[i].bias >> 8), 0, 0};
        // clang-format on
        if (memcmp(type, expected, sizeof expected) == 0) {
            entry->dtype = parts[i].dtype;
            entry->adjust = order ? TSR_ADJUST_SWAP : 0;
            return TSR_OK;
        }
    }
    return TSR_ERR_UNSUPPORTED;
}

static tsr_status read_dataspace(tsr_reader message, tsr_hdf5_complex *out) {
    const uint8_t *head = NULL; /* Version, rank, flags, and in version 2 the kind. */
    TSR_TRY(tsr_read_bytes(&message, "", 4, &head));
    if (head[1] > TSR_MAX_RANK || !(head[0] == 1 || (head[0] == 2 && head[3] < NO_SHAPE)))
        return TSR_ERR_UNSUPPORTED;
    TSR_TRY(tsr_reader_skip(&message, "", head[0] == 1 ? 4 : 0));
    out->entry.rank = head[1];
    out->entry.shape = out->shape;
    for (uint32_t axis = 0; axis < out->entry.rank; axis++)
        TSR_TRY(tsr_read_u64(&message, "", &out->shape[axis]));
    return TSR_OK;
}

static tsr_status find_values(header *h, tsr_hdf5_complex *out) {
    tsr_entry *entry = &out->entry;
    const uint8_t *head = NULL; /* Version and class. */
    tsr_reader values;
    uint16_t size = 0;
    TSR_TRY(read_datatype(h->datatype, entry));
    TSR_TRY(read_dataspace(h->dataspace, out));
    TSR_TRY(tsr_payload_size(entry->dtype, entry->rank, entry->shape, &entry->size, NULL));
    TSR_TRY(tsr_read_bytes(&h->layout, "", 2, &head));
    if (head[0] < 3 || head[0] > 5 || head[1] > CONTIGUOUS || h->is_external)
        return TSR_ERR_UNSUPPORTED;
    if (head[1] == COMPACT)
        TSR_TRY(tsr_read_u16(&h->layout, "", &size));
    TSR_TRY(head[1] == COMPACT ? tsr_read_part(&h->layout, "", size, &values) : follow(h->file, &h->layout, &values));
    entry->data = values.size == entry->size ? values.base : NULL;
    return TSR_OK;
}

bool tsr_hdf5_read_complex(const tsr_file *file, uint64_t address, tsr_hdf5_complex *out) {
    header h = {.file = tsr_hdf5_address_space(file)};
    if (!has_usual_words(h.file) || read_header(&h, address) != TSR_OK || h.datatype.size == 0 ||
        (h.datatype.base[0] & 0x0F) != COMPLEX_CLASS)
        return false;
    *out = (tsr_hdf5_complex){.is_dataset = h.layout.size > 0, .attributes = h.attributes};
    (void)find_values(&h, out);
    return true;
}
