#include "store/upkeep/retention.h"

#include "base/keeping.h"
#include "store/read/newest.h"

typedef struct {
    const tsr_collector *work;
    const tsr_head *head;
    const tsr_ranked *matches;
} stored_matches;

static tsr_bytes name_of(void *context, size_t index) {
    return ((const stored_matches *)context)->matches[index].listing->name;
}

static tsr_status read_marks(void *context, size_t index, tsr_marks *out, tsr_error *err) {
    const stored_matches *job = context;
    tsr_snapshot *snap;
    tsr_meta meta;
    TSR_TRY(tsr_snapshot_load_listed(job->work->store, job->head, job->matches[index].listing,
                                     (tsr_load_mode){.tolerate_damage = true}, &snap, err));
    tsr_status status = tsr_snapshot_meta(snap, &meta, err);
    if (status == TSR_OK)
        *out = tsr_read_marks(&job->work->options, &meta, !tsr_snapshot_lacks_files(snap));
    tsr_snapshot_close(snap);
    return status;
}

static tsr_status check_whole(void *context, size_t index, bool verify, tsr_error *err) {
    const stored_matches *job = context;
    tsr_snapshot *snap;
    TSR_TRY(tsr_open_if_whole(job->work->store, job->head, job->matches[index].listing,
                              verify ? TSR_VERIFY_ALWAYS : TSR_VERIFY_NEVER, &job->work->observer.progress, &snap,
                              err));
    tsr_snapshot_close(snap);
    return TSR_OK;
}

tsr_status tsr_choose_drops(tsr_collector *work, const tsr_head *head, tsr_matches matches, uint64_t keep_last,
                            tsr_error *err) {
    tsr_prunable prunable = {matches.count, &(stored_matches){work, head, matches.items}, name_of, read_marks,
                             check_whole};
    return tsr_choose_unkept(&prunable, keep_last, &work->options, &work->observer, &work->dropping, err);
}
