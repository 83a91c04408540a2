#include "remote/transport/download.h"

#include <stdio.h>

enum { WHOLE = 200, PARTIAL = 206 };

void tsr_download_prepare(tsr_download *download) {
    tsr_object_range *range = download->range;
    if (download->restarts || range->got_end < range->begin) {
        range->got_end = range->begin;
        range->from_start = false;
    }
    if (range->end <= INT64_MAX)
        (void)snprintf(download->asked, sizeof download->asked, "%" PRIu64 "-%" PRIu64, range->got_end, range->end - 1);
    else if (range->got_end > 0)
        (void)snprintf(download->asked, sizeof download->asked, "%" PRIu64 "-", range->got_end);
    else
        download->asked[0] = '\0';
}

bool tsr_download_begin(tsr_download *download, const tsr_http_head *head) {
    tsr_object_range *range = download->range;
    if (head->status == WHOLE) {
        range->got_end = 0;
        range->object_size = head->length;
        range->from_start = download->asked[0] != '\0';
        download->limit = tsr_min(tsr_max(range->end, range->useful_end), head->length);
        return true;
    }
    if (head->status == PARTIAL) {
        if (head->begin != range->got_end)
            return false;
        range->object_size = head->total;
        download->limit = tsr_min(range->end, head->end);
        return true;
    }
    /* The object ends before the first byte that was asked for. */
    if (download->asked[0] == '\0' || (head->total != TSR_UNSTATED && head->total > range->got_end))
        return false;
    range->object_size = range->got_end == 0 ? 0 : head->total;
    download->limit = range->got_end = tsr_min(range->got_end, head->total);
    download->finished = true;
    return true;
}

tsr_status tsr_download_take(tsr_download *download, tsr_bytes bytes, tsr_error *err) {
    tsr_object_range *range = download->range;
    bytes.size = tsr_min(bytes.size, download->limit - range->got_end);
    if (bytes.size > 0)
        TSR_TRY(download->sink.write(download->sink.context, range->got_end, bytes, err));
    range->got_end += bytes.size;
    download->furthest = tsr_max(download->furthest, range->got_end);
    return TSR_OK;
}

void tsr_download_end(tsr_download *download, const tsr_http_head *head, bool complete) {
    tsr_object_range *range = download->range;
    if (head->status == WHOLE && complete && head->length == TSR_UNSTATED)
        range->object_size = range->got_end;
    download->finished |= range->got_end >= tsr_min(range->end, range->object_size);
}
