#include "store/write/dedup.h"

#include "store/write/txn.h"

#define STEP (32 * TSR_MIB) /* Between reports of progress. */
enum { RECENT_DONORS = 3, COMPARE_STEP = 16384 };

static tsr_status candidate_in(tsr_snapshot *snap, const tsr_extent *extent, uint64_t size, tsr_candidate *out) {
    tsr_snapshot_file *holder;
    if (!extent || extent->size != size || tsr_snapshot_file_of(snap, extent, &holder, NULL) != TSR_OK)
        return TSR_ERR_NOT_FOUND;
    *out = (tsr_candidate){holder->file, *extent};
    return TSR_OK;
}

static tsr_status look_up(tsr_snapshot *snap, tsr_bytes key, tsr_bytes *value, tsr_error *err) {
    tsr_status status = tsr_snapshot_lookup(snap, key, value, err);
    return status == TSR_ERR_CORRUPT || (status == TSR_OK && value->size == 0) ? TSR_ERR_NOT_FOUND : status;
}

tsr_status tsr_find_by_purpose(tsr_snapshot *snap, const tsr_purpose *purpose, uint64_t size, tsr_candidate *out,
                               tsr_error *err) {
    if (!purpose->tensor)
        return candidate_in(snap, &snap->manifest.meta, size, out);
    tsr_key key;
    tsr_bytes encoded;
    tsr_header header;
    TSR_TRY(look_up(snap, tsr_tensor_key(&key, tsr_string_bytes(purpose->tensor)), &encoded, err));
    return candidate_in(snap, tsr_header_decode(encoded, &header) ? tsr_header_part(&header, purpose->role) : NULL,
                        size, out);
}

tsr_status tsr_find_by_checksums(tsr_snapshot *snap, const tsr_extent *like, tsr_candidate *out, tsr_error *err) {
    if (like->size < TSR_MIN_CONTENT_KEYED)
        return TSR_ERR_NOT_FOUND;
    tsr_key key;
    tsr_bytes encoded;
    TSR_TRY(look_up(snap, tsr_content_key(&key, like->size, like->digest), &encoded, err));
    tsr_decoder in = tsr_decode(encoded);
    tsr_extent extent = tsr_take_extent(&in);
    return candidate_in(snap, in.failed ? NULL : &extent, like->size, out);
}

/* A donor that is damaged or too new merely has nothing to give. */
static tsr_status add_donor(tsr_txn *txn, const tsr_listing *record, tsr_error *err) {
    for (size_t i = 0; i < txn->donor_count; i++)
        if (tsr_bytes_compare(tsr_string_bytes(txn->donors[i]->manifest.name), record->name) == 0)
            return TSR_OK;
    TSR_TRY(tsr_reserve(&txn->donors, &txn->donor_capacity, txn->donor_count + 1, sizeof(tsr_snapshot *), err));
    tsr_load_mode mode = {.previous = txn->donor_count ? txn->donors[txn->donor_count - 1] : txn->base};
    tsr_error failure;
    tsr_status status =
        tsr_snapshot_load(txn->store, &txn->head, record, mode, &txn->donors[txn->donor_count], &failure);
    txn->donor_count += status == TSR_OK;
    return status == TSR_ERR_IO || status == TSR_ERR_MEMORY ? tsr_pass(err, &failure) : TSR_OK;
}

tsr_status tsr_txn_add_base(tsr_txn *txn, const char *collection, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    TSR_TRY(tsr_check_collection(&collection, err));
    const tsr_listing *record = tsr_head_find(&txn->head, collection);
    return record ? add_donor(txn, record, err) : tsr_no_collection(txn->store, collection, err);
}

/* Opens the latest few collections, and the target as the transaction's base. */
static tsr_status open_donors(tsr_txn *txn, const char *collection, tsr_error *err) {
    tsr_snapshot *target;
    tsr_error failure;
    tsr_status status = tsr_txn_base(txn, collection, &target, &failure);
    if (status == TSR_ERR_IO || status == TSR_ERR_MEMORY)
        return tsr_pass(err, &failure);
    for (size_t i = 1; !txn->has_recent_donors && i <= tsr_min(RECENT_DONORS, txn->head.count); i++)
        TSR_TRY(add_donor(txn, &txn->head.records[txn->head.count - i], err));
    txn->has_recent_donors = true;
    return TSR_OK;
}

/* Donor `i`, where the one after the last is the base. NULL if there is none, or if it would come twice. */
static tsr_snapshot *donor_at(const tsr_txn *txn, size_t i) {
    if (i == txn->donor_count)
        return txn->base;
    return txn->base && strcmp(txn->donors[i]->manifest.name, txn->base->manifest.name) == 0 ? NULL : txn->donors[i];
}

static void add_candidate(tsr_intake *intake, const tsr_candidate *candidate) {
    if (intake->candidate_count == TSR_MAX_CANDIDATES || tsr_data_file_check(candidate->file, NULL) != TSR_OK)
        return;
    for (size_t i = 0; i < intake->candidate_count; i++)
        if (intake->candidates[i].file->id == candidate->file->id &&
            intake->candidates[i].extent.offset == candidate->extent.offset)
            return;
    intake->candidates[intake->candidate_count++] = *candidate;
}

static void add_candidates_like(const tsr_txn *txn, tsr_intake *intake, const tsr_extent *like) {
    tsr_candidate candidate;
    for (size_t i = 0; i <= txn->donor_count; i++)
        if (donor_at(txn, i) && tsr_find_by_checksums(donor_at(txn, i), like, &candidate, NULL) == TSR_OK)
            add_candidate(intake, &candidate);
}

static void start(tsr_intake *intake, const char *collection, uint64_t size) {
    intake->collection = collection;
    intake->size = size;
    intake->taken = intake->candidate_count = 0;
    intake->writing = false;
}

tsr_status tsr_intake_begin(tsr_txn *txn, tsr_intake *intake, tsr_purpose purpose, uint64_t size, tsr_error *err) {
    start(intake, purpose.collection, size);
    if (size == 0)
        return TSR_OK;
    TSR_TRY(open_donors(txn, purpose.collection, err));
    tsr_candidate candidate;
    for (size_t i = 0; i <= txn->donor_count; i++)
        if (donor_at(txn, i) && tsr_find_by_purpose(donor_at(txn, i), &purpose, size, &candidate, NULL) == TSR_OK)
            add_candidate(intake, &candidate);
    return TSR_OK;
}

/* Most changed tensors differ from the start. Their old bytes are then never read, and may stay on a cold disk. */
static void rule_out_by_first_block(tsr_intake *intake, const void *data, size_t size) {
    size_t block = tsr_min(intake->size, TSR_BLOCK_SIZE), kept = 0;
    if (intake->candidate_count == 0 || intake->taken > 0 || size < block)
        return;
    uint64_t checksum = tsr_hash(data, block);
    for (size_t i = 0; i < intake->candidate_count; i++)
        if (intake->candidates[i].extent.first_block == checksum)
            intake->candidates[kept++] = intake->candidates[i];
    intake->candidate_count = kept;
}

static bool candidate_matches(tsr_txn *txn, const tsr_candidate *candidate, uint64_t begin, const void *data,
                              size_t size) {
    return size == 0 ||
           tsr_extent_matches(candidate->file, &candidate->extent, begin, tsr_bytes_of(data, size), &txn->workers);
}

static tsr_status take_step(tsr_txn *txn, tsr_intake *intake, const void *data, size_t size, tsr_error *err) {
    if (intake->writing)
        return tsr_extent_write(&txn->writer, data, size, err);
    const uint8_t *so_far = NULL; /* The caller no longer has these bytes, but a candidate does. */
    for (; intake->candidate_count > 0; intake->candidate_count--) {
        const tsr_candidate *candidate = &intake->candidates[intake->candidate_count - 1];
        if (candidate_matches(txn, candidate, intake->taken, data, size) &&
            (!so_far || candidate_matches(txn, candidate, 0, so_far, intake->taken)))
            return TSR_OK;
        if (!so_far && intake->taken > 0)
            so_far = candidate->file->map + candidate->extent.offset;
    }
    intake->writing = true;
    TSR_TRY(tsr_extent_begin(&txn->writer, intake->size, err));
    if (so_far)
        TSR_TRY(tsr_extent_write(&txn->writer, so_far, intake->taken, err));
    return tsr_extent_write(&txn->writer, data, size, err);
}

tsr_status tsr_intake_write(tsr_txn *txn, tsr_intake *intake, const void *data, size_t size, tsr_error *err) {
    rule_out_by_first_block(intake, data, size);
    for (size_t done = 0, step; done < size; done += step) {
        step = tsr_min(size - done, STEP);
        TSR_TRY(take_step(txn, intake, (const uint8_t *)data + done, step, err));
        intake->taken += step;
        TSR_TRY(tsr_txn_advance(txn, step, err));
    }
    return TSR_OK;
}

/* Compares what was just written with an extent of `file`, or of the writer's own file if that is NULL. */
static tsr_status compare_written(tsr_txn *txn, const tsr_extent *fresh, tsr_data_file *file, const tsr_extent *other,
                                  bool *equal, tsr_error *err) {
    uint8_t ours[COMPARE_STEP], theirs[COMPARE_STEP];
    const uint8_t *mapped = NULL;
    *equal = !file || tsr_extent_read(file, other, &mapped, NULL) == TSR_OK;
    for (uint64_t done = 0; *equal && done < fresh->size; done += COMPARE_STEP) {
        size_t step = tsr_min(fresh->size - done, COMPARE_STEP);
        TSR_TRY(tsr_spool_read(&txn->writer.spool, fresh->offset + done, ours, step, err));
        if (!mapped)
            TSR_TRY(tsr_spool_read(&txn->writer.spool, other->offset + done, theirs, step, err));
        *equal = memcmp(ours, mapped ? mapped + done : theirs, step) == 0;
    }
    return TSR_OK;
}

static tsr_status share(tsr_txn *txn, const tsr_candidate *candidate, tsr_extent *out, tsr_error *err) {
    *out = candidate->extent;
    return tsr_txn_know_file(txn, candidate->file->id, candidate->file->size, candidate->file, err);
}

static tsr_status keep_or_share(tsr_txn *txn, tsr_intake *intake, tsr_extent *fresh, tsr_error *err) {
    tsr_key key;
    tsr_bytes content = tsr_content_key(&key, fresh->size, fresh->digest);
    tsr_extent earlier;
    bool equal = false;
    if (tsr_table_read(&txn->written, content, &earlier, sizeof earlier))
        TSR_TRY(compare_written(txn, fresh, NULL, &earlier, &equal, err));
    if (equal) {
        *fresh = earlier;
        return tsr_extent_undo(&txn->writer, err);
    }
    if (intake->collection)
        add_candidates_like(txn, intake, fresh);
    for (const tsr_candidate *it = intake->candidates; it < intake->candidates + intake->candidate_count; it++) {
        TSR_TRY(compare_written(txn, fresh, it->file, &it->extent, &equal, err));
        if (equal) {
            TSR_TRY(share(txn, it, fresh, err));
            return tsr_extent_undo(&txn->writer, err);
        }
    }
    return tsr_table_set(&txn->written, content, TSR_BYTES_OF(*fresh), err);
}

tsr_status tsr_intake_finish(tsr_txn *txn, tsr_intake *intake, tsr_extent *out, tsr_error *err) {
    *out = (tsr_extent){0};
    if (intake->size == 0)
        return tsr_txn_advance(txn, 0, err);
    if (!intake->writing)
        return share(txn, &intake->candidates[intake->candidate_count - 1], out, err);
    intake->writing = false;
    TSR_TRY(tsr_extent_finish(&txn->writer, out, err));
    return out->size > TSR_ALIGNMENT ? keep_or_share(txn, intake, out, err) : TSR_OK;
}

tsr_status tsr_intake_abandon(tsr_txn *txn, tsr_intake *intake, tsr_error *err) {
    bool was_writing = intake->writing;
    intake->writing = false;
    return was_writing ? tsr_extent_undo(&txn->writer, err) : TSR_OK;
}

tsr_status tsr_take_in(tsr_txn *txn, tsr_purpose purpose, tsr_bytes bytes, tsr_extent *out, tsr_error *err) {
    tsr_intake intake;
    TSR_TRY(tsr_intake_begin(txn, &intake, purpose, bytes.size, err));
    TSR_TRY(tsr_intake_write(txn, &intake, bytes.data, bytes.size, err));
    return tsr_intake_finish(txn, &intake, out, err);
}

static tsr_status stream_extent(tsr_txn *txn, tsr_intake *intake, tsr_data_file *file, const tsr_extent *extent,
                                tsr_error *err) {
    for (uint64_t done = 0; done < extent->size; done += STEP) {
        uint64_t end = tsr_min(done + STEP, extent->size);
        TSR_TRY(tsr_extent_verify(file, extent, done, end, err));
        TSR_TRY(tsr_intake_write(txn, intake, file->map + extent->offset + done, end - done, err));
    }
    return TSR_OK;
}

tsr_status tsr_take_in_extent(tsr_txn *txn, const tsr_purpose *purpose, tsr_data_file *file, const tsr_extent *extent,
                              tsr_extent *out, tsr_error *err) {
    const uint64_t origin[] = {extent->file, extent->offset, extent->digest};
    if (tsr_table_read(&txn->moved, TSR_BYTES_OF(origin), out, sizeof *out))
        return TSR_OK;
    tsr_intake intake;
    start(&intake, NULL, extent->size);
    if (purpose) {
        TSR_TRY(tsr_intake_begin(txn, &intake, *purpose, extent->size, err));
        add_candidates_like(txn, &intake, extent);
    }
    tsr_status status = stream_extent(txn, &intake, file, extent, err);
    if (status == TSR_ERR_CORRUPT)
        TSR_TRY(tsr_intake_abandon(txn, &intake, err));
    TSR_TRY(status);
    TSR_TRY(tsr_intake_finish(txn, &intake, out, err));
    return tsr_table_set(&txn->moved, TSR_BYTES_OF(origin), TSR_BYTES_OF(*out), err);
}
