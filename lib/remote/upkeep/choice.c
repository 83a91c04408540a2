#include "remote/upkeep/choice.h"

#include "base/keeping.h"
#include "remote/upkeep/part_check.h"
#include "remote/upkeep/sweep.h"

typedef struct {
    tsr_remote *remote;
    const tsr_gc_options *options;
    tsr_ranking matches;
    tsr_table objects; /* Listed after the catalog was read. */
    tsr_spool_folder folder;
    tsr_table flaws; /* The number of each match that is not whole, to why. */
} chooser;

typedef struct {
    tsr_inventory inventory;
    tsr_routes routes;
    tsr_spool *spool;
    tsr_assembler *assembler;
    tsr_encoder meta;
} examination;

static tsr_bytes name_of(void *context, size_t index) {
    return tsr_string_bytes(((const chooser *)context)->matches.items[index]->info.name);
}

static tsr_status fetch_meta(chooser *self, examination *exam, tsr_meta *out, tsr_error *err) {
    TSR_TRY(tsr_routes_list(&exam->routes, exam->inventory.contents, &exam->inventory, err));
    exam->routes.count = exam->routes.count > 0 && !exam->routes.items->name; /* The metadata's route is the first. */
    if (exam->routes.count > 0) {
        TSR_TRY(tsr_spool_new(self->remote, &self->folder, &exam->inventory, &exam->spool, err));
        TSR_TRY(tsr_assembler_start(exam->spool, &exam->routes, &exam->assembler, err));
        TSR_TRY(tsr_check_next_part(self->remote, exam->assembler, &exam->routes.items->part, &exam->meta, err));
    }
    return tsr_meta_of_part(exam->meta.data, exam->meta.size, out, err);
}

static const char *find_flaw(const chooser *self, const tsr_inventory *inventory, const tsr_meta *meta) {
    for (size_t i = 0; i < inventory->object_count; i++)
        if (!tsr_is_listed(&self->objects, &inventory->objects[i]))
            return "an object of it is missing or cut";
    return tsr_meta_get(meta, TSR_LOST_KEY, NULL) ? "a repair left it incomplete" : NULL;
}

static tsr_status examine(chooser *self, size_t index, examination *exam, tsr_marks *out, tsr_error *err) {
    tsr_meta meta;
    TSR_TRY(tsr_fetch_shipped(self->remote, self->matches.items[index], &exam->inventory, err));
    TSR_TRY(fetch_meta(self, exam, &meta, err));
    const char *flaw = find_flaw(self, &exam->inventory, &meta);
    *out = tsr_read_marks(self->options, &meta, !flaw);
    return flaw ? tsr_table_set(&self->flaws, TSR_BYTES_OF(index), tsr_string_bytes(flaw), err) : TSR_OK;
}

static tsr_status read_marks(void *context, size_t index, tsr_marks *out, tsr_error *err) {
    chooser *self = context;
    examination exam = {0};
    tsr_status status = examine(self, index, &exam, out, err);
    tsr_assembler_free(exam.assembler);
    tsr_spool_free(exam.spool);
    tsr_routes_free(&exam.routes);
    tsr_inventory_free(&exam.inventory);
    free(exam.meta.data);
    if (status != TSR_ERR_CORRUPT)
        return status;
    if (tsr_is_overtaken(self->remote, self->matches.items[index]))
        return TSR_ERR_NOT_FOUND;
    TSR_TRY(tsr_table_set(&self->flaws, TSR_BYTES_OF(index), tsr_string_bytes(err->message), err));
    return status;
}

static tsr_status check_whole(void *context, size_t index, bool verify, tsr_error *err) {
    (void)verify;
    tsr_bytes flaw;
    if (tsr_table_get(&((const chooser *)context)->flaws, TSR_BYTES_OF(index), &flaw))
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%.*s", (int)flaw.size, (const char *)flaw.data);
    return TSR_OK;
}

tsr_status tsr_choose_remote_drops(tsr_remote *remote, tsr_ranking matches, uint64_t keep_last,
                                   const tsr_gc_options *options, const tsr_observer *observer, tsr_table *dropping,
                                   tsr_error *err) {
    chooser self = {.remote = remote, .options = options, .matches = matches};
    tsr_prunable prunable = {matches.count, &self, name_of, read_marks, check_whole};
    tsr_status status = TSR_OK;
    if (matches.count > keep_last && (status = tsr_list_objects(remote, &self.objects, err)) == TSR_OK)
        status = tsr_spool_folder_open_temporary(&self.folder, err);
    if (status == TSR_OK)
        status = tsr_choose_unkept(&prunable, keep_last, options, observer, dropping, err);
    tsr_spool_folder_close(&self.folder, false);
    tsr_table_clear(&self.objects);
    tsr_table_clear(&self.flaws);
    return status;
}
