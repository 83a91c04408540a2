#include "store/read/order.h"

#include <fnmatch.h>

static int oldest_first(const void *left, const void *right) {
    const tsr_ranked *a = left, *b = right;
    if (a->generation != b->generation)
        return a->generation < b->generation ? -1 : 1;
    tsr_name x = tsr_name_of(a->listing->name), y = tsr_name_of(b->listing->name);
    return strverscmp(x.text, y.text);
}

tsr_status tsr_match_collections(const tsr_head *head, const char *pattern, tsr_order order, tsr_matches *out,
                                 tsr_error *err) {
    *out = (tsr_matches){0};
    if ((unsigned)order > TSR_ORDER_NAME)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "there is no order %d", (int)order);
    if (!(out->items = malloc((head->count + 1) * sizeof *out->items)))
        return tsr_out_of_memory(err);
    for (const tsr_listing *listing = head->listings; listing < head->listings + head->count; listing++) {
        tsr_name name = tsr_name_of(listing->name);
        if (pattern && fnmatch(pattern, name.text, 0) != 0)
            continue;
        tsr_manifest manifest = {0};
        tsr_status status = order == TSR_ORDER_SAVED ? tsr_manifest_decode(listing->encoded, &manifest, err) : TSR_OK;
        tsr_manifest_free(&manifest);
        TSR_TRY(status);
        out->items[out->count++] = (tsr_ranked){listing, manifest.saved};
    }
    if (order != TSR_ORDER_CHANGED) /* HEAD is in that order already. */
        qsort(out->items, out->count, sizeof *out->items, oldest_first);
    return TSR_OK;
}
