/* Reads a ztensor file's footer and manifest. */
#include <xxhash.h>

#include "formats/import/parts.h"
#include "formats/import/source_files.h"
#include "formats/import/unread.h"
#include "formats/syntax/message.h"
#include "formats/syntax/path.h"
#include "formats/ztensor/attributes.h"
#include "formats/ztensor/blob.h"
#include "formats/ztensor/types.h"
#include "formats/ztensor/write.h"

#define MAGIC_1 "ZTEN1000"
#define MAGIC_0 "ZTEN0001"
enum { MAGIC_SIZE = 8, ALIGNMENT_1 = 64, MAX_PARTS = 64, MAX_SHARDS = 65536 };

typedef struct {
    tsr_source *source;
    const tsr_file *file;
    tsr_error *err;
    bool v2;
    uint64_t blobs_end;
    uint64_t last_blob_end; /* Of those in this file that the manifest has named so far. */
    tsr_zt_blob *shards;    /* Whole files, in the order of their names. */
    size_t shard_count;
    uint64_t measurable;      /* How many more bytes may be decoded just to learn a size. */
    uint64_t unknown_digests; /* A count, for a remark. */
} parser;

typedef struct {
    tsr_text name, layout;
    uint32_t rank;
    uint64_t shape[TSR_MAX_RANK];
    tsr_cbor_member attributes;
} object;

typedef struct {
    tsr_text name, storage, logical, encoding;
    uint64_t offset; /* Of its map. */
    bool is_zstd, is_sized;
    tsr_zt_blob blob;
} part;

static int compare_shards(const void *left, const void *right) {
    return tsr_text_compare(((const tsr_zt_blob *)left)->name, ((const tsr_zt_blob *)right)->name);
}

/* Shard "s" of "m.zt" is the file "m-s.zt". */
static tsr_status open_shard(const parser *zt, tsr_text name, tsr_reader map, tsr_zt_blob *out) {
    tsr_cbor_member size = {.key = "size"}, digest = {.key = "digest"};
    *out = (tsr_zt_blob){.name = name};
    TSR_TRY(tsr_cbor_members(map, "shard", (tsr_cbor_member *[]){&size, &digest}, 2));
    TSR_TRY(tsr_cbor_number(size, &out->stored_size));
    TSR_TRY(tsr_zt_parse_digest(digest, &out->digest));

    const char *stem = tsr_base_name(zt->file->path), *suffix = strrchr(stem, '.');
    tsr_joined_name file_name = {0};
    tsr_name_append(&file_name, (tsr_text){stem, suffix ? (size_t)(suffix - stem) : strlen(stem)});
    tsr_name_append(&file_name, TSR_TEXT("-"));
    tsr_name_append(&file_name, name);
    tsr_name_append(&file_name, TSR_TEXT(".zt"));
    const tsr_file *file = NULL;
    TSR_TRY(tsr_source_open_sibling(zt->source, zt->file, file_name.data, file_name.size, &file, zt->err));
    if (file->size != out->stored_size)
        return TSR_FAIL_AT(zt->err, TSR_ERR_FORMAT, "shard", map.origin,
                           "has the size %" PRIu64 ", but %s has %zu bytes", out->stored_size, file->path, file->size);
    out->stored = file->data;
    return TSR_OK;
}

static tsr_status count_entries(tsr_cbor_member map, size_t limit, size_t *out) {
    tsr_cbor_item head;
    tsr_text key;
    tsr_reader value;
    TSR_TRY(tsr_cbor_open(&map, TSR_CBOR_MAP, &head));
    for (*out = 0; tsr_cbor_more(&map.at, &head); ++*out) {
        if (*out == limit)
            return TSR_FAIL_AT(map.at.err, TSR_ERR_LIMIT, map.key, head.offset,
                               "has more than %zu entries; save it as several objects or files", limit);
        TSR_TRY(tsr_cbor_entry(&map.at, map.key, &key, &value));
    }
    return TSR_OK;
}

static tsr_status open_shards(parser *zt, tsr_cbor_member shards) {
    tsr_cbor_item head;
    TSR_TRY(count_entries(shards, MAX_SHARDS, &zt->shard_count));
    TSR_TRY(tsr_cbor_open(&shards, TSR_CBOR_MAP, &head));
    if (!(zt->shards = tsr_source_alloc(zt->source, (zt->shard_count + 1) * sizeof *zt->shards)))
        return tsr_out_of_memory(zt->err);
    for (size_t i = 0; i < zt->shard_count; i++) {
        tsr_text name;
        tsr_reader map;
        TSR_TRY(tsr_cbor_entry(&shards.at, shards.key, &name, &map));
        TSR_TRY(open_shard(zt, name, map, &zt->shards[i]));
    }
    qsort(zt->shards, zt->shard_count, sizeof *zt->shards, compare_shards);
    return TSR_OK;
}

/* Reads an array of at most `capacity` numbers. The count goes one further if there are more. */
static tsr_status read_numbers(tsr_cbor_member array, uint64_t *numbers, uint32_t capacity, uint32_t *count) {
    tsr_cbor_item head, item;
    TSR_TRY(tsr_cbor_open(&array, TSR_CBOR_ARRAY, &head));
    for (*count = 0; *count <= capacity && tsr_cbor_more(&array.at, &head); ++*count) {
        TSR_TRY(tsr_cbor_expect(&array.at, array.key, TSR_CBOR_UNSIGNED, &item));
        if (*count < capacity)
            numbers[*count] = item.value;
    }
    return TSR_OK;
}

static tsr_status read_place_2(const parser *zt, tsr_reader map, tsr_zt_blob *blob) {
    tsr_cbor_member range = {.key = "blob"}, shard = {.key = "shard"};
    uint64_t numbers[2];
    uint32_t count = 0;
    TSR_TRY(tsr_cbor_members(map, "part", (tsr_cbor_member *[]){&range, &shard}, 2));
    TSR_TRY(read_numbers(range, numbers, 2, &count));
    if (count != 2)
        return TSR_FAIL_AT(zt->err, TSR_ERR_FORMAT, range.key, range.at.origin, "is not an offset and a length");
    blob->offset = numbers[0];
    blob->stored_size = numbers[1];
    if (shard.at.size == 0)
        return TSR_OK;
    tsr_zt_blob key = {0};
    TSR_TRY(tsr_cbor_text(shard, &key.name));
    if (!zt->shards || !(blob->shard = bsearch(&key, zt->shards, zt->shard_count, sizeof key, compare_shards)))
        return TSR_FAIL_AT(zt->err, TSR_ERR_FORMAT, shard.key, shard.at.origin, "is '%.*s', which is not in shards",
                           TSR_SHOW_TEXT(key.name));
    return TSR_OK;
}

static tsr_status read_place_1(tsr_reader map, tsr_zt_blob *blob) {
    tsr_cbor_member offset = {.key = "offset"}, length = {.key = "length"};
    TSR_TRY(tsr_cbor_members(map, "part", (tsr_cbor_member *[]){&offset, &length}, 2));
    TSR_TRY(tsr_cbor_number(offset, &blob->offset));
    return tsr_cbor_number(length, &blob->stored_size);
}

static tsr_status locate(const parser *zt, tsr_reader map, tsr_zt_blob *blob) {
    TSR_TRY(zt->v2 ? read_place_2(zt, map, blob) : read_place_1(map, blob));
    uint64_t alignment = zt->v2 ? TSR_ZT_ALIGNMENT : ALIGNMENT_1;
    blob->stored = zt->file->data;
    if (blob->stored_size == 0)
        return TSR_OK;
    if (blob->offset == 0 || blob->offset % alignment != 0)
        return TSR_FAIL_AT(zt->err, TSR_ERR_FORMAT, "part", map.origin,
                           "has the offset %" PRIu64 ", expected a positive multiple of %" PRIu64, blob->offset,
                           alignment);
    tsr_reader file = blob->shard ? tsr_reader_over(blob->shard->stored, blob->shard->stored_size, zt->err)
                                  : tsr_reader_over(zt->file->data, zt->blobs_end, zt->err);
    TSR_TRY(tsr_reader_seek(&file, "blob", blob->offset));
    return tsr_read_bytes(&file, "blob", blob->stored_size, &blob->stored);
}

static tsr_status read_part(parser *zt, tsr_reader map, part *out) {
    tsr_cbor_member dtype = {.key = "dtype"}, type = {.key = "type"}, encoding = {.key = "encoding"};
    tsr_cbor_member digest = {.key = "digest"}, size = {.key = zt->v2 ? "decoded_length" : "uncompressed_length"};
    tsr_zt_blob *blob = &out->blob;
    out->offset = map.origin;
    TSR_TRY(tsr_cbor_members(map, "part", (tsr_cbor_member *[]){&dtype, &type, &encoding, &digest, &size}, 5));
    TSR_TRY(tsr_cbor_text(dtype, &out->storage));
    TSR_TRY(tsr_cbor_optional_text(type, &out->logical));
    TSR_TRY(tsr_cbor_optional_text(encoding, &out->encoding));
    TSR_TRY(tsr_zt_parse_digest(digest, &blob->digest));
    TSR_TRY(locate(zt, map, blob));
    if (!blob->shard && blob->offset <= zt->blobs_end)
        zt->last_blob_end = tsr_max(zt->last_blob_end, blob->offset + blob->stored_size);
    zt->unknown_digests += digest.at.size && !blob->digest.algorithm;

    if (tsr_text_is(out->encoding, "raw"))
        out->encoding = TSR_TEXT("");
    out->is_zstd = tsr_text_is(out->encoding, zt->v2 ? "zt.zstd-seekable/1" : "zstd");
    out->is_sized = !out->is_zstd || zt->v2 || size.at.size; /* Version 1.1 does not state the size. */
    blob->digest_is_of_decoded = out->is_zstd && zt->v2;
    blob->size = blob->stored_size;
    return out->is_zstd && out->is_sized ? tsr_cbor_number(size, &blob->size) : TSR_OK;
}

/* The ggml type of a layout such as "gguf.q4_k/1", or u8 for any other. */
static tsr_dtype block_type(tsr_text layout) {
    tsr_joined_name name = {0};
    tsr_dtype dtype = TSR_DTYPE_U8;
    if (!tsr_text_take(&layout, "gguf.") || layout.size < 2 || memcmp(layout.data + layout.size - 2, "/1", 2) != 0)
        return TSR_DTYPE_U8;
    tsr_name_append(&name, (tsr_text){layout.data, layout.size - 2});
    bool known =
        tsr_dtype_parse(name.data, &dtype, NULL) == TSR_OK && tsr_dtype_describe(dtype)->kind == TSR_KIND_BLOCK;
    return known ? dtype : TSR_DTYPE_U8;
}

/* Gives a whole tensor the object's shape, which its part must fill exactly. */
static tsr_status shape_whole(const parser *zt, const object *owner, part *found, tsr_entry *entry) {
    entry->rank = owner->rank;
    entry->shape = owner->shape;
    if (tsr_payload_size(entry->dtype, entry->rank, entry->shape, &entry->size, NULL) != TSR_OK)
        return TSR_FAIL_AT(zt->err, TSR_ERR_SHAPE, "part", found->offset,
                           "belongs to '%.*s', whose shape overflows or splits a block", TSR_SHOW_TEXT(owner->name));
    if (found->is_sized && found->blob.size != entry->size)
        return TSR_FAIL_AT(zt->err, TSR_ERR_SHAPE, "part", found->offset,
                           "has %" PRIu64 " bytes, but the shape of '%.*s' needs %" PRIu64, found->blob.size,
                           TSR_SHOW_TEXT(owner->name), entry->size);
    found->blob.size = entry->size;
    return TSR_OK;
}

/* The manifest gives a part no shape of its own, so it becomes a vector. */
static tsr_status shape_part(parser *zt, part *found, uint64_t *length, tsr_entry *entry) {
    const tsr_dtype_info *info = tsr_dtype_describe(entry->dtype);
    if (!found->is_sized) {
        TSR_TRY(tsr_zt_measure(&found->blob, zt->measurable, zt->err));
        zt->measurable -= found->blob.size;
    }
    entry->size = found->blob.size;
    if (entry->size % info->unit_bytes != 0 || entry->size > INT64_MAX)
        return TSR_FAIL_AT(zt->err, TSR_ERR_SHAPE, "part", found->offset,
                           "has %" PRIu64 " bytes, which is no whole number of %s values", entry->size, info->name);
    *length = entry->size / info->unit_bytes * info->unit_values;
    entry->rank = 1;
    entry->shape = length;
    return TSR_OK;
}

static tsr_status add_blob(const parser *zt, const part *found, tsr_entry *entry) {
    bool has_digest = found->blob.digest.algorithm || found->blob.shard;
    if (has_digest || found->is_zstd) {
        if (!(entry->context = tsr_source_alloc(zt->source, sizeof found->blob)))
            return tsr_out_of_memory(zt->err);
        memcpy(entry->context, &found->blob, sizeof found->blob);
    }
    entry->check = has_digest ? tsr_zt_check : NULL;
    entry->produce = found->is_zstd ? tsr_zt_produce : NULL;
    entry->data = found->is_zstd ? NULL : found->blob.stored;
    return tsr_source_add(zt->source, entry, zt->err);
}

static tsr_status add_part(parser *zt, const object *owner, part *found, bool is_alone) {
    const tsr_zt_type *type = tsr_zt_find_type(found->storage, found->logical);
    tsr_dtype blocks = type && type->dtype == TSR_DTYPE_U8 ? block_type(owner->layout) : TSR_DTYPE_U8;
    bool is_whole =
        is_alone && tsr_text_is(found->name, "data") && (tsr_text_is(owner->layout, "dense") || blocks != TSR_DTYPE_U8);
    tsr_joined_name name = {0};
    tsr_name_append(&name, owner->name);
    if (!is_whole) {
        tsr_name_append(&name, TSR_TEXT("."));
        tsr_name_append(&name, found->name);
    }
    if (!type)
        return tsr_source_unsupported(zt->source, name.data, name.size, zt->err, "its type, %.*s%s%.*s, is unknown",
                                      TSR_SHOW_TEXT(found->logical), found->logical.size ? " over " : "",
                                      TSR_SHOW_TEXT(found->storage));
    if (found->encoding.size && !found->is_zstd)
        return tsr_source_unsupported(zt->source, name.data, name.size, zt->err, "its encoding, %.*s, is unknown",
                                      TSR_SHOW_TEXT(found->encoding));

    bool is_ggml = is_whole && blocks != TSR_DTYPE_U8;
    tsr_entry entry = {.name = name.data, .name_size = name.size, .dtype = is_ggml ? blocks : type->dtype};
    uint64_t length = 0;
    TSR_TRY(is_whole ? shape_whole(zt, owner, found, &entry) : shape_part(zt, found, &length, &entry));
    TSR_TRY(add_blob(zt, found, &entry));
    TSR_TRY(tsr_zt_read_attributes(zt->source, TSR_META_LAST_TENSOR, owner->attributes, is_ggml));
    return is_whole ? TSR_OK
                    : tsr_source_mark_part(zt->source, found->name, owner->layout, owner->rank, owner->shape, zt->err);
}

static tsr_status add_object(parser *zt, tsr_text name, tsr_reader map) {
    object owner = {.name = name, .attributes.key = "attributes"};
    tsr_cbor_member shape = {.key = "shape"}, layout = {.key = zt->v2 ? "layout" : "format"};
    tsr_cbor_member parts = {.key = zt->v2 ? "parts" : "components"};
    size_t count = 0;
    TSR_TRY(tsr_cbor_members(map, "object", (tsr_cbor_member *[]){&shape, &layout, &parts, &owner.attributes}, 4));
    TSR_TRY(read_numbers(shape, owner.shape, TSR_MAX_RANK, &owner.rank));
    TSR_TRY(tsr_cbor_text(layout, &owner.layout));
    TSR_TRY(count_entries(parts, MAX_PARTS, &count));
    if (count == 0)
        return TSR_FAIL_AT(zt->err, TSR_ERR_FORMAT, parts.key, parts.at.origin, "is empty");
    if (owner.rank > TSR_MAX_RANK)
        return tsr_source_unsupported(zt->source, name.data, name.size, zt->err, "its rank is over 32");

    tsr_cbor_item head;
    TSR_TRY(tsr_cbor_open(&parts, TSR_CBOR_MAP, &head));
    for (size_t i = 0; i < count; i++) {
        part found = {0};
        tsr_reader part_map;
        TSR_TRY(tsr_cbor_entry(&parts.at, parts.key, &found.name, &part_map));
        TSR_TRY(read_part(zt, part_map, &found));
        TSR_TRY(add_part(zt, &owner, &found, count == 1));
    }
    return TSR_OK;
}

static tsr_status check_version_1(tsr_cbor_member version, tsr_cbor_member objects) {
    tsr_text text;
    TSR_TRY(tsr_cbor_text(version, &text));
    tsr_text minor = text;
    if (!tsr_text_take(&minor, "1.") || (objects.at.size == 0 && tsr_text_take(&minor, "0")))
        return TSR_FAIL_AT(version.at.err, TSR_ERR_UNSUPPORTED, version.key, version.at.origin,
                           "is '%.*s', expected 1.1 or 1.2", TSR_SHOW_TEXT(text));
    return TSR_OK;
}

static tsr_status read_manifest(parser *zt, tsr_reader manifest) {
    tsr_cbor_member objects = {.key = "objects"}, attributes = {.key = "attributes"};
    tsr_cbor_member shards = {.key = "shards"}, version = {.key = "version"};
    TSR_TRY(tsr_cbor_members(manifest, "manifest", (tsr_cbor_member *[]){&objects, &attributes, &shards, &version}, 4));
    if (!zt->v2)
        TSR_TRY(check_version_1(version, objects));
    else if (shards.at.size)
        TSR_TRY(open_shards(zt, shards));
    TSR_TRY(tsr_zt_read_attributes(zt->source, TSR_META_COLLECTION, attributes, false));

    tsr_cbor_item head;
    TSR_TRY(tsr_cbor_open(&objects, TSR_CBOR_MAP, &head));
    while (tsr_cbor_more(&objects.at, &head)) {
        tsr_text name;
        tsr_reader map;
        TSR_TRY(tsr_cbor_entry(&objects.at, objects.key, &name, &map));
        TSR_TRY(add_object(zt, name, map));
    }
    if (zt->unknown_digests)
        tsr_source_remark(zt->source, "did not check %" PRIu64 " digest%s of an unknown kind", zt->unknown_digests,
                          tsr_plural(zt->unknown_digests));
    return TSR_OK;
}

static tsr_status take_manifest(const parser *zt, uint64_t offset, uint64_t size, tsr_reader *out) {
    if (size > TSR_LIMIT_HEADER)
        return TSR_FAIL_AT(zt->err, TSR_ERR_LIMIT, "footer", zt->blobs_end,
                           "gives a manifest of %" PRIu64 " bytes, over the limit of %" PRIu64
                           "; save it in several files",
                           size, TSR_LIMIT_HEADER);
    tsr_reader file = tsr_reader_over(zt->file->data, zt->blobs_end, zt->err);
    TSR_TRY(tsr_reader_seek(&file, "manifest", offset));
    return tsr_read_part(&file, "manifest", size, out);
}

static tsr_status find_manifest_2(const parser *zt, const tsr_zt_footer *footer, tsr_reader *out) {
    if (footer->version != TSR_ZT_VERSION)
        return TSR_FAIL_AT(zt->err, TSR_ERR_UNSUPPORTED, "footer", zt->blobs_end, "has version %" PRIu32 ", expected 2",
                           footer->version);
    if (!footer->manifest_offset && !footer->manifest_size && !footer->manifest_hash)
        return TSR_FAIL_AT(zt->err, TSR_ERR_UNSUPPORTED, "footer", zt->blobs_end,
                           "marks a shard with no manifest: import the file that names it");
    TSR_TRY(take_manifest(zt, footer->manifest_offset, footer->manifest_size, out));
    uint64_t hash = XXH3_64bits(out->base, out->size);
    if (hash != footer->manifest_hash)
        return TSR_FAIL_AT(zt->err, TSR_ERR_FORMAT, "manifest", out->origin,
                           "has the digest xxh3:%016" PRIx64 ", expected %016" PRIx64, hash, footer->manifest_hash);
    return TSR_OK;
}

static bool starts_with(const tsr_file *file, const char *magic) {
    return file->size >= MAGIC_SIZE && memcmp(file->data, magic, MAGIC_SIZE) == 0;
}

static tsr_status find_manifest(parser *zt, tsr_reader *out) {
    const tsr_file *file = zt->file;
    if (starts_with(file, MAGIC_0))
        return TSR_FAIL_AT(zt->err, TSR_ERR_UNSUPPORTED, "magic", 0, "is that of version 0.1, expected 1.1, 1.2 or 2");
    if (!zt->v2 && !starts_with(file, MAGIC_1))
        return TSR_FAIL_AT(zt->err, TSR_ERR_FORMAT, "magic", 0, "is not ztensor's");
    tsr_zt_footer footer;
    size_t footer_size = zt->v2 ? sizeof footer : sizeof footer.manifest_size + MAGIC_SIZE;
    if (file->size < MAGIC_SIZE + footer_size ||
        memcmp(file->data + file->size - MAGIC_SIZE, file->data, MAGIC_SIZE) != 0)
        return TSR_FAIL_AT(zt->err, TSR_ERR_TRUNCATED, "closing magic", file->size - MAGIC_SIZE,
                           "is missing: the file is truncated or damaged");
    zt->blobs_end = file->size - footer_size;
    if (zt->v2) {
        memcpy(&footer, file->data + zt->blobs_end, sizeof footer);
        return find_manifest_2(zt, &footer, out);
    }
    uint64_t size = 0;
    memcpy(&size, file->data + zt->blobs_end, sizeof size);
    return take_manifest(zt, zt->blobs_end - tsr_min(size, zt->blobs_end - MAGIC_SIZE), size, out);
}

/* Version 1 finds its manifest from the end of the file, and its blobs from the start. In two files that were joined,
 * the second's manifest would describe the first's bytes. Only padding may lie between the blobs and their own
 * manifest. */
static tsr_status check_not_joined_1(const parser *zt, uint64_t manifest) {
    uint64_t end = tsr_max(zt->last_blob_end, MAGIC_SIZE);
    if (manifest <= end + ALIGNMENT_1)
        return TSR_OK;
    bool is_padding = manifest % TSR_ZT_ALIGNMENT == 0 && manifest - end < 64 * TSR_KIB;
    for (uint64_t at = end; is_padding && at < manifest; at++)
        is_padding = zt->file->data[at] == 0;
    return is_padding ? TSR_OK
                      : TSR_FAIL_AT(zt->err, TSR_ERR_FORMAT, "manifest", manifest,
                                    "describes only the first %" PRIu64 " bytes: were two files joined?", end);
}

static tsr_status read_ztensor(tsr_source *source, const tsr_file *file, tsr_error *err) {
    parser zt = {.source = source, .file = file, .err = err, .v2 = starts_with(file, TSR_ZT_MAGIC)};
    zt.measurable = TSR_LIMIT_FREE_BYTES + file->size * TSR_LIMIT_EXPANSION;
    tsr_reader manifest;
    TSR_TRY(find_manifest(&zt, &manifest));
    TSR_TRY(read_manifest(&zt, manifest));
    if (!zt.v2)
        return check_not_joined_1(&zt, manifest.origin);
    uint64_t end = tsr_max(zt.last_blob_end, manifest.origin + manifest.size);
    return tsr_source_check_gap(source, file, end, zt.blobs_end - end, err);
}

static tsr_match probe(const tsr_file *file) {
    bool matches = starts_with(file, TSR_ZT_MAGIC) || starts_with(file, MAGIC_1) || starts_with(file, MAGIC_0);
    return matches ? TSR_MATCH_SURE : TSR_MATCH_NO;
}

const tsr_format tsr_format_ztensor = {
    .info = {.name = "ztensor", .suffixes = ".zt", .writable = true},
    .probe = probe,
    .read = read_ztensor,
    .accepts = tsr_zt_accepts,
    .write = tsr_zt_write,
    .keeps = TSR_KEEPS_META | TSR_KEEPS_TENSOR_META,
};
