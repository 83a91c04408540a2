#include "store/write/dedup.h"

#define STEP (32 * TSR_MIB) /* Between reports of progress. */
enum { COMPARE_STEP = 16384 };

static void add_candidate(tsr_incoming *part, const tsr_candidate *candidate) {
    if (part->candidate_count == TSR_MAX_CANDIDATES || tsr_data_file_check(candidate->file, NULL) != TSR_OK)
        return;
    for (size_t i = 0; i < part->candidate_count; i++)
        if (part->candidates[i].file->id == candidate->file->id &&
            part->candidates[i].extent.offset == candidate->extent.offset)
            return;
    part->candidates[part->candidate_count++] = *candidate;
}

static void add_candidates_like(const tsr_dedup *dedup, tsr_incoming *part, const tsr_extent *like) {
    tsr_candidate candidate;
    for (size_t i = 0; i <= dedup->donors.count; i++)
        if (tsr_donor_at(&dedup->donors, i) &&
            tsr_find_by_checksums(tsr_donor_at(&dedup->donors, i), like, &candidate, NULL) == TSR_OK)
            add_candidate(part, &candidate);
}

static void start(tsr_incoming *part, const char *collection, uint64_t size) {
    part->collection = collection;
    part->size = size;
    part->taken = part->candidate_count = 0;
    part->writing = false;
}

tsr_status tsr_dedup_begin(tsr_dedup *dedup, tsr_incoming *part, tsr_purpose purpose, uint64_t size, tsr_error *err) {
    start(part, purpose.collection, size);
    if (size == 0)
        return TSR_OK;
    TSR_TRY(tsr_donors_open(&dedup->donors, purpose.collection, err));
    tsr_candidate candidate;
    for (size_t i = 0; i <= dedup->donors.count; i++)
        if (tsr_donor_at(&dedup->donors, i) &&
            tsr_find_by_purpose(tsr_donor_at(&dedup->donors, i), &purpose, size, &candidate, NULL) == TSR_OK)
            add_candidate(part, &candidate);
    return TSR_OK;
}

/* Most changed tensors differ from the start. Their old bytes are then never read, and may stay on a cold disk. */
static void rule_out_by_first_block(tsr_incoming *part, const void *data, size_t size) {
    size_t block = tsr_min(part->size, TSR_BLOCK_SIZE), kept = 0;
    if (part->candidate_count == 0 || part->taken > 0 || size < block)
        return;
    uint64_t checksum = tsr_hash(data, block);
    for (size_t i = 0; i < part->candidate_count; i++)
        if (part->candidates[i].extent.first_block == checksum)
            part->candidates[kept++] = part->candidates[i];
    part->candidate_count = kept;
}

static bool candidate_matches(tsr_dedup *dedup, const tsr_candidate *candidate, uint64_t begin, const void *data,
                              size_t size) {
    return size == 0 ||
           tsr_extent_matches(candidate->file, &candidate->extent, begin, tsr_bytes_of(data, size), &dedup->workers);
}

static tsr_status take_step(tsr_dedup *dedup, tsr_incoming *part, const void *data, size_t size, tsr_error *err) {
    if (part->writing)
        return tsr_extent_write(&dedup->files->writer, data, size, err);
    tsr_extent_range matched = {0}; /* The bytes before these: the caller no longer has them, but a candidate does. */
    for (; part->candidate_count > 0; part->candidate_count--) {
        const tsr_candidate *candidate = &part->candidates[part->candidate_count - 1];
        if (candidate_matches(dedup, candidate, part->taken, data, size) &&
            (!matched.data || candidate_matches(dedup, candidate, 0, matched.data, part->taken)))
            return TSR_OK;
        if (!matched.data && part->taken > 0)
            TSR_TRY(tsr_extent_resolve(candidate->file, &candidate->extent, 0, part->taken, TSR_ADDRESS_ONLY, &matched,
                                       err));
    }
    part->writing = true;
    TSR_TRY(tsr_extent_begin(&dedup->files->writer, part->size, err));
    if (matched.data)
        TSR_TRY(tsr_extent_write(&dedup->files->writer, matched.data, part->taken, err));
    return tsr_extent_write(&dedup->files->writer, data, size, err);
}

tsr_status tsr_dedup_write(tsr_dedup *dedup, tsr_incoming *part, const void *data, size_t size, tsr_error *err) {
    rule_out_by_first_block(part, data, size);
    for (size_t done = 0, step; done < size; done += step) {
        step = tsr_min(size - done, STEP);
        TSR_TRY(take_step(dedup, part, (const uint8_t *)data + done, step, err));
        part->taken += step;
        TSR_TRY(tsr_meter_add(dedup->meter, step, err));
    }
    return TSR_OK;
}

/* Compares what was just written with an extent of `file`, or of the writer's own file if that is NULL. */
static tsr_status compare_written(tsr_dedup *dedup, const tsr_extent *fresh, tsr_data_file *file,
                                  const tsr_extent *other, bool *equal, tsr_error *err) {
    uint8_t ours[COMPARE_STEP], theirs[COMPARE_STEP];
    const uint8_t *mapped = NULL;
    *equal = !file || tsr_extent_read(file, other, 0, other->size, &mapped, NULL) == TSR_OK;
    for (uint64_t done = 0; *equal && done < fresh->size; done += COMPARE_STEP) {
        size_t step = tsr_min(fresh->size - done, COMPARE_STEP);
        TSR_TRY(tsr_file_writer_read(&dedup->files->writer.file, fresh->offset + done, ours, step, err));
        if (!mapped)
            TSR_TRY(tsr_file_writer_read(&dedup->files->writer.file, other->offset + done, theirs, step, err));
        *equal = memcmp(ours, mapped ? mapped + done : theirs, step) == 0;
    }
    return TSR_OK;
}

static tsr_status share(tsr_dedup *dedup, const tsr_candidate *candidate, tsr_extent *out, tsr_error *err) {
    *out = candidate->extent;
    return tsr_files_use(dedup->files, candidate->file->id, candidate->file->size, candidate->file, err);
}

static tsr_status keep_or_share(tsr_dedup *dedup, tsr_incoming *part, tsr_extent *fresh, tsr_error *err) {
    tsr_key key;
    tsr_bytes content = tsr_content_key(&key, fresh->size, fresh->digest);
    tsr_extent earlier;
    bool equal = false;
    if (tsr_table_read(&dedup->written, content, &earlier, sizeof earlier) && earlier.file == fresh->file)
        TSR_TRY(compare_written(dedup, fresh, NULL, &earlier, &equal, err));
    if (equal) {
        *fresh = earlier;
        return tsr_extent_undo(&dedup->files->writer, err);
    }
    if (part->collection)
        add_candidates_like(dedup, part, fresh);
    for (const tsr_candidate *it = part->candidates; it < part->candidates + part->candidate_count; it++) {
        TSR_TRY(compare_written(dedup, fresh, it->file, &it->extent, &equal, err));
        if (equal && tsr_files_try_claim(dedup->files, it->file)) {
            TSR_TRY(share(dedup, it, fresh, err));
            return tsr_extent_undo(&dedup->files->writer, err);
        }
    }
    return tsr_table_set(&dedup->written, content, TSR_BYTES_OF(*fresh), err);
}

tsr_status tsr_dedup_finish(tsr_dedup *dedup, tsr_incoming *part, tsr_extent *out, tsr_error *err) {
    *out = (tsr_extent){0};
    if (part->size == 0)
        return tsr_meter_add(dedup->meter, 0, err);
    if (!part->writing) {
        const tsr_candidate *equal = &part->candidates[part->candidate_count - 1];
        if (tsr_files_try_claim(dedup->files, equal->file))
            return share(dedup, equal, out, err);
        const uint8_t *bytes; /* Another writer has deleted the file, but it is still mapped. */
        part->candidate_count = 0;
        TSR_TRY(tsr_extent_read(equal->file, &equal->extent, 0, part->size, &bytes, err));
        TSR_TRY(tsr_extent_begin(&dedup->files->writer, part->size, err));
        TSR_TRY(tsr_extent_write(&dedup->files->writer, bytes, part->size, err));
    }
    part->writing = false;
    TSR_TRY(tsr_extent_finish(&dedup->files->writer, out, err));
    return out->size > TSR_ALIGNMENT ? keep_or_share(dedup, part, out, err) : TSR_OK;
}

tsr_status tsr_dedup_abandon(tsr_dedup *dedup, tsr_incoming *part, tsr_error *err) {
    bool was_writing = part->writing;
    part->writing = false;
    return was_writing ? tsr_extent_undo(&dedup->files->writer, err) : TSR_OK;
}

tsr_status tsr_dedup_bytes(tsr_dedup *dedup, tsr_purpose purpose, tsr_bytes bytes, tsr_extent *out, tsr_error *err) {
    tsr_incoming part;
    TSR_TRY(tsr_dedup_begin(dedup, &part, purpose, bytes.size, err));
    TSR_TRY(tsr_dedup_write(dedup, &part, bytes.data, bytes.size, err));
    return tsr_dedup_finish(dedup, &part, out, err);
}

static tsr_status stream_extent(tsr_dedup *dedup, tsr_incoming *part, tsr_data_file *file, const tsr_extent *extent,
                                tsr_error *err) {
    for (uint64_t done = 0; done < extent->size; done += STEP) {
        uint64_t end = tsr_min(done + STEP, extent->size);
        const uint8_t *data;
        TSR_TRY(tsr_extent_read(file, extent, done, end, &data, err));
        TSR_TRY(tsr_dedup_write(dedup, part, data, end - done, err));
    }
    return TSR_OK;
}

tsr_status tsr_dedup_extent(tsr_dedup *dedup, const tsr_purpose *purpose, tsr_data_file *file, const tsr_extent *extent,
                            tsr_extent *out, tsr_error *err) {
    const uint64_t origin[] = {extent->file, extent->offset, extent->digest};
    if (tsr_table_read(&dedup->copied, TSR_BYTES_OF(origin), out, sizeof *out))
        return TSR_OK;
    tsr_incoming part;
    start(&part, NULL, extent->size);
    if (purpose) {
        TSR_TRY(tsr_dedup_begin(dedup, &part, *purpose, extent->size, err));
        add_candidates_like(dedup, &part, extent);
    }
    tsr_status status = stream_extent(dedup, &part, file, extent, err);
    if (status == TSR_ERR_CORRUPT)
        TSR_TRY(tsr_dedup_abandon(dedup, &part, err));
    TSR_TRY(status);
    TSR_TRY(tsr_dedup_finish(dedup, &part, out, err));
    return tsr_table_set(&dedup->copied, TSR_BYTES_OF(origin), TSR_BYTES_OF(*out), err);
}

void tsr_dedup_free(tsr_dedup *dedup) {
    tsr_donors_free(&dedup->donors);
    tsr_table_clear(&dedup->written);
    tsr_table_clear(&dedup->copied);
    tsr_table_clear(&dedup->parts);
}
