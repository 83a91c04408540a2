#include "store/io/index_writer.h"

#include <unistd.h>

#include "base/hash.h"
#include "os/random.h"

#define SEGMENT_SIZE (128 * TSR_KIB)

tsr_status tsr_index_start(tsr_index_writer *writer, const char *directory, uint64_t entry_bytes, tsr_error *err) {
    *writer = (tsr_index_writer){.fd = -1};
    TSR_TRY(tsr_random_id(&writer->id, err));
    const char *path = tsr_locate(&writer->path, directory, writer->id, TSR_INDEX_FILE);
    TSR_TRY(tsr_create_new(path, &writer->fd, err));
    /* Only address space: enough for half-empty pages, their branches and the overhead of tiny entries. */
    size_t map_size = tsr_align_up(8 * entry_bytes + TSR_MIB, TSR_MIB);
    MDB_dbi dbi = 0;
    int code = tsr_lmdb_open(path, MDB_NOSYNC, map_size, &writer->env);
    if (code == MDB_SUCCESS)
        code = mdb_txn_begin(writer->env, NULL, 0, &writer->txn);
    if (code == MDB_SUCCESS)
        code = mdb_dbi_open(writer->txn, NULL, 0, &dbi);
    if (code == MDB_SUCCESS)
        code = mdb_cursor_open(writer->txn, dbi, &writer->cursor);
    return tsr_lmdb_status(code, "write", path, err);
}

tsr_status tsr_index_append(tsr_index_writer *writer, tsr_bytes key, tsr_bytes value, tsr_error *err) {
    MDB_val lmdb_key = tsr_lmdb_value(key), lmdb_value = tsr_lmdb_value(value);
    int code = mdb_cursor_put(writer->cursor, &lmdb_key, &lmdb_value, MDB_APPEND);
    return tsr_lmdb_status(code, "write", writer->path.text, err);
}

/* The two lists of a trailer, as they grow. */
typedef struct {
    const tsr_index_writer *writer;
    uint64_t page_size;
    tsr_encoder segments, interior, scratch;
    uint64_t segment_count, interior_count;
    uint64_t segment_start, segment_entries;
    tsr_bytes segment_key;
    uint64_t leaves_end; /* The end of the last leaf met. */
} page_survey;

static tsr_status put_range(page_survey *survey, tsr_encoder *list, uint64_t begin, uint64_t end, tsr_error *err) {
    tsr_encoder *scratch = &survey->scratch;
    TSR_TRY(tsr_reserve(&scratch->data, &scratch->capacity, end - begin, 1, err));
    TSR_TRY(tsr_read_at(survey->writer->fd, scratch->data, end - begin, begin, survey->writer->path.text, err));
    tsr_put_number(list, begin);
    tsr_put_number(list, end - begin);
    tsr_put_word(list, tsr_hash(scratch->data, end - begin));
    return tsr_encoder_status(list, err);
}

static tsr_status end_segment(page_survey *survey, uint64_t end, tsr_error *err) {
    tsr_put_bytes(&survey->segments, survey->segment_key);
    tsr_put_number(&survey->segments, survey->segment_entries);
    TSR_TRY(put_range(survey, &survey->segments, survey->segment_start, end, err));
    survey->segment_count++;
    survey->segment_start = end;
    survey->segment_entries = 0;
    return TSR_OK;
}

/* Whatever lies between two leaves (meta, branch and overflow pages) is interior. */
static tsr_status end_interior(page_survey *survey, uint64_t end, tsr_error *err) {
    if (end == survey->leaves_end)
        return TSR_OK;
    survey->interior_count++;
    return put_range(survey, &survey->interior, survey->leaves_end, end, err);
}

static tsr_status meet_key(page_survey *survey, tsr_bytes key, tsr_error *err) {
    /* A key that liblmdb gives out lies in its leaf, and a page starts with its own number. */
    uint64_t leaf = tsr_load_word(key.data - (uintptr_t)key.data % survey->page_size) * survey->page_size;
    if (leaf + survey->page_size < survey->leaves_end)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "this liblmdb does not append its pages in order");
    if (leaf >= survey->leaves_end) {
        TSR_TRY(end_interior(survey, leaf, err));
        survey->leaves_end = leaf + survey->page_size;
        if (survey->segment_entries > 0 && leaf - survey->segment_start >= SEGMENT_SIZE) {
            TSR_TRY(end_segment(survey, leaf, err));
            survey->segment_key = key;
        }
    }
    survey->segment_entries++;
    return TSR_OK;
}

static tsr_status survey_pages(page_survey *survey, uint64_t pages_size, tsr_error *err) {
    MDB_txn *txn = NULL;
    MDB_cursor *cursor = NULL;
    MDB_dbi dbi = 0;
    MDB_stat facts = {0};
    int code = mdb_env_stat(survey->writer->env, &facts);
    survey->page_size = facts.ms_psize;
    if (code == MDB_SUCCESS)
        code = mdb_txn_begin(survey->writer->env, NULL, MDB_RDONLY, &txn);
    if (code == MDB_SUCCESS)
        code = mdb_dbi_open(txn, NULL, 0, &dbi);
    if (code == MDB_SUCCESS)
        code = mdb_cursor_open(txn, dbi, &cursor);
    tsr_status status = TSR_OK;
    MDB_val key, value;
    while (status == TSR_OK && code == MDB_SUCCESS &&
           (code = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) == MDB_SUCCESS)
        status = meet_key(survey, tsr_lmdb_bytes(key), err);
    if (status == TSR_OK && code != MDB_NOTFOUND)
        status = tsr_lmdb_status(code, "read", survey->writer->path.text, err);
    if (status == TSR_OK)
        status = end_interior(survey, pages_size, err);
    if (status == TSR_OK)
        status = end_segment(survey, pages_size, err);
    if (cursor)
        mdb_cursor_close(cursor);
    if (txn)
        mdb_txn_abort(txn);
    return status;
}

static tsr_status encode_trailer(const tsr_index_writer *writer, const tsr_index_origin *origin, uint64_t pages_size,
                                 tsr_encoder *out, tsr_error *err) {
    page_survey survey = {.writer = writer};
    tsr_status status = survey_pages(&survey, pages_size, err);
    tsr_put_word(out, origin->store_id);
    tsr_put_number(out, origin->generation);
    tsr_put_number(out, origin->entries);
    tsr_put_bytes(out, origin->manifest);
    tsr_put_number(out, survey.segment_count);
    tsr_put_raw(out, survey.segments.data, survey.segments.size);
    tsr_put_number(out, survey.interior_count);
    tsr_put_raw(out, survey.interior.data, survey.interior.size);
    tsr_put_number_field(out, TSR_TRAILER_SIBLINGS, origin->siblings);
    if (origin->features.read != 0 || origin->features.write != 0)
        tsr_put_field(out, TSR_TRAILER_FEATURES, TSR_BYTES_OF(origin->features));
    free(survey.segments.data);
    free(survey.interior.data);
    free(survey.scratch.data);
    return status == TSR_OK ? tsr_encoder_status(out, err) : status;
}

tsr_status tsr_index_finish(tsr_index_writer *writer, const tsr_index_origin *origin, tsr_layer *out, tsr_error *err) {
    const char *path = writer->path.text;
    int code = mdb_txn_commit(writer->txn);
    writer->txn = NULL;
    TSR_TRY(tsr_lmdb_status(code, "write", path, err));
    off_t pages_size = lseek(writer->fd, 0, SEEK_END);
    if (pages_size < 0)
        return tsr_fail_system(err, errno, "examine", path);

    tsr_encoder tail = {0};
    tsr_status status = encode_trailer(writer, origin, (uint64_t)pages_size, &tail, err);
    uint64_t digest = tsr_hash(tail.data, tail.size);
    tsr_put_word(&tail, (uint64_t)pages_size);
    tsr_put_word(&tail, digest);
    if (status == TSR_OK)
        status = tsr_encoder_status(&tail, err);
    if (status == TSR_OK)
        status = tsr_write_at(writer->fd, tail.data, tail.size, (uint64_t)pages_size, path, err);
    free(tail.data);
    TSR_TRY(status);
    TSR_TRY(tsr_sync_file(writer->fd, path, err));
    *out = (tsr_layer){writer->id, (uint64_t)pages_size + tail.size, digest, origin->entries};
    close(writer->fd);
    writer->fd = -1;
    return TSR_OK;
}

void tsr_index_writer_close(tsr_index_writer *writer) {
    if (writer->txn)
        mdb_txn_abort(writer->txn);
    if (writer->env)
        mdb_env_close(writer->env);
    if (writer->fd >= 0) {
        close(writer->fd);
        unlink(writer->path.text);
    }
}
