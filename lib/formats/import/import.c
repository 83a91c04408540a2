/* Moves a source into a transaction, in the order of its files, with the disk reading ahead. */

#include "formats/cast.h"
#include "formats/import/contents.h"
#include "formats/import/guard.h"
#include "formats/import/scales.h"
#include "formats/import/side_files.h"
#include "formats/import/structures.h"
#include "formats/import/values.h"
#include "os/mapping.h"

#define READ_AHEAD (32 * TSR_MIB)
#define STEP (8 * TSR_MIB) /* Between hints to the kernel, and between reports. */

typedef struct {
    tsr_txn *txn;
    const char *collection;
    tsr_source *source;
    tsr_import_options options;
    uint64_t done, reported; /* Bytes of the source. */

    const tsr_record *record; /* The one being streamed, and how far that has come. */
    uint64_t streamed, stream_size;

    const tsr_file *window; /* The file being read; the kernel has been told about [behind, ahead) of it. */
    size_t behind, ahead;
} importer;

/* ---- Reading ahead ---- */

static bool contains(const tsr_file *file, const uint8_t *data) {
    return (uintptr_t)data - (uintptr_t)file->data < file->size;
}

static void advise(const tsr_file *file, size_t begin, size_t end, tsr_advice advice) {
    end = tsr_min(end, file->size);
    if (begin < end)
        tsr_advise(file->data + begin, end - begin, advice);
}

static void close_window(importer *job) {
    if (job->window)
        advise(job->window, job->behind, job->ahead, TSR_ADVISE_RELEASE);
    job->window = NULL;
}

/* Says that the bytes at `data` come next. Pages further on are requested, and those passed are unmapped. */
static void approach(importer *job, const uint8_t *data) {
    if (!job->window || !contains(job->window, data)) {
        const tsr_mapping *mapping = job->source->mappings;
        while (mapping && !contains(&mapping->file, data))
            mapping = mapping->next;
        if (!mapping)
            return;
        close_window(job);
        job->window = &mapping->file;
        job->behind = job->ahead = 0;
        tsr_advise(job->window->data, job->window->size, TSR_ADVISE_SEQUENTIAL);
    }
    size_t offset = (size_t)(data - job->window->data), start = offset / STEP * STEP;
    advise(job->window, job->behind, start, TSR_ADVISE_RELEASE);
    job->behind = start;
    job->ahead = tsr_max(job->ahead, start);
    for (; job->ahead < offset + READ_AHEAD; job->ahead += STEP)
        advise(job->window, job->ahead, job->ahead + STEP, TSR_ADVISE_WILL_NEED);
}

/* ---- Payloads ---- */

static tsr_status report(importer *job, uint64_t done, tsr_error *err) {
    job->reported = done;
    if (job->record) /* Stop early if the rest would be wasted. */
        TSR_TRY(tsr_source_judge(job->source, job->record, TSR_OK, err));
    return tsr_report(&job->options.progress, done, job->source->info.logical_bytes, err);
}

static tsr_status put_piece(void *context, const void *data, size_t size, tsr_error *err) {
    importer *job = context;
    for (size_t at = 0; at < size; at += STEP) {
        size_t piece = tsr_min(size - at, STEP);
        TSR_TRY(tsr_txn_put_write(job->txn, (const uint8_t *)data + at, piece, err));
        job->streamed += piece;
        double share = (double)job->streamed / (double)job->stream_size; /* A cast changes the size. */
        uint64_t part = tsr_min((uint64_t)(share * (double)job->record->size), job->record->size);
        if (job->done + part - job->reported < STEP)
            continue;
        if (job->record->data)
            approach(job, job->record->data + part);
        TSR_TRY(report(job, job->done + part, err));
    }
    return TSR_OK;
}

static tsr_status put(importer *job, const tsr_record *record, tsr_error *err) {
    tsr_tensor header = tsr_record_header(record);
    if (job->options.cast)
        TSR_TRY(tsr_record_cast(job->source, record, job->options.cast_to, &header.dtype, err));
    job->record = record;
    job->streamed = 0;
    TSR_TRY(tsr_payload_size(header.dtype, header.rank, header.shape, &job->stream_size, err));
    if (record->data && record->size > 0)
        approach(job, record->data);
    TSR_TRY(tsr_txn_put_begin(job->txn, job->collection, record->name, &header, err));
    tsr_status status = tsr_record_stream(job->source, record, header.dtype, (tsr_sink){put_piece, job}, err);
    if (status == TSR_OK)
        return tsr_txn_put_end(job->txn, NULL, err);
    tsr_txn_put_cancel(job->txn);
    return status;
}

static tsr_status put_meta(const importer *job, const tsr_record *record, tsr_error *err) {
    size_t count = 0;
    const tsr_meta_entry *entries = tsr_source_meta(job->source, record, &count);
    for (size_t i = 0; i < count; i++) {
        tsr_meta_entry entry = entries[i];
        if (!record && job->options.cast && strcmp(entry.key, TSR_FILE_TYPE_KEY) == 0)
            tsr_llama_cpp_retype(&entry.value, job->options.cast_to, false);
        TSR_TRY(record ? tsr_txn_set_meta(job->txn, job->collection, record->name, entry.key, &entry.value, err)
                       : tsr_put_collection_meta(job->txn, job->collection, &entry, err));
    }
    return TSR_OK;
}

/* ---- Order and ties ---- */

typedef struct {
    const tsr_record *record;
    const tsr_record *tied_to; /* Or NULL. */
} step;

/* Tie numbers are compared only within one file or, with tie_is_a_claim, within one of the caller's paths. */
static uint64_t tie_scope(const tsr_source *source, const tsr_record *record) {
    return record->entry->tie_is_a_claim ? ~(uint64_t)source->inputs[record->input].argument : record->input;
}

static int compare_ties(const void *left, const void *right, void *source) {
    const tsr_record *a = ((const step *)left)->record, *b = ((const step *)right)->record;
    int order = tsr_compare_numbers(tie_scope(source, a), tie_scope(source, b));
    order = order ? order : tsr_compare_numbers(a->entry->tie, b->entry->tie);
    return order ? order : tsr_compare_numbers(a->serial, b->serial);
}

static tsr_status are_equal(tsr_source *source, const tsr_record *a, const tsr_record *b, bool *equal, tsr_error *err) {
    tsr_view *first = NULL, *second = NULL;
    unsigned differences = 0;
    tsr_status status = tsr_source_get(source, a->name, &first, err);
    if (status == TSR_OK)
        status = tsr_source_get(source, b->name, &second, err);
    if (status == TSR_OK)
        status = tsr_view_compare(first, second, &differences, err);
    tsr_view_release(first);
    tsr_view_release(second);
    *equal = differences == 0;
    return status;
}

static tsr_status find_ties(tsr_source *source, step *steps, size_t count, tsr_error *err) {
    qsort_r(steps, count, sizeof *steps, compare_ties, source);
    for (size_t i = 1, first = 0; i < count; i++) {
        const tsr_record *leader = steps[first].record, *record = steps[i].record;
        bool tied = tie_scope(source, leader) == tie_scope(source, record) && leader->entry->tie == record->entry->tie;
        if (!tied)
            first = i;
        else if (record->entry->tie_is_a_claim)
            TSR_TRY(are_equal(source, leader, record, &tied, err));
        steps[i].tied_to = tied ? leader : NULL;
    }
    return TSR_OK;
}

/* File by file: mapped values by address, then the rest as they were found. Ties come last, after their targets. */
static int compare_steps(const void *left, const void *right) {
    const step *a = left, *b = right;
    int order = (a->tied_to != NULL) - (b->tied_to != NULL);
    order = order ? order : tsr_compare_numbers(a->record->input, b->record->input);
    order = order ? order : tsr_compare_numbers((uintptr_t)a->record->data - 1, (uintptr_t)b->record->data - 1);
    return order ? order : tsr_compare_numbers(a->record->serial, b->record->serial);
}

/* Orders the puts. `steps` has room for every serial. It starts in the order of adding, which is usually right already.
 */
static tsr_status plan(tsr_source *source, step *steps, tsr_error *err) {
    for (size_t i = 0; i < source->info.tensors; i++)
        steps[source->records[i].serial - 1].record = &source->records[i];
    size_t count = 0, tied = 0;
    for (size_t i = 0; count < source->info.tensors; i++) {
        const tsr_record *record = steps[i].record;
        if (record)
            steps[count++].record = record;
        if (record && record->entry && record->entry->tie) { /* Gather these at the front. */
            steps[count - 1] = steps[tied];
            steps[tied++].record = record;
        }
    }
    TSR_TRY(find_ties(source, steps, tied, err));
    tsr_sort(steps, count, sizeof *steps, compare_steps);
    return TSR_OK;
}

static tsr_status put_all(importer *job, step *steps, tsr_error *err) {
    TSR_TRY(report(job, 0, err));
    TSR_TRY(plan(job->source, steps, err));
    TSR_TRY(tsr_txn_create(job->txn, job->collection, err));
    TSR_TRY(put_meta(job, NULL, err));
    TSR_TRY(tsr_source_put_files(job->source, job->txn, job->collection, err));
    for (size_t i = 0; i < job->source->info.tensors; i++) {
        const tsr_record *record = steps[i].record;
        if (steps[i].tied_to)
            TSR_TRY(tsr_txn_tie(job->txn, job->collection, record->name, steps[i].tied_to->name, err));
        else
            TSR_TRY(put(job, record, err));
        job->done += record->size;
        if (job->done - job->reported >= STEP || i % 4096 == 4095)
            TSR_TRY(report(job, job->done, err));
    }
    for (size_t i = 0; i < job->source->info.tensors; i++)
        TSR_TRY(put_meta(job, steps[i].record, err));
    return report(job, job->done, err);
}

static tsr_status run(void *context, tsr_error *err) {
    importer *job = context;
    step *steps = calloc(job->source->serials + 1, sizeof *steps);
    if (!steps)
        return tsr_out_of_memory(err);
    tsr_status status = put_all(job, steps, err);
    close_window(job);
    free(steps);
    return status;
}

tsr_status tsr_import(tsr_txn *txn, const char *collection, tsr_source *source, const tsr_import_options *options,
                      tsr_error *err) {
    if (!txn || !source)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_import needs a transaction and a source");
    importer job = {.txn = txn, .collection = collection, .source = source};
    TSR_TRY(TSR_READ_SIZED(tsr_import_options, &job.options, options, err));
    if (job.options.cast)
        TSR_TRY(tsr_check_cast(job.options.cast_to, err));
    for (const tsr_input *input = source->inputs; input < source->inputs + source->info.file_count; input++)
        if (input->forbidden)
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s: %s; --skip-unsupported takes it as it is", input->file->path,
                            input->forbidden);
    tsr_error unheard;
    return tsr_source_guard(source, run, &job, err ? err : &unheard);
}
