/* Writes a snapshot as a pack. Every offset and checksum follows from the headers, so the index is made first, in
 * memory, and the file then goes out in order. Nothing of where or when the contents were stored gets into it. */
#include <fnmatch.h>

#include "base/hash.h"
#include "store/format/pack.h"
#include "store/format/side_file.h"
#include "store/io/extent_writer.h"
#include "store/read/stack.h"

#define SEGMENT_SIZE (64 * TSR_KIB)
#define PAGE_ALIGNED_FROM TSR_MIB
#define STEP (8 * TSR_MIB) /* Between reports. */
enum { PAGE = 4096 };

/* An extent of the snapshot, and its place in the pack. */
typedef struct {
    tsr_data_file *file;
    tsr_extent from;
    uint64_t offset;
    tsr_bytes owner; /* The first name that has it, for messages. */
} placed_extent;

typedef struct {
    uint64_t names;
    uint64_t number; /* In the pack. 0 until the first name is met again. */
} tie_group;

typedef struct {
    tsr_snapshot *snap;
    tsr_pack_options options;
    tsr_sink sink;
    tsr_table ties;        /* The snapshot's number of each group, to its tie_group. */
    tsr_table tie_numbers; /* Those given out. */
    placed_extent *extents;
    size_t extent_count, extent_capacity;
    tsr_table places; /* A size and a digest, to the first of `extents` that has them. */
    tsr_bytes meta;
    tsr_encoder meta_checksums, index, tail;
    tsr_pack_root root; /* Its index_offset is the end of the extents so far. */
    size_t segment_capacity;
    uint64_t written, reported, total;
} packer;

static tsr_status blame(const packer *work, tsr_bytes name, tsr_status status, tsr_error *err) {
    if (status == TSR_OK)
        return TSR_OK;
    tsr_name text = tsr_name_of(name);
    return tsr_blame(work->snap->info.name, text.text, status, err);
}

static tsr_status read_extent(const packer *work, const placed_extent *it, uint64_t begin, uint64_t end,
                              const uint8_t **out, tsr_error *err) {
    return blame(work, it->owner, tsr_extent_read(it->file, &it->from, begin, end, out, err), err);
}

/* ---- Headers ---- */

static bool is_picked(const packer *work, tsr_bytes name, const tsr_header *header) {
    if (!work->options.glob || tsr_is_side_file(name, header))
        return true;
    tsr_name text = tsr_name_of(name);
    return fnmatch(work->options.glob, text.text, 0) == 0;
}

static tsr_status count_tie(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    packer *work = context;
    uint64_t stored = tsr_header_tie_group(header);
    tie_group group = {0};
    if (stored == 0 || !is_picked(work, name, header))
        return TSR_OK;
    tsr_table_read(&work->ties, TSR_BYTES_OF(stored), &group, sizeof group);
    group.names++;
    return tsr_table_set(&work->ties, TSR_BYTES_OF(stored), TSR_BYTES_OF(group), err);
}

/* A group is numbered after its first tensor, and not 1, 2, 3: a copy keeps the number, and tensors of two packs may
 * end up in one collection. A name that is tied to no other gets 0. */
static tsr_status number_tie(packer *work, uint64_t stored, tsr_bytes name, const tsr_header *untied, uint64_t *number,
                             tsr_error *err) {
    tie_group group = {0};
    tsr_table_read(&work->ties, TSR_BYTES_OF(stored), &group, sizeof group);
    if ((*number = group.number) != 0 || group.names < 2)
        return TSR_OK;
    group.number = tsr_contents_term(name, untied);
    while (group.number == 0 || tsr_table_get(&work->tie_numbers, TSR_BYTES_OF(group.number), NULL))
        group.number++;
    *number = group.number;
    TSR_TRY(tsr_table_set(&work->tie_numbers, TSR_BYTES_OF(group.number), TSR_NO_BYTES, err));
    return tsr_table_set(&work->ties, TSR_BYTES_OF(stored), TSR_BYTES_OF(group), err);
}

static void put_fields_in_order(tsr_encoder *out, tsr_bytes fields) {
    for (uint64_t tag = 0, next = 0;; tag = next) {
        tsr_decoder in = tsr_decode(fields);
        for (tsr_field field; tsr_take_field(&in, &field);) {
            if (field.tag == tag)
                tsr_put_field(out, tag, field.body);
            else if (field.tag > tag && (next == tag || field.tag < next))
                next = field.tag;
        }
        if (next == tag)
            return;
    }
}

/* Gives a header that tie, and its fields in order of tags. They then lie in `storage`, of TSR_MAX_HEADER bytes. */
static tsr_status retie(tsr_header *header, uint64_t tie, uint8_t *storage, tsr_error *err) {
    uint8_t scratch[TSR_MAX_HEADER];
    tsr_encoder retied = tsr_encoder_into(scratch, sizeof scratch), sorted = tsr_encoder_into(storage, TSR_MAX_HEADER);
    tsr_header_put_retied_fields(&retied, header, tie);
    put_fields_in_order(&sorted, tsr_encoded(&retied));
    header->fields = tsr_encoded(&sorted);
    return tsr_encoder_status(&retied, err);
}

/* ---- Laying out ---- */

static void append_extent(packer *work, tsr_extent *extent) {
    extent->file = TSR_PACK_FILE_ID;
    extent->offset = tsr_align_up(work->root.index_offset, extent->size >= PAGE_ALIGNED_FROM ? PAGE : TSR_ALIGNMENT);
    work->root.index_offset = tsr_extent_end(extent);
}

/* Equal checksums are only a hint, so two copies are compared. */
static tsr_status are_equal(const packer *work, const placed_extent *a, const placed_extent *b, bool *equal,
                            tsr_error *err) {
    *equal = tsr_extent_same_checksums(&a->from, &b->from);
    if (a->file == b->file && a->from.offset == b->from.offset)
        return TSR_OK;
    for (uint64_t at = 0; *equal && at < a->from.size; at += STEP) {
        uint64_t end = tsr_min(at + STEP, a->from.size);
        const uint8_t *first, *second;
        TSR_TRY(read_extent(work, a, at, end, &first, err));
        TSR_TRY(read_extent(work, b, at, end, &second, err));
        *equal = memcmp(first, second, end - at) == 0;
    }
    return TSR_OK;
}

/* Points a part to its place in the pack, which it shares with any equal part before it. */
static tsr_status place_part(packer *work, tsr_bytes owner, tsr_data_file *file, tsr_extent *part, tsr_error *err) {
    placed_extent fresh = {.file = file, .from = *part, .owner = owner};
    const uint64_t key[] = {part->size, part->digest};
    size_t earlier = 0;
    bool equal = false;
    if (tsr_table_read(&work->places, TSR_BYTES_OF(key), &earlier, sizeof earlier))
        TSR_TRY(are_equal(work, &work->extents[earlier], &fresh, &equal, err));
    else
        TSR_TRY(tsr_table_set(&work->places, TSR_BYTES_OF(key), TSR_BYTES_OF(work->extent_count), err));
    if (equal) {
        part->file = TSR_PACK_FILE_ID;
        part->offset = work->extents[earlier].offset;
        return TSR_OK;
    }
    append_extent(work, part);
    fresh.offset = part->offset;
    TSR_TRY(tsr_reserve(&work->extents, &work->extent_capacity, work->extent_count + 1, sizeof fresh, err));
    work->extents[work->extent_count++] = fresh;
    return TSR_OK;
}

/* The metadata is hashed again, since a snapshot from a token may have it in memory alone. */
static tsr_status place_meta(packer *work, tsr_error *err) {
    tsr_meta meta;
    TSR_TRY(tsr_snapshot_meta(work->snap, &meta, err));
    if (meta.count == 0)
        return TSR_OK;
    work->meta = tsr_bytes_of(meta.encoded, work->snap->manifest.meta.size);
    tsr_encoder *list = &work->meta_checksums;
    for (size_t at = 0; at < work->meta.size; at += TSR_BLOCK_SIZE)
        tsr_put_word(list, tsr_hash(work->meta.data + at, tsr_min(TSR_BLOCK_SIZE, work->meta.size - at)));
    TSR_TRY(tsr_encoder_status(list, err));
    tsr_extent *extent = &work->root.meta;
    *extent = (tsr_extent){.size = work->meta.size, .hash = TSR_HASH_XXH3_64, .block_shift = TSR_BLOCK_SHIFT};
    extent->first_block = tsr_hash(work->meta.data, tsr_min(TSR_BLOCK_SIZE, work->meta.size));
    extent->digest = tsr_extent_blocks(extent) > 1 ? tsr_hash(list->data, list->size) : extent->first_block;
    append_extent(work, extent);
    return TSR_OK;
}

static tsr_status append_entry(packer *work, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    tsr_pack_root *root = &work->root;
    if (root->segment_count == 0 || root->segments[root->segment_count - 1].size >= SEGMENT_SIZE) {
        TSR_TRY(tsr_reserve(&root->segments, &work->segment_capacity, root->segment_count + 1, sizeof *root->segments,
                            err));
        root->segments[root->segment_count++] = (tsr_pack_segment){.offset = work->index.size};
        TSR_TRY(tsr_report(&work->options.progress, 0, 0, err));
    }
    uint8_t storage[TSR_MAX_HEADER];
    tsr_encoder value = tsr_encoder_into(storage, sizeof storage);
    tsr_header_encode(&value, header);
    TSR_TRY(tsr_encoder_status(&value, err));
    tsr_key key;
    tsr_put_bytes(&work->index, tsr_tensor_key(&key, name));
    tsr_put_bytes(&work->index, tsr_encoded(&value));
    tsr_pack_segment *last = &root->segments[root->segment_count - 1];
    last->entries++;
    last->size = work->index.size - last->offset;
    tsr_pack_count(&root->totals, name, header);
    return tsr_encoder_status(&work->index, err);
}

static tsr_status place_tensor(void *context, tsr_bytes name, const tsr_header *stored, tsr_error *err) {
    packer *work = context;
    if (!is_picked(work, name, stored))
        return TSR_OK;
    tsr_header header = *stored;
    tsr_snapshot_file *files[TSR_MAX_PARTS];
    TSR_TRY(blame(work, name, tsr_snapshot_files_of(work->snap, name, &header, files, err), err));
    for (uint32_t i = 0; i < header.part_count; i++)
        TSR_TRY(place_part(work, name, files[i]->file, &header.parts[i], err));
    uint8_t fields[TSR_MAX_HEADER];
    uint64_t tie = 0;
    TSR_TRY(retie(&header, 0, fields, err));
    TSR_TRY(number_tie(work, tsr_header_tie_group(stored), name, &header, &tie, err));
    if (tie != 0)
        TSR_TRY(retie(&header, tie, fields, err));
    return append_entry(work, name, &header, err);
}

static tsr_status encode_root(packer *work, tsr_error *err) {
    for (size_t i = 0; i < work->root.segment_count; i++) {
        tsr_pack_segment *it = &work->root.segments[i];
        tsr_decoder in = tsr_decode(tsr_bytes_of(work->index.data + it->offset, it->size));
        it->digest = tsr_hash(in.next, in.left);
        it->first_key = tsr_take_bytes(&in);
    }
    tsr_pack_root_encode(&work->tail, &work->root);
    if (work->tail.size > TSR_PACK_MAX_ROOT)
        return TSR_FAIL(err, TSR_ERR_LIMIT, "collection '%s' has too many tensors for a pack", work->snap->info.name);
    return tsr_encoder_status(&work->tail, err);
}

static tsr_status lay_out(packer *work, tsr_error *err) {
    TSR_TRY(place_meta(work, err));
    TSR_TRY(tsr_stack_walk(tsr_whole_stack(work->snap), count_tie, work, err));
    TSR_TRY(tsr_stack_walk(tsr_whole_stack(work->snap), place_tensor, work, err));
    if (work->options.glob && work->root.totals.tensors == 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no tensor of collection '%s' matches '%s'", work->snap->info.name,
                        work->options.glob);
    TSR_TRY(encode_root(work, err));
    work->total = work->root.index_offset + work->index.size + work->tail.size;
    return TSR_OK;
}

/* ---- Writing ---- */

static tsr_status emit(packer *work, const void *data, size_t size, tsr_error *err) {
    if (size == 0)
        return TSR_OK;
    TSR_TRY(work->sink.write(work->sink.context, data, size, err));
    work->written += size;
    if (work->written - work->reported < STEP && work->written < work->total)
        return TSR_OK;
    work->reported = work->written;
    return tsr_report(&work->options.progress, work->written, work->total, err);
}

static tsr_status pad_to(packer *work, uint64_t offset, tsr_error *err) {
    static const uint8_t zeros[PAGE];
    return emit(work, zeros, offset - work->written, err);
}

static tsr_status emit_checksums(packer *work, const uint8_t *list, uint64_t blocks, tsr_error *err) {
    if (blocks < 2)
        return TSR_OK;
    TSR_TRY(pad_to(work, tsr_align_up(work->written, sizeof(uint64_t)), err));
    return emit(work, list, blocks * sizeof(uint64_t), err);
}

static tsr_status emit_extent(packer *work, const placed_extent *it, tsr_error *err) {
    TSR_TRY(pad_to(work, it->offset, err));
    for (uint64_t at = 0; at < it->from.size; at += STEP) {
        uint64_t end = tsr_min(at + STEP, it->from.size);
        const uint8_t *data;
        TSR_TRY(read_extent(work, it, at, end, &data, err));
        TSR_TRY(emit(work, data, end - at, err));
    }
    tsr_extent_range whole;
    tsr_status status = tsr_extent_resolve(it->file, &it->from, 0, it->from.size, TSR_WITH_CHECKSUMS, &whole, err);
    return status == TSR_OK ? emit_checksums(work, whole.checksums, whole.block_count, err)
                            : blame(work, it->owner, status, err);
}

static tsr_status emit_all(packer *work, tsr_error *err) {
    uint8_t preamble[TSR_PACK_PREAMBLE];
    tsr_pack_preamble_encode(preamble, &(tsr_pack_preamble){.file_size = work->total,
                                                            .root_offset = work->total - work->tail.size,
                                                            .root_digest = tsr_hash(work->tail.data, work->tail.size)});
    TSR_TRY(emit(work, preamble, sizeof preamble, err));
    if (work->meta.size > 0) {
        TSR_TRY(pad_to(work, work->root.meta.offset, err));
        TSR_TRY(emit(work, work->meta.data, work->meta.size, err));
        TSR_TRY(emit_checksums(work, work->meta_checksums.data, tsr_extent_blocks(&work->root.meta), err));
    }
    for (size_t i = 0; i < work->extent_count; i++)
        TSR_TRY(emit_extent(work, &work->extents[i], err));
    TSR_TRY(emit(work, work->index.data, work->index.size, err));
    return emit(work, work->tail.data, work->tail.size, err);
}

tsr_status tsr_snapshot_pack(tsr_snapshot *snap, const tsr_pack_options *options, tsr_sink sink, tsr_error *err) {
    TSR_NEED(snap && sink.write, err);
    packer work = {.snap = snap, .sink = sink, .root.index_offset = TSR_PACK_PREAMBLE};
    TSR_TRY(TSR_READ_SIZED(tsr_pack_options, &work.options, options, err));
    tsr_status status = tsr_snapshot_check_pack(snap, err);
    if (status == TSR_OK)
        status = lay_out(&work, err);
    if (status == TSR_OK)
        status = emit_all(&work, err);
    tsr_table_clear(&work.ties);
    tsr_table_clear(&work.tie_numbers);
    tsr_table_clear(&work.places);
    free(work.extents);
    free(work.meta_checksums.data);
    free(work.index.data);
    free(work.tail.data);
    free(work.root.segments);
    return status;
}
