#include "store/io/pack_check.h"

#include "os/file.h"
#include "store/format/keys.h"

typedef struct {
    tsr_pack *pack;
    tsr_pack_totals totals;
    tsr_extent *extents;
    size_t count, capacity;
    uint64_t window_begin, window_end;
    uint8_t window[16 * TSR_KIB]; /* Spares small tensors a read each. */
} survey;

static tsr_status damaged(const survey *work, const char *how, uint64_t offset, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: %s at byte %" PRIu64, tsr_pack_name(work->pack), how, offset);
}

static tsr_status add_extent(survey *work, const tsr_extent *extent, tsr_error *err) {
    TSR_TRY(tsr_reserve(&work->extents, &work->capacity, work->count + 1, sizeof *work->extents, err));
    work->extents[work->count++] = *extent;
    return TSR_OK;
}

static tsr_status add_entry(survey *work, tsr_pair entry, tsr_error *err) {
    if (entry.key.data[0] != TSR_KEY_TENSOR)
        return TSR_OK;
    entry.key = tsr_bytes_of(entry.key.data + 1, entry.key.size - 1);
    tsr_name name = tsr_name_of(entry.key);
    tsr_header header;
    tsr_header_details details;
    tsr_error failure;
    TSR_TRY(tsr_read_header(entry, &header, err));
    if (tsr_header_explain(&header, name.text, &details, &failure) == TSR_ERR_CORRUPT)
        return tsr_pass(err, &failure);
    tsr_pack_count(&work->totals, entry.key, &header);
    for (uint32_t i = 0; i < header.part_count; i++)
        TSR_TRY(add_extent(work, &header.parts[i], err));
    return TSR_OK;
}

static tsr_status check_index(survey *work, tsr_error *err) {
    const tsr_pack_root *root = tsr_pack_root_of(work->pack);
    for (size_t i = 0; i < root->segment_count; i++) {
        const tsr_pair *entries;
        TSR_TRY(tsr_pack_entries(work->pack, i, &entries, err));
        for (size_t j = 0; j < root->segments[i].entries; j++)
            TSR_TRY(add_entry(work, entries[j], err));
    }
    if (memcmp(&work->totals, &root->totals, sizeof root->totals) != 0)
        return damaged(work, "its root does not agree with the index", root->index_offset, err);
    return root->meta.size > 0 ? add_extent(work, &root->meta, err) : TSR_OK;
}

/* Ranges come in rising order. */
static tsr_status check_padding(survey *work, uint64_t begin, uint64_t end, tsr_error *err) {
    for (uint64_t at = begin; at < end; at++) {
        if (at >= work->window_end) {
            work->window_begin = at;
            work->window_end = tsr_min(at + sizeof work->window, tsr_pack_root_of(work->pack)->index_offset);
            TSR_TRY(tsr_read_at(tsr_pack_descriptor(work->pack), work->window, work->window_end - at, at,
                                tsr_pack_name(work->pack), err));
        }
        if (work->window[at - work->window_begin] != 0)
            return damaged(work, "its padding is not zero", at, err);
    }
    return TSR_OK;
}

static int by_offset(const void *left, const void *right) {
    uint64_t a = ((const tsr_extent *)left)->offset, b = ((const tsr_extent *)right)->offset;
    return (a > b) - (a < b);
}

static tsr_status check_layout(survey *work, tsr_error *err) {
    if (work->count > 0)
        qsort(work->extents, work->count, sizeof *work->extents, by_offset);
    uint64_t reached = TSR_PACK_PREAMBLE;
    for (size_t i = 0; i < work->count; i++) {
        const tsr_extent *it = &work->extents[i];
        if (i > 0 && it->offset == it[-1].offset && tsr_extent_same_checksums(it, it - 1))
            continue;
        if (it->offset < reached)
            return damaged(work, "two extents overlap", it->offset, err);
        TSR_TRY(check_padding(work, reached, it->offset, err));
        if (tsr_extent_blocks(it) > 1)
            TSR_TRY(check_padding(work, it->offset + it->size, tsr_extent_list_offset(it), err));
        reached = tsr_extent_end(it);
    }
    return check_padding(work, reached, tsr_pack_root_of(work->pack)->index_offset, err);
}

tsr_status tsr_pack_check(tsr_pack *pack, tsr_error *err) {
    survey work = {.pack = pack};
    tsr_status status = check_index(&work, err);
    if (status == TSR_OK)
        status = check_layout(&work, err);
    free(work.extents);
    return status;
}
