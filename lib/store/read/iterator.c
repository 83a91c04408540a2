/* A snapshot's tensors, or its side files, in order of names. */
#include <stdio.h>

#include "store/format/side_file.h"
#include "store/read/stack.h"
#include "store/read/stored_view.h"

struct tsr_iter {
    tsr_snapshot *snap;
    tsr_stack_cursor cursor;
    bool side_files;
};

static tsr_status open_at(tsr_snapshot *snap, tsr_bytes start, bool side_files, tsr_iter **out, tsr_error *err) {
    tsr_iter *iter = malloc(sizeof *iter);
    if (!iter)
        return tsr_out_of_memory(err);
    iter->snap = tsr_snapshot_retain(snap);
    iter->side_files = side_files;
    tsr_status status = start.size > TSR_MAX_NAME ? tsr_stack_open(&iter->cursor, (tsr_stack){0}, TSR_NO_BYTES, err)
                                                  : tsr_stack_open(&iter->cursor, tsr_whole_stack(snap), start, err);
    if (status == TSR_OK)
        *out = iter;
    else
        tsr_iter_close(iter);
    return status;
}

tsr_status tsr_iter_open(tsr_snapshot *snap, const char *prefix, tsr_iter **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(snap, err);
    return open_at(snap, tsr_string_bytes(prefix ? prefix : ""), false, out, err);
}

tsr_status tsr_iter_open_files(tsr_snapshot *snap, const char *prefix, tsr_iter **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(snap, err);
    char start[TSR_MAX_NAME + 2]; /* Cut short, it is still too long to match. */
    (void)snprintf(start, sizeof start, TSR_SIDE_FILE_PREFIX "%s", prefix ? prefix : "");
    return open_at(snap, tsr_string_bytes(start), true, out, err);
}

tsr_status tsr_iter_next(tsr_iter *iter, tsr_view **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(iter, err);
    tsr_pair entry;
    do
        TSR_TRY(tsr_stack_next(&iter->cursor, &entry, err));
    while (entry.key.data && (entry.value.size == 0 || tsr_entry_is_side_file(entry) != iter->side_files));
    if (!entry.key.data)
        return TSR_OK;
    tsr_name name = tsr_name_of(entry.key);
    return tsr_stored_view_open(iter->snap, (tsr_pair){tsr_string_bytes(name.text), entry.value}, false, out, err);
}

void tsr_iter_close(tsr_iter *iter) {
    if (!iter)
        return;
    tsr_stack_close(&iter->cursor);
    tsr_snapshot_close(iter->snap);
    free(iter);
}
