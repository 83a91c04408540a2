#include "store/read/verify.h"

#include "base/findings.h"
#include "base/table.h"
#include "os/file.h"
#include "os/parallel.h"
#include "store/format/names.h"
#include "store/read/stack.h"

#define TASK_SIZE TSR_HUGE_PAGE
/* What is on a receipt costs only the system calls of each piece, so fewer and larger ones are faster. */
#define VOUCHED_TASK_SIZE (16 * TSR_MIB)
/* Between reports of progress. The first is small, so that more threads join soon if the disk is the limit. */
#define BATCH_SIZE (256 * TSR_MIB)
#define FIRST_BATCH_SIZE (16 * TSR_MIB)
enum { BATCH_PARTS = 8192 };

typedef struct {
    tsr_bytes name; /* With NULL data for the collection's metadata. */
    tsr_extent extent;
    tsr_data_file *file;
    uint64_t begin, end;
    atomic_bool unfinished; /* It failed, or another reader was hashing it. */
} piece;

/* Pieces of many tensors are checked together, so that small ones use all cores too. */
typedef struct {
    tsr_audit *audit;
    tsr_snapshot *snap;
    piece *pieces;
    size_t count, capacity;
    uint64_t bytes, task_size;
    size_t *task_starts; /* Task i has the pieces from task_starts[i] to task_starts[i + 1]. */
    size_t task_capacity;
    tsr_table blamed; /* The tensors that were reported already. */
    tsr_workers workers;
} batch;

static void record_fault(tsr_audit *audit, tsr_finding finding, const tsr_error *fault) {
    if (audit->faults++ == 0)
        audit->first_fault = *fault;
    finding.kind = TSR_FINDING_DAMAGED;
    tsr_notify(&audit->observer, finding, "%s", fault->message);
}

/* What a finding calls one of the snapshot's files. It is borrowed from `name` or the snapshot. */
static const char *name_file(const tsr_snapshot *snap, uint64_t id, tsr_file_kind kind, tsr_file_name *name) {
    *name = tsr_name_file(id, kind);
    return snap->store->is_pack ? basename(snap->store->path) : name->text;
}

/* Records damage to a file, and passes any other failure on. */
static tsr_status judge_file(tsr_audit *audit, const char *collection, const char *file, tsr_status status,
                             const tsr_error *failure, tsr_error *err) {
    if (status == TSR_ERR_CORRUPT)
        record_fault(audit, (tsr_finding){.collection = collection, .file = file}, failure);
    return status == TSR_OK || status == TSR_ERR_CORRUPT ? TSR_OK : tsr_pass(err, failure);
}

static tsr_status judge_tensor(batch *work, tsr_bytes name, uint64_t file, tsr_error *failure, tsr_error *err) {
    if (failure->status != TSR_ERR_CORRUPT)
        return tsr_pass(err, failure);
    tsr_key key;
    tsr_bytes owner = name.data ? tsr_tensor_key(&key, name) : TSR_NO_BYTES;
    if (tsr_table_get(&work->blamed, owner, NULL))
        return TSR_OK;
    tsr_name text = tsr_name_of(name.data ? name : TSR_NO_BYTES);
    tsr_file_name file_name;
    tsr_finding finding = {.collection = work->snap->manifest.name,
                           .tensor = name.data ? text.text : NULL,
                           .file = name_file(work->snap, file, TSR_DATA_FILE, &file_name)};
    tsr_blame(finding.collection, finding.tensor, TSR_ERR_CORRUPT, failure);
    record_fault(work->audit, finding, failure);
    return tsr_table_set(&work->blamed, owner, TSR_NO_BYTES, err);
}

static tsr_status check_piece(piece *it, tsr_safe_window *window, tsr_error *err) {
    return tsr_extent_verify_here(it->file, &it->extent, it->begin, it->end, window, err);
}

static void run_task(void *context, size_t task) {
    batch *work = context;
    tsr_safe_window window = {0};
    for (size_t i = work->task_starts[task]; i < work->task_starts[task + 1]; i++)
        if (check_piece(&work->pieces[i], &window, NULL) != TSR_OK)
            atomic_store(&work->pieces[i].unfinished, true);
}

static uint64_t weight_of(const piece *it) {
    return tsr_max(it->end - it->begin, TSR_KIB);
}

/* Whether a receipt left less than one task's worth of the batch to hash. */
static bool was_vouched_for(const batch *work) {
    uint64_t hashed = 0;
    for (size_t i = 0; i < work->count && hashed < TASK_SIZE; i++) {
        const piece *it = &work->pieces[i];
        if (!it->file->vouched || atomic_load(&it->unfinished)) /* One that failed may lie beyond its file's end. */
            return false;
        if (it->end - it->begin < TSR_RECEIPT_GRAIN ||
            tsr_data_file_is_hashed(it->file, it->extent.offset + it->begin, TSR_RECEIPT_GRAIN))
            hashed += weight_of(it);
    }
    return hashed < TASK_SIZE;
}

static tsr_status run_batch(batch *work, tsr_error *err) {
    TSR_TRY(tsr_reserve(&work->task_starts, &work->task_capacity, work->count + 1, sizeof *work->task_starts, err));
    size_t tasks = 0;
    for (size_t i = 0, bytes = work->task_size; i < work->count; i++) {
        if (bytes >= work->task_size) {
            work->task_starts[tasks++] = i;
            bytes = 0;
        }
        bytes += weight_of(&work->pieces[i]);
    }
    work->task_starts[tasks] = work->count;
    tsr_workers_run(&work->workers, tasks, run_task, work);

    for (size_t i = 0; i < work->count; i++) {
        piece *it = &work->pieces[i];
        tsr_error failure;
        if (atomic_load(&it->unfinished) && check_piece(it, NULL, &failure) != TSR_OK)
            TSR_TRY(judge_tensor(work, it->name, it->extent.file, &failure, err));
    }
    work->task_size = was_vouched_for(work) ? VOUCHED_TASK_SIZE : TASK_SIZE;
    tsr_audit *audit = work->audit;
    audit->done = tsr_min(audit->done + work->bytes, audit->total);
    work->count = work->bytes = 0;
    return tsr_report(&audit->observer.progress, audit->done, audit->total, err);
}

static tsr_status add_extent(batch *work, tsr_bytes name, const tsr_extent *extent, tsr_error *err) {
    tsr_snapshot_file *holder;
    tsr_error failure;
    if (tsr_snapshot_file_of(work->snap, extent, &holder, &failure) != TSR_OK)
        return judge_tensor(work, name, extent->file, &failure, err);
    for (uint64_t begin = 0, end = 0; begin < extent->size; begin = end) {
        TSR_TRY(tsr_reserve(&work->pieces, &work->capacity, work->count + 1, sizeof *work->pieces, err));
        end = tsr_min(begin + work->task_size, extent->size);
        work->pieces[work->count++] =
            (piece){.name = name, .extent = *extent, .file = holder->file, .begin = begin, .end = end};
        work->bytes += end - begin;
        if (work->bytes >= (work->audit->done ? BATCH_SIZE : FIRST_BATCH_SIZE) || work->count == BATCH_PARTS)
            TSR_TRY(run_batch(work, err));
    }
    return TSR_OK;
}

static tsr_status add_tensor(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    for (uint32_t i = 0; i < header->part_count; i++)
        TSR_TRY(add_extent(context, name, &header->parts[i], err));
    return TSR_OK;
}

tsr_status tsr_verify_layer(tsr_snapshot *snap, size_t depth, tsr_error *err) {
    if (snap->layers[depth])
        return tsr_index_verify(snap->layers[depth], err);
    tsr_index *index;
    TSR_TRY(tsr_index_open(snap->store->path, &snap->manifest.layers[depth], &index, err));
    tsr_index_release(index);
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "index %016" PRIx64 " is readable only at times",
                    snap->manifest.layers[depth].id);
}

static tsr_status audit_files(tsr_audit *audit, tsr_snapshot *snap, bool *indexes_sound, tsr_error *err) {
    const tsr_manifest *manifest = &snap->manifest;
    tsr_error failure;
    tsr_file_name name;
    uint64_t faults_before = audit->faults;
    for (size_t i = 0; i < manifest->layer_count; i++) {
        const char *file = name_file(snap, manifest->layers[i].id, TSR_INDEX_FILE, &name);
        TSR_TRY(judge_file(audit, manifest->name, file, tsr_verify_layer(snap, i, &failure), &failure, err));
    }
    *indexes_sound = audit->faults == faults_before;
    for (size_t i = 0; i < manifest->file_count; i++) {
        const char *file = name_file(snap, manifest->files[i].id, TSR_DATA_FILE, &name);
        tsr_status status = tsr_data_file_check(snap->files[i]->file, &failure);
        TSR_TRY(judge_file(audit, manifest->name, file, status, &failure, err));
    }
    return TSR_OK;
}

tsr_status tsr_audit_snapshot(tsr_audit *audit, tsr_snapshot *snap, tsr_error *err) {
    uint64_t faults_before = audit->faults;
    bool indexes_sound = false;
    TSR_TRY(audit_files(audit, snap, &indexes_sound, err));
    batch work = {.audit = audit, .snap = snap, .task_size = TASK_SIZE};
    tsr_status status = indexes_sound ? tsr_stack_walk(tsr_whole_stack(snap), add_tensor, &work, err)
                                      : tsr_stack_salvage(snap, add_tensor, &work, err);
    if (status == TSR_OK && snap->manifest.meta.size > 0)
        status = add_extent(&work, (tsr_bytes){0}, &snap->manifest.meta, err);
    if (status == TSR_OK)
        status = run_batch(&work, err);
    for (size_t i = 0; status == TSR_OK && audit->faults == faults_before && i < snap->manifest.file_count; i++)
        atomic_store(&snap->files[i]->trusted, true);
    tsr_crew_dismiss(&work.workers.crew);
    free(work.pieces);
    free(work.task_starts);
    tsr_table_clear(&work.blamed);
    return status;
}

static tsr_status verdict(const tsr_audit *audit, tsr_error *err) {
    if (audit->faults > 1)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s (and %" PRIu64 " more)", audit->first_fault.message,
                        audit->faults - 1);
    return audit->faults ? tsr_pass(err, &audit->first_fault) : TSR_OK;
}

tsr_status tsr_snapshot_verify(tsr_snapshot *snap, const tsr_observer *observer, tsr_error *err) {
    TSR_NEED(snap, err);
    tsr_audit audit = {.total = snap->manifest.logical_bytes};
    TSR_TRY(TSR_READ_SIZED(tsr_observer, &audit.observer, observer, err));
    TSR_TRY(tsr_audit_snapshot(&audit, snap, err));
    return verdict(&audit, err);
}

static bool is_chosen(const tsr_listing *listing, const char *collection) {
    return !collection || tsr_bytes_compare(listing->name, tsr_string_bytes(collection)) == 0;
}

static tsr_status audit_collections(tsr_audit *audit, tsr_store *store, const tsr_head *head, const char *collection,
                                    tsr_error *err) {
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < head->count; i++) {
        tsr_manifest manifest = {0};
        if (is_chosen(&head->listings[i], collection))
            status = tsr_manifest_decode(head->listings[i].encoded, &manifest, err);
        audit->total += manifest.logical_bytes;
        tsr_manifest_free(&manifest);
    }
    tsr_snapshot *previous = NULL; /* Neighbours share most of their bytes, which are then hashed once. */
    for (size_t i = 0; status == TSR_OK && i < head->count; i++) {
        if (!is_chosen(&head->listings[i], collection))
            continue;
        tsr_snapshot *snap;
        tsr_load_mode mode = {.previous = previous, .tolerate_damage = true};
        status = tsr_snapshot_load_listed(store, head, &head->listings[i], mode, &snap, err);
        tsr_snapshot_close(previous);
        previous = snap;
        if (status == TSR_OK)
            status = tsr_audit_snapshot(audit, snap, err);
        else if (status == TSR_ERR_NOT_FOUND && !collection)
            status = TSR_OK; /* Dropped meanwhile. */
    }
    tsr_snapshot_close(previous);
    return status;
}

static tsr_status audit_head(tsr_audit *audit, const tsr_store *store, tsr_error *err) {
    tsr_error failure;
    if (!store->is_pack)
        return judge_file(audit, NULL, TSR_HEAD_FILE, tsr_head_check_copies(store->path, &failure), &failure, err);
    tsr_head head;
    tsr_status status = tsr_store_read_head(store, &head, &failure);
    tsr_head_free(&head);
    return judge_file(audit, NULL, basename(store->path), status, &failure, err);
}

tsr_status tsr_store_verify(tsr_store *store, const char *collection, const tsr_observer *observer, tsr_error *err) {
    TSR_NEED(store, err);
    tsr_audit audit = {0};
    TSR_TRY(TSR_READ_SIZED(tsr_observer, &audit.observer, observer, err));
    TSR_TRY(audit_head(&audit, store, err));
    tsr_head head;
    TSR_TRY(tsr_store_read_head(store, &head, err));
    tsr_status status = collection && !tsr_head_find(&head, collection)
                            ? tsr_no_collection(store, collection, err)
                            : audit_collections(&audit, store, &head, collection, err);
    tsr_head_free(&head);
    return status == TSR_OK ? verdict(&audit, err) : status;
}
