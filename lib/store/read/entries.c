/* Reading a snapshot as entries and parts. */
#include "store/format/entry.h"
#include "store/format/meta.h"
#include "store/format/side_file.h"
#include "store/read/stack.h"

typedef struct {
    tsr_snapshot *snap;
    tsr_entry_visitor visit;
    void *context;
} entry_walk;

static tsr_status visit_header(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    const entry_walk *walk = context;
    tsr_name text = tsr_name_of(name);
    tsr_header placed = *header;
    tsr_snapshot_file *files[TSR_MAX_PARTS];
    tsr_entry_storage storage;
    tsr_entry entry;
    TSR_TRY(tsr_blame(walk->snap->manifest.name, text.text,
                      tsr_snapshot_files_of(walk->snap, name, &placed, files, err), err));
    TSR_TRY(tsr_entry_of_header(text.text, &placed, &storage, &entry, err));
    return walk->visit(walk->context, &entry, err);
}

tsr_status tsr_snapshot_entries(tsr_snapshot *snap, tsr_entry_visitor visit, void *context, tsr_error *err) {
    TSR_NEED(snap && visit, err);
    if (snap->manifest.meta.size > 0) {
        tsr_entry meta = {.part_count = 1};
        TSR_TRY(tsr_part_of_extent(&snap->manifest.meta, TSR_ROLE_META, meta.parts, err));
        TSR_TRY(visit(context, &meta, err));
    }
    return tsr_stack_walk(tsr_whole_stack(snap), visit_header, &(entry_walk){snap, visit, context}, err);
}

static bool take_if_equal(tsr_snapshot *snap, const tsr_extent *extent, tsr_part *part) {
    tsr_part found;
    if (!extent || extent->size != part->size || extent->digest != part->digest ||
        !tsr_manifest_file(&snap->manifest, extent->file) || tsr_part_of_extent(extent, 0, &found, NULL) != TSR_OK)
        return false;
    memcpy(part->place, found.place, sizeof part->place);
    return true;
}

static bool find_by_name(tsr_snapshot *snap, const char *name, tsr_part *part) {
    if (!name)
        return take_if_equal(snap, &snap->manifest.meta, part);
    tsr_bytes encoded;
    tsr_header header;
    return tsr_snapshot_header(snap, tsr_string_bytes(name), &encoded, NULL) == TSR_OK &&
           tsr_header_decode(encoded, &header) && take_if_equal(snap, tsr_header_part(&header, part->role), part);
}

static bool find_by_digest(tsr_snapshot *snap, tsr_part *part) {
    tsr_key key;
    tsr_bytes encoded;
    if (part->size < TSR_MIN_CONTENT_KEYED ||
        tsr_snapshot_lookup(snap, tsr_content_key(&key, part->size, part->digest), &encoded, NULL) != TSR_OK)
        return false;
    tsr_decoder in = tsr_decode(encoded);
    tsr_extent extent = tsr_take_extent(&in);
    return !in.failed && take_if_equal(snap, &extent, part);
}

bool tsr_snapshot_find_part(tsr_snapshot *snap, const char *name, tsr_part *part) {
    return snap && part && part->size > 0 && (find_by_name(snap, name, part) || find_by_digest(snap, part));
}

tsr_status tsr_part_read(tsr_snapshot *snap, const char *name, const tsr_part *part, uint64_t begin, uint64_t end,
                         const void **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(snap && part, err);
    if (begin >= end || end > part->size)
        return TSR_FAIL(err, TSR_ERR_RANGE, "a part of %" PRIu64 " bytes has none from %" PRIu64 " to %" PRIu64,
                        part->size, begin, end);
    tsr_extent extent = tsr_extent_of_part(part);
    tsr_snapshot_file *holder;
    const uint8_t *bytes = NULL;
    tsr_status status = tsr_snapshot_file_anywhere(snap, &extent, &holder, err);
    if (status == TSR_OK)
        status = tsr_extent_read(holder->file, &extent, begin, end, &bytes, err);
    *out = bytes;
    return tsr_blame(snap->manifest.name, name, status, err);
}

tsr_status tsr_meta_of_part(const void *bytes, size_t size, tsr_meta *out, tsr_error *err) {
    TSR_NEED(out && (bytes || size == 0), err);
    if ((uintptr_t)bytes % sizeof(uint64_t) != 0)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the bytes of metadata must be 8-byte aligned");
    return tsr_meta_open(tsr_bytes_of(bytes, size), out) ? TSR_OK
                                                         : TSR_FAIL(err, TSR_ERR_CORRUPT, "the metadata is malformed");
}

tsr_status tsr_entry_header(const tsr_entry *entry, tsr_view **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(entry, err);
    if (!entry->name)
        return TSR_OK;
    tsr_entry_storage storage;
    tsr_header header;
    tsr_header_details details;
    TSR_TRY(tsr_header_of_entry(entry, &storage, &header, &details, err));
    if (tsr_is_side_file(tsr_string_bytes(entry->name), &header))
        return TSR_OK;
    uint64_t *lone = NULL; /* A scale and a zero point, which the view borrows. */
    if (details.quantized && details.quant.count == 1) {
        if (!(lone = malloc(2 * sizeof *lone)))
            return tsr_out_of_memory(err);
        lone[0] = details.scale;
        lone[1] = details.zero_point;
        details.quant.scales = lone;
        details.quant.zero_points = details.quant.scheme == TSR_SCHEME_AFFINE ? lone + 1 : NULL;
    }
    details.quant.block = details.block;
    tsr_shard shard = {details.global_shape, details.offset};
    tsr_tensor tensor = TSR_SIZED(
        tsr_tensor, .dtype = (tsr_dtype)header.dtype, .rank = header.rank, .shape = header.shape, .size = details.size,
        .quant = details.quantized ? &details.quant : NULL, .shard = details.sharded ? &shard : NULL);
    tsr_status status = tsr_view_wrap(&tensor, entry->name, free, lone, out, err);
    if (status == TSR_OK)
        return TSR_OK;
    free(lone);
    return status == TSR_ERR_MEMORY ? status
                                    : TSR_FAIL(err, TSR_ERR_CORRUPT, "the header of '%s' is malformed", entry->name);
}
