#include "store/format/pack.h"

#include "base/hash.h"
#include "store/format/keys.h"
#include "store/format/side_file.h"
#include "tsrdb_parts.h"

_Static_assert(TSR_PACK_START == TSR_PACK_PREAMBLE, "as the public header says");

/* The magic, the checksum, what it covers and the version stay as they are in every version of the format. */
enum { CHECKSUM_AT = 8, COVERED_FROM = 16 };
enum { FILE_SIZE_AT = 40 };
enum { MIN_SEGMENT_RECORD = 12, MIN_ENTRY = 3 };
#define MAX_SEGMENT TSR_MIB
static const char magic[8] = {'\x89', 'T', 'S', 'R', 'P', 'K', '\r', '\n'};

static uint64_t checksum_of(const uint8_t *preamble) {
    return tsr_hash(preamble + COVERED_FROM, TSR_PACK_PREAMBLE - COVERED_FROM);
}

static bool starts_with_magic(tsr_bytes start) {
    return memcmp(start.data, magic, tsr_min(start.size, sizeof magic)) == 0;
}

/* The checksum tells a pack whose magic is damaged. */
bool tsr_starts_as_pack(const void *data, size_t size) {
    tsr_bytes start = tsr_bytes_of(data, data ? size : 0);
    return (start.size > 0 && starts_with_magic(start)) ||
           (start.size >= TSR_PACK_PREAMBLE && tsr_load_word(start.data + CHECKSUM_AT) == checksum_of(start.data));
}

void tsr_pack_preamble_encode(uint8_t *out, const tsr_pack_preamble *preamble) {
    const uint64_t covered[] = {TSR_PACK_VERSION,     0, 0, preamble->file_size, preamble->root_offset,
                                preamble->root_digest};
    memcpy(out, magic, sizeof magic);
    memcpy(out + COVERED_FROM, covered, sizeof covered);
    uint64_t checksum = checksum_of(out);
    memcpy(out + CHECKSUM_AT, &checksum, sizeof checksum);
}

static tsr_status damaged(const char *path, const char *how, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: %s", path, how);
}

static tsr_status wrong_length(const char *path, uint64_t found, uint64_t expected, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: it has %" PRIu64 " bytes, expected %" PRIu64 "%s", path,
                    found, expected, found < expected ? "; was its download or copy cut short?" : "");
}

tsr_status tsr_pack_preamble_decode(tsr_bytes start, uint64_t file_size, const char *path, tsr_pack_preamble *out,
                                    tsr_error *err) {
    if (!starts_with_magic(start))
        return damaged(path, "it does not start as a pack does", err);
    if (start.size < TSR_PACK_PREAMBLE)
        return damaged(path, "it ends within its first 64 bytes; was its download or copy cut short?", err);
    tsr_decoder in = tsr_decode(start);
    tsr_take_raw(&in, sizeof magic);
    if ((out->checksum = tsr_take_word(&in)) != checksum_of(start.data))
        return damaged(path, "its first 64 bytes fail their checksum", err);
    uint64_t version = tsr_take_word(&in), needed_features = tsr_take_word(&in);
    if (version != TSR_PACK_VERSION)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s has pack version %" PRIu64 ", and this tsrdb reads version %d",
                        path, version, TSR_PACK_VERSION);
    if (needed_features != 0)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s uses features %#" PRIx64 ", which need a later tsrdb", path,
                        needed_features);
    tsr_take_word(&in); /* The features that a reader may ignore. */
    out->file_size = tsr_take_word(&in);
    out->root_offset = tsr_take_word(&in);
    out->root_digest = tsr_take_word(&in);
    if (file_size != out->file_size)
        return wrong_length(path, file_size, out->file_size, err);
    if (out->root_offset < TSR_PACK_PREAMBLE || out->root_offset >= file_size ||
        file_size - out->root_offset > TSR_PACK_MAX_ROOT)
        return damaged(path, "its root is out of bounds", err);
    return TSR_OK;
}

tsr_status tsr_size_of_pack(const void *start, size_t size, const char *name, uint64_t *out, tsr_error *err) {
    TSR_NEED(start && name && out, err);
    tsr_pack_preamble preamble;
    *out = size >= TSR_PACK_PREAMBLE ? tsr_load_word((const uint8_t *)start + FILE_SIZE_AT) : 0;
    return tsr_pack_preamble_decode(tsr_bytes_of(start, size), *out, name, &preamble, err);
}

void tsr_pack_count(tsr_pack_totals *totals, tsr_bytes name, const tsr_header *header) {
    const tsr_extent *payload = tsr_header_part(header, TSR_ROLE_PAYLOAD);
    bool is_file = tsr_is_side_file(name, header);
    *(is_file ? &totals->side_files : &totals->tensors) += 1;
    *(is_file ? &totals->side_bytes : &totals->logical_bytes) += payload ? payload->size : 0;
    totals->contents += tsr_contents_term(name, header);
}

void tsr_pack_root_encode(tsr_encoder *out, const tsr_pack_root *root) {
    tsr_put_number(out, root->totals.tensors);
    tsr_put_number(out, root->totals.logical_bytes);
    tsr_put_number(out, root->totals.side_files);
    tsr_put_number(out, root->totals.side_bytes);
    tsr_put_word(out, root->totals.contents);
    tsr_put_extent(out, &root->meta);
    tsr_put_number(out, root->index_offset);
    tsr_put_number(out, root->segment_count);
    for (size_t i = 0; i < root->segment_count; i++) {
        tsr_put_bytes(out, root->segments[i].first_key);
        tsr_put_number(out, root->segments[i].entries);
        tsr_put_number(out, root->segments[i].size);
        tsr_put_word(out, root->segments[i].digest);
    }
}

static bool lies_among_extents(const tsr_extent *extent, const tsr_pack_root *root) {
    return extent->file == TSR_PACK_FILE_ID && extent->offset >= TSR_PACK_PREAMBLE &&
           tsr_extent_end(extent) <= root->index_offset;
}

/* Returns how many entries they have. */
static uint64_t take_segments(tsr_decoder *in, uint64_t root_offset, tsr_pack_root *root) {
    uint64_t offset = root->index_offset, entries = 0;
    for (size_t i = 0; i < root->segment_count; i++) {
        tsr_pack_segment *it = &root->segments[i];
        it->first_key = tsr_take_bytes(in);
        it->entries = tsr_take_number(in);
        it->offset = offset;
        it->size = tsr_take_at_most(in, MAX_SEGMENT);
        it->digest = tsr_take_word(in);
        tsr_require(in, it->entries > 0 && it->entries <= it->size / MIN_ENTRY &&
                            (i == 0 || tsr_bytes_compare(it[-1].first_key, it->first_key) < 0));
        offset += it->size;
        entries += it->entries;
    }
    tsr_require(in, offset == root_offset);
    return entries;
}

tsr_status tsr_pack_root_decode(tsr_bytes encoded, uint64_t offset, const char *path, tsr_pack_root *out,
                                tsr_error *err) {
    tsr_decoder in = tsr_decode(encoded);
    out->totals.tensors = tsr_take_at_most(&in, INT64_MAX);
    out->totals.logical_bytes = tsr_take_at_most(&in, INT64_MAX);
    out->totals.side_files = tsr_take_at_most(&in, INT64_MAX);
    out->totals.side_bytes = tsr_take_at_most(&in, INT64_MAX);
    out->totals.contents = tsr_take_word(&in);
    out->meta = tsr_take_extent(&in);
    out->index_offset = tsr_take_at_most(&in, offset);
    tsr_require(&in,
                out->index_offset >= TSR_PACK_PREAMBLE && (out->meta.size == 0 || lies_among_extents(&out->meta, out)));
    out->segment_count = tsr_take_at_most(&in, in.left / MIN_SEGMENT_RECORD);
    if (!(out->segments = calloc(out->segment_count + 1, sizeof *out->segments)))
        return tsr_out_of_memory(err);
    uint64_t entries = take_segments(&in, offset, out);
    tsr_require(&in, out->totals.tensors + out->totals.side_files <= entries);
    if (in.failed)
        return damaged(path, "its root is malformed", err);
    tsr_bytes fields;
    return tsr_take_later_fields(&in, path, &fields, err);
}

static bool is_sound_entry(tsr_pair entry, const tsr_pack_root *root) {
    if (entry.key.size == 0 || entry.key.size > 1 + TSR_MAX_NAME)
        return false;
    if (entry.key.data[0] != TSR_KEY_TENSOR)
        return true;
    const char *name = (const char *)entry.key.data + 1;
    size_t name_size = entry.key.size - 1;
    tsr_header header;
    if (memchr(name, 0, name_size) || !tsr_is_utf8(name, name_size) || !tsr_header_decode(entry.value, &header))
        return false;
    for (uint32_t i = 0; i < header.part_count; i++)
        if (!lies_among_extents(&header.parts[i], root))
            return false;
    return true;
}

bool tsr_pack_segment_decode(tsr_bytes encoded, const tsr_pack_root *root, size_t number, tsr_pair *out) {
    const tsr_pack_segment *it = &root->segments[number];
    tsr_decoder in = tsr_decode(encoded);
    for (size_t i = 0; i < it->entries && !in.failed; i++) {
        out[i].key = tsr_take_bytes(&in);
        out[i].value = tsr_take_bytes(&in);
        bool in_order = i == 0 ? tsr_bytes_compare(it->first_key, out[i].key) == 0
                               : tsr_bytes_compare(out[i - 1].key, out[i].key) < 0;
        tsr_require(&in, in_order && is_sound_entry(out[i], root));
    }
    return !in.failed && in.left == 0 &&
           (number + 1 == root->segment_count || tsr_bytes_compare(out[it->entries - 1].key, it[1].first_key) < 0);
}
