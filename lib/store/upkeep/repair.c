/* Stages each damaged collection anew from whatever is sound: its own bytes, its neighbours' or a replica's. */
#include <stdio.h>

#include "base/findings.h"
#include "base/keeping.h"
#include "store/format/side_file.h"
#include "store/read/stack.h"
#include "store/read/verify.h"
#include "store/upkeep/head_recovery.h"
#include "store/upkeep/set_aside.h"
#include "store/write/copy.h"

/* A store to take sound bytes from. */
typedef struct {
    tsr_store *store;
    tsr_head head;
} supplier;

typedef struct {
    tsr_txn *txn;
    tsr_observer observer;
    supplier suppliers[2];
    size_t supplier_count;
    tsr_snapshot *last_supplier; /* The collection that last had what was needed, and so is asked first. */

    /* The collection under repair. */
    tsr_snapshot *damaged;
    tsr_snapshot *source; /* Whose headers are staged: its own, or those of a collection with equal contents. */
    tsr_draft *draft, *salvaged;
    uint64_t kept;
    bool lost_tensor_meta;
} repairer;

/* Turns a damage error into `sound` being false, and passes any other failure on. */
static tsr_status sound_or_not(tsr_status status, const tsr_error *failure, bool *sound, tsr_error *err) {
    *sound = status == TSR_OK;
    return status == TSR_OK || status == TSR_ERR_CORRUPT ? TSR_OK : tsr_pass(err, failure);
}

static tsr_status take_if_sound(repairer *work, tsr_purpose purpose, const tsr_candidate *offer, tsr_extent *out,
                                bool *taken, tsr_error *err) {
    tsr_error failure;
    tsr_status status = tsr_extent_read(offer->file, &offer->extent, 0, offer->extent.size, NULL, &failure);
    if (status == TSR_OK)
        status = tsr_bring_extent(work->txn, purpose, offer->file, &offer->extent, out, &failure);
    return sound_or_not(status, &failure, taken, err);
}

/* Looks in one collection, and sets `found` if it served. */
typedef tsr_status (*collection_search)(repairer *work, tsr_snapshot *snap, void *query, bool *found, tsr_error *err);

static tsr_status search_suppliers(repairer *work, collection_search search, void *query, bool *found, tsr_error *err) {
    *found = false;
    if (work->last_supplier)
        TSR_TRY(search(work, work->last_supplier, query, found, err));
    for (supplier *it = work->suppliers; it < work->suppliers + work->supplier_count; it++) {
        for (size_t i = it->head.count; i-- > 0 && !*found;) {
            tsr_snapshot *snap;
            tsr_error failure;
            tsr_status status = tsr_snapshot_load_listed(it->store, &it->head, &it->head.listings[i],
                                                         (tsr_load_mode){0}, &snap, &failure);
            if (status == TSR_ERR_CORRUPT || status == TSR_ERR_NOT_FOUND)
                continue;
            status = status == TSR_OK ? search(work, snap, query, found, err) : tsr_pass(err, &failure);
            tsr_snapshot_close(*found ? work->last_supplier : snap);
            work->last_supplier = *found ? snap : work->last_supplier;
            TSR_TRY(status);
        }
    }
    return TSR_OK;
}

typedef struct {
    tsr_purpose purpose;
    tsr_extent wanted, replacement;
} part_query;

static tsr_status search_for_part(repairer *work, tsr_snapshot *snap, void *context, bool *found, tsr_error *err) {
    part_query *query = context;
    tsr_candidate offer;
    tsr_error failure;
    tsr_status status = tsr_find_by_purpose(snap, &query->purpose, query->wanted.size, &offer, &failure);
    if (status == TSR_OK && tsr_extent_same_checksums(&offer.extent, &query->wanted))
        TSR_TRY(take_if_sound(work, query->purpose, &offer, &query->replacement, found, err));
    if (*found)
        return TSR_OK;
    if (status == TSR_OK || status == TSR_ERR_NOT_FOUND)
        status = tsr_find_by_checksums(snap, &query->wanted, &offer, &failure);
    if (status == TSR_OK)
        return take_if_sound(work, query->purpose, &offer, &query->replacement, found, err);
    return status == TSR_ERR_NOT_FOUND ? TSR_OK : tsr_pass(err, &failure); /* A failed lookup must not cost a tensor. */
}

typedef enum { INTACT, HEALED, LOST } part_fate;

/* Replaces `extent`, which is one of `snap`, with sound bytes that the transaction may use. */
static tsr_status restore_part(repairer *work, tsr_snapshot *snap, tsr_purpose purpose, tsr_extent *extent,
                               part_fate *fate, tsr_error *err) {
    part_query query = {.purpose = purpose, .wanted = *extent};
    tsr_snapshot_file *holder;
    bool found = false;
    if (tsr_snapshot_file_of(snap, extent, &holder, NULL) == TSR_OK)
        TSR_TRY(take_if_sound(work, purpose, &(tsr_candidate){holder->file, *extent}, &query.replacement, &found, err));
    *fate = INTACT;
    if (!found) {
        TSR_TRY(search_suppliers(work, search_for_part, &query, &found, err));
        *fate = found ? HEALED : LOST;
    }
    *extent = found ? query.replacement : (tsr_extent){0};
    return TSR_OK;
}

static void report_fate(const repairer *work, const char *tensor, const char *what, part_fate fate) {
    const char *collection = work->damaged->manifest.name;
    tsr_finding finding = {
        .kind = fate == LOST ? TSR_FINDING_DROPPED : TSR_FINDING_HEALED, .collection = collection, .tensor = tensor};
    const char *verb = fate == LOST ? "dropped" : "healed";
    if (fate != INTACT && tensor && tsr_has_side_file_prefix(tsr_string_bytes(tensor)))
        tsr_notify(&work->observer, finding, "%s side file '%s' of collection '%s'", verb,
                   tensor + TSR_SIDE_FILE_PREFIX_SIZE, collection);
    else if (fate != INTACT && tensor)
        tsr_notify(&work->observer, finding, "%s %s '%s' of collection '%s'", verb, what, tensor, collection);
    else if (fate != INTACT)
        tsr_notify(&work->observer, finding, "%s %s of collection '%s'", verb, what, collection);
}

static tsr_status mark_incomplete(repairer *work, const tsr_draft *draft, uint64_t lost, tsr_error *err) {
    tsr_value value = {.type = TSR_VALUE_U64, .data = &lost, .size = sizeof lost};
    return tsr_txn_set_meta(work->txn, draft->name.text, NULL, TSR_LOST_KEY, &value, err);
}

static tsr_status start_salvage(repairer *work, tsr_error *err) {
    tsr_bytes stem = tsr_string_bytes(work->draft->name.text);
    if (stem.size > TSR_MAX_NAME - 32)
        for (stem.size = TSR_MAX_NAME - 32; (stem.data[stem.size] & 0xC0) == 0x80;) /* Between characters. */
            stem.size--;
    for (unsigned attempt = 1; !work->salvaged; attempt++) {
        tsr_name name;
        (void)snprintf(name.text, sizeof name.text, "%.*s.salvaged%.0u", (int)stem.size, work->draft->name.text,
                       attempt > 1 ? attempt : 0);
        if (!tsr_head_find(tsr_txn_head(work->txn), name.text))
            TSR_TRY(tsr_txn_draft(work->txn, name.text, &work->salvaged, err));
    }
    return tsr_draft_expect(work->salvaged, 0, err);
}

static tsr_status restore_tensor(void *context, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    repairer *work = context;
    tsr_name text = tsr_name_of(name);
    tsr_header restored = *header;
    part_fate worst = INTACT;
    for (uint32_t i = 0; i < header->part_count && worst != LOST; i++) {
        tsr_extent extent = header->parts[i];
        part_fate fate;
        TSR_TRY(restore_part(work, work->source, (tsr_purpose){work->draft->name.text, text.text, header->roles[i]},
                             &extent, &fate, err));
        tsr_header_set_part(&restored, header->roles[i], &extent);
        if (fate == LOST && header->roles[i] == TSR_ROLE_META) {
            report_fate(work, text.text, "the metadata of tensor", LOST);
            work->lost_tensor_meta = true;
        } else if (fate > worst) {
            worst = fate;
        }
    }
    report_fate(work, text.text, "tensor", worst);
    if (worst == LOST)
        return TSR_OK;

    tsr_bytes current;
    tsr_error failure;
    bool certain = false;
    TSR_TRY(sound_or_not(tsr_snapshot_header(work->source, name, &current, &failure), &failure, &certain, err));
    work->kept += certain;
    if (certain)
        return tsr_draft_stage(work->draft, name, &restored, err);
    TSR_TRY(start_salvage(work, err));
    tsr_notify(&work->observer,
               (tsr_finding){.kind = TSR_FINDING_RECOVERED, .collection = work->draft->name.text, .tensor = text.text},
               "moved tensor '%s' to collection '%s': a lost index may have replaced or removed it", text.text,
               work->salvaged->name.text);
    return tsr_draft_stage(work->salvaged, name, &restored, err);
}

static tsr_status has_sound_indexes(tsr_snapshot *snap, bool *sound, tsr_error *err) {
    tsr_error failure;
    *sound = true;
    for (size_t i = 0; *sound && i < snap->manifest.layer_count; i++)
        TSR_TRY(sound_or_not(tsr_verify_layer(snap, i, &failure), &failure, sound, err));
    return TSR_OK;
}

static tsr_status search_for_twin(repairer *work, tsr_snapshot *snap, void *query, bool *found, tsr_error *err) {
    (void)query;
    const tsr_manifest *wanted = &work->damaged->manifest;
    if (snap->manifest.contents != wanted->contents || snap->manifest.tensors != wanted->tensors)
        return TSR_OK;
    return has_sound_indexes(snap, found, err);
}

static tsr_status salvage_tensors(repairer *work, tsr_error *err) {
    const tsr_manifest *manifest = &work->damaged->manifest;
    /* These files hold payloads whose headers are lost. */
    for (size_t i = 0; i < manifest->file_count; i++) {
        tsr_file_name name = tsr_name_file(manifest->files[i].id, TSR_DATA_FILE);
        TSR_TRY(tsr_set_aside(tsr_txn_store(work->txn), name.text, &work->observer, err));
    }
    TSR_TRY(tsr_stack_salvage(work->damaged, restore_tensor, work, err));
    if (work->kept < manifest->tensors)
        tsr_notify(&work->observer, (tsr_finding){.kind = TSR_FINDING_DROPPED, .collection = manifest->name},
                   "collection '%s' keeps %" PRIu64 " of its %" PRIu64 " %s: the damaged index named the others",
                   manifest->name, work->kept, manifest->tensors,
                   manifest->side_files.files ? "tensors and side files" : "tensors");
    return TSR_OK;
}

static tsr_status restore_tensors(repairer *work, tsr_error *err) {
    bool sound = false;
    work->source = work->damaged;
    TSR_TRY(has_sound_indexes(work->damaged, &sound, err));
    if (sound)
        return tsr_stack_walk(tsr_whole_stack(work->damaged), restore_tensor, work, err);
    TSR_TRY(search_suppliers(work, search_for_twin, NULL, &sound, err));
    if (!sound)
        return salvage_tensors(work, err);
    report_fate(work, NULL, "the index", HEALED);
    work->source = tsr_snapshot_retain(work->last_supplier);
    tsr_status status = tsr_stack_walk(tsr_whole_stack(work->source), restore_tensor, work, err);
    tsr_snapshot_close(work->source);
    return status;
}

static tsr_status restage(repairer *work, tsr_error *err) {
    const tsr_manifest *manifest = &work->damaged->manifest;
    work->salvaged = NULL;
    work->kept = 0;
    work->lost_tensor_meta = false;
    TSR_TRY(tsr_txn_draft(work->txn, manifest->name, &work->draft, err));
    tsr_draft *draft = work->draft;
    tsr_draft_clear(draft);
    draft->keeps_generation = draft->heals = draft->replaces_meta = true;
    draft->meta_extent = manifest->meta;
    TSR_TRY(tsr_draft_expect(draft, manifest->generation, err));
    TSR_TRY(restore_tensors(work, err));

    part_fate meta_fate = INTACT;
    if (manifest->meta.size > 0)
        TSR_TRY(restore_part(work, work->damaged, (tsr_purpose){.collection = manifest->name, .role = TSR_ROLE_META},
                             &draft->meta_extent, &meta_fate, err));
    report_fate(work, NULL, "the metadata", meta_fate);
    if (work->salvaged)
        TSR_TRY(mark_incomplete(work, work->salvaged, work->kept, err));
    if (work->kept == manifest->tensors && meta_fate != LOST && !work->lost_tensor_meta)
        return TSR_OK;
    draft->keeps_generation = false;
    return mark_incomplete(work, draft, manifest->tensors - work->kept, err);
}

typedef struct {
    const tsr_observer *observer;
    tsr_table files;
    bool out_of_memory;
} damage_list;

static void note_damage(void *context, const tsr_finding *finding) {
    damage_list *list = context;
    tsr_notify(list->observer, *finding, "%s", finding->message);
    list->out_of_memory |= tsr_table_set(&list->files, tsr_string_bytes(finding->file), TSR_NO_BYTES, NULL) != TSR_OK;
}

static tsr_status repair_collection(repairer *work, tsr_error *err) {
    damage_list list = {.observer = &work->observer};
    tsr_audit audit = {.observer = {.progress = work->observer.progress, .finding = note_damage, .context = &list},
                       .total = work->damaged->manifest.logical_bytes};
    tsr_status status = tsr_audit_snapshot(&audit, work->damaged, err);
    if (status == TSR_OK && list.out_of_memory)
        status = tsr_out_of_memory(err);
    for (size_t i = 0; status == TSR_OK && i < list.files.count; i++)
        status = tsr_set_aside(tsr_txn_store(work->txn), (const char *)tsr_table_at(&list.files, i).key.data,
                               &work->observer, err);
    tsr_table_clear(&list.files);
    return status == TSR_OK && audit.faults > 0 ? restage(work, err) : status;
}

static tsr_status repair_collections(repairer *work, tsr_error *err) {
    tsr_txn *txn = work->txn;
    for (size_t i = 0; i < work->supplier_count; i++)
        TSR_TRY(tsr_store_read_head(work->suppliers[i].store, &work->suppliers[i].head, err));
    for (size_t i = 0; i < tsr_txn_head(txn)->count; i++) {
        tsr_snapshot *snap;
        tsr_load_mode mode = {.previous = work->damaged, .tolerate_damage = true};
        TSR_TRY(tsr_snapshot_load(tsr_txn_store(txn), tsr_txn_head(txn), &tsr_txn_head(txn)->listings[i], mode, &snap,
                                  err));
        tsr_snapshot_close(work->damaged);
        work->damaged = snap;
        TSR_TRY(repair_collection(work, err));
    }
    return tsr_txn_commit(txn, NULL, err);
}

tsr_status tsr_store_repair(tsr_store *store, const tsr_repair_options *options, tsr_error *err) {
    TSR_NEED(store, err);
    TSR_TRY(tsr_store_check_writable(store, err));
    tsr_repair_options chosen;
    TSR_TRY(TSR_READ_SIZED(tsr_repair_options, &chosen, options, err));
    repairer work = {.suppliers = {{.store = store}, {.store = chosen.replica}},
                     .supplier_count = chosen.replica ? 2 : 1};
    TSR_TRY(TSR_READ_SIZED(tsr_observer, &work.observer, chosen.observer, err));
    TSR_TRY(tsr_recover_head(store, chosen.replica != NULL, &work.observer, err));
    TSR_TRY(tsr_txn_start(store, work.observer.progress, true, &work.txn, err));
    tsr_status status = repair_collections(&work, err);
    tsr_txn_close(work.txn);
    tsr_snapshot_close(work.damaged);
    tsr_snapshot_close(work.last_supplier);
    for (size_t i = 0; i < work.supplier_count; i++)
        tsr_head_free(&work.suppliers[i].head);
    return status;
}
