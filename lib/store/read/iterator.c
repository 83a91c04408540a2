/* A snapshot's tensors, in order of names. */
#include "store/read/stack.h"
#include "store/read/stored_view.h"

struct tsr_iter {
    tsr_snapshot *snap;
    tsr_stack_cursor cursor;
};

tsr_status tsr_iter_open(tsr_snapshot *snap, const char *prefix, tsr_iter **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(snap, err);
    tsr_iter *iter = malloc(sizeof *iter);
    if (!iter)
        return tsr_out_of_memory(err);
    iter->snap = tsr_snapshot_retain(snap);
    tsr_bytes start = tsr_string_bytes(prefix ? prefix : "");
    tsr_status status = start.size > TSR_MAX_NAME ? tsr_stack_open(&iter->cursor, (tsr_stack){0}, TSR_NO_BYTES, err)
                                                  : tsr_stack_open(&iter->cursor, tsr_whole_stack(snap), start, err);
    if (status == TSR_OK)
        *out = iter;
    else
        tsr_iter_close(iter);
    return status;
}

tsr_status tsr_iter_next(tsr_iter *iter, tsr_view **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(iter, err);
    tsr_pair entry;
    do
        TSR_TRY(tsr_stack_next(&iter->cursor, &entry, err));
    while (entry.key.data && entry.value.size == 0);
    if (!entry.key.data)
        return TSR_OK;
    tsr_name name = tsr_name_of(entry.key);
    return tsr_stored_view_open(iter->snap, (tsr_pair){tsr_string_bytes(name.text), entry.value}, out, err);
}

void tsr_iter_close(tsr_iter *iter) {
    if (!iter)
        return;
    tsr_stack_close(&iter->cursor);
    tsr_snapshot_close(iter->snap);
    free(iter);
}
