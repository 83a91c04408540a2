#include "formats/import/ranks.h"

#include <xxhash.h>

#include "formats/import/builder.h"
#include "formats/import/pieces.h"
#include "formats/import/values.h"
#include "formats/syntax/message.h"

/* The records of one name, from the ranks' files. */
typedef struct {
    tsr_record *records;
    size_t count;
} group;

static bool is_from_a_rank(const tsr_source *source, const tsr_record *record) {
    return source->inputs[record->input].is_one_rank;
}

static const char *path_of(const tsr_source *source, const tsr_record *record) {
    return source->inputs[record->input].file->path;
}

static bool is_partial(const tsr_record *record) {
    return record->entry && record->entry->is_partial;
}

static int compare_records(const void *left, const void *right, void *source) {
    const tsr_record *a = left, *b = right;
    int order = is_from_a_rank(source, a) - is_from_a_rank(source, b);
    order = order ? order : strcmp(a->name, b->name);
    return order ? order : tsr_compare_numbers(a->serial, b->serial);
}

static tsr_status check_headers(const tsr_source *source, group same, tsr_error *err) {
    const tsr_record *first = same.records;
    for (const tsr_record *other = first + 1; other < first + same.count; other++) {
        if (other->input == other[-1].input)
            return TSR_FAIL(err, TSR_ERR_FORMAT, "%s has two tensors of that name", path_of(source, other));
        if (other->dtype != first->dtype || other->rank != first->rank || is_partial(other) != is_partial(first) ||
            memcmp(tsr_record_shape(other), tsr_record_shape(first), first->rank * sizeof(uint64_t)) != 0)
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "its dtype, shape or sharding differs between %s and %s",
                            path_of(source, first), path_of(source, other));
    }
    return TSR_OK;
}

static tsr_status join(tsr_source *source, group same, tsr_error *err) {
    size_t count = 0;
    for (size_t i = 0; i < same.count; i++)
        count += same.records[i].entry->piece_count;
    tsr_piece *pieces = tsr_source_alloc(source, count * sizeof *pieces), *next = pieces;
    tsr_entry *whole = tsr_arena_copy(&source->arena, same.records->entry, sizeof *whole);
    if (!pieces || !whole)
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < same.count; i++)
        for (size_t j = 0; j < same.records[i].entry->piece_count; j++)
            *next++ = same.records[i].entry->pieces[j];
    tsr_status status = tsr_pieces_join(source, pieces, count, whole, err);
    if (status == TSR_ERR_NOT_FOUND)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                        "it is sharded, and %s, from %zu file%s; import every rank's file at once, or their directory",
                        err->message, same.count, tsr_plural(same.count));
    TSR_TRY(status);
    uint64_t counted = same.records->unasked ? 0 : whole->size;
    TSR_TRY(tsr_source_check_limits(source, counted, err));
    same.records->entry = whole;
    same.records->size = whole->size;
    same.records->data = whole->size == 0 ? whole->data : NULL;
    source->info.logical_bytes += counted;
    return TSR_OK;
}

static tsr_status hash_piece(void *state, const void *data, size_t size, tsr_error *err) {
    (void)err;
    (void)XXH3_128bits_update(state, data, size);
    return TSR_OK;
}

static tsr_status hash_record(tsr_source *source, const tsr_record *record, XXH128_hash_t *out, tsr_error *err) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return tsr_out_of_memory(err);
    (void)XXH3_128bits_reset(state);
    const tsr_quant *quant = tsr_record_header(record).quant;
    if (quant)
        (void)XXH3_128bits_update(state, quant->scales,
                                  quant->count * tsr_dtype_describe(quant->scale_dtype)->unit_bytes);
    tsr_status status = tsr_record_stream(source, record, (tsr_dtype)record->dtype, (tsr_sink){hash_piece, state}, err);
    *out = XXH3_128bits_digest(state);
    (void)XXH3_freeState(state);
    return status;
}

/* An ordinary tensor that several ranks saved is one tensor only if they agree on it. */
static tsr_status check_replicas(tsr_source *source, group same, tsr_error *err) {
    XXH128_hash_t first = {0}, other;
    for (size_t i = 0; same.count > 1 && i < same.count; i++) {
        TSR_TRY(hash_record(source, &same.records[i], i == 0 ? &first : &other, err));
        if (i > 0 && !XXH128_isEqual(first, other))
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "it is not sharded, yet its values differ between %s and %s",
                            path_of(source, same.records), path_of(source, &same.records[i]));
    }
    return TSR_OK;
}

/* Makes the group's first record stand for all, and says whether to keep it. */
static tsr_status settle(tsr_source *source, group same, bool *keep, tsr_error *err) {
    tsr_status status = check_headers(source, same, err);
    if (status == TSR_OK)
        status = is_partial(same.records) ? join(source, same, err) : check_replicas(source, same, err);
    *keep = status == TSR_OK;
    if (same.records->unasked && (status == TSR_OK || status == TSR_ERR_UNSUPPORTED))
        return TSR_OK;
    for (size_t i = *keep; i < same.count; i++)
        source->info.logical_bytes -= same.records[i].size;
    const char *name = same.records->name, *path = path_of(source, same.records);
    if (status != TSR_ERR_UNSUPPORTED)
        return tsr_in_context(status, err, "%s: tensor '%s'", path, name);
    if (!source->options.skip_unsupported)
        return TSR_FAIL(err, status, "%s: cannot take '%s': %s; --skip-unsupported leaves it out", path, name,
                        err->message);
    tsr_source_remark(source, "%s: left out '%s': %s", path, name, err->message);
    return TSR_OK;
}

tsr_status tsr_source_join_ranks(tsr_source *source, tsr_error *err) {
    bool any = false;
    for (size_t i = 0; i < source->info.file_count; i++)
        any |= source->inputs[i].is_one_rank;
    if (!any)
        return TSR_OK;
    tsr_record *records = source->records;
    size_t count = source->info.tensors, kept = 0;
    qsort_r(records, count, sizeof *records, compare_records, source);
    while (kept < count && !is_from_a_rank(source, &records[kept]))
        kept++;
    for (size_t start = kept, end = 0; start < count; start = end) {
        for (end = start + 1; end < count && strcmp(records[end].name, records[start].name) == 0;)
            end++;
        bool keep = false;
        TSR_TRY(settle(source, (group){records + start, end - start}, &keep, err));
        if (keep)
            records[kept++] = records[start];
    }
    source->info.tensors = kept;
    return TSR_OK;
}
