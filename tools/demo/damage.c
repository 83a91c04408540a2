#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "demo.h"

static void copy_snapshot(tsr_snapshot *source, tsr_store *destination) {
    tsr_error err;
    tsr_txn *txn;
    check(tsr_txn_begin(destination, NULL, &txn, &err), &err);
    check(tsr_txn_copy_collection(txn, NULL, source, &err), &err);
    check(tsr_txn_commit(txn, NULL, &err), &err);
    tsr_txn_close(txn);
}

/* The header of the largest tensor. */
static tsr_view *find_largest(tsr_snapshot *snap) {
    tsr_error err;
    tsr_iter *iter;
    check(tsr_iter_open(snap, NULL, &iter, &err), &err);
    tsr_view *largest = next_header(iter);
    for (tsr_view *header; (header = next_header(iter)); tsr_view_release(header))
        if (tsr_view_tensor(header)->size > tsr_view_tensor(largest)->size) {
            tsr_view_release(largest);
            largest = tsr_view_retain(header);
        }
    tsr_iter_close(iter);
    return largest;
}

/* Asks the kernel which byte of which file is mapped at `address`. `path` has room for PATH_MAX bytes. */
static off_t find_in_file(const char *address, char *path) {
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps)
        die("cannot read /proc/self/maps: %s", strerror(errno));
    char line[PATH_MAX + 128];
    while (fgets(line, sizeof line, maps)) {
        char *rest; /* A line is "start-end perm offset device inode path". */
        uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16), at = (uintptr_t)address;
        const char *name = strchr(rest, '/');
        if (at < start || at >= end || !name)
            continue;
        snprintf(path, PATH_MAX, "%.*s", (int)strcspn(name, "\n"), name);
        fclose(maps);
        return (off_t)(strtoull(rest + strlen(" r--s"), NULL, 16) + (at - start));
    }
    die("%p is in no mapped file, so the borrow was a copy", (const void *)address);
}

static void flip_one_bit(const char *store_path, const char *name) {
    tsr_error err;
    tsr_view *view;
    tsr_snapshot *snap = open_snapshot(store_path);
    check(tsr_snapshot_get(snap, name, &view, &err), &err);
    const char *middle = (const char *)tsr_view_tensor(view)->data + tsr_view_tensor(view)->size / 2;
    char path[PATH_MAX], flipped = (char)(*middle ^ 1);
    off_t offset = find_in_file(middle, path);
    tsr_view_release(view);
    tsr_snapshot_close(snap);

    int file = open(path, O_WRONLY);
    if (file < 0 || pwrite(file, &flipped, 1, offset) != 1 || close(file) != 0)
        die("cannot write %s: %s", path, strerror(errno));
    printf("   Flipped a bit at byte %jd of %s.\n", (intmax_t)offset, strrchr(path, '/') + 1);
}

/* Borrows every tensor, prints each refusal, and returns their number. */
static uint64_t count_refusals(const char *path) {
    tsr_error err;
    tsr_iter *iter;
    uint64_t refused = 0;
    tsr_snapshot *snap = open_snapshot(path);
    check(tsr_iter_open(snap, NULL, &iter, &err), &err);
    for (tsr_view *header; (header = next_header(iter)); tsr_view_release(header)) {
        tsr_view *view;
        tsr_status status = tsr_snapshot_get(snap, tsr_view_name(header), &view, &err);
        tsr_view_release(view);
        if (status == TSR_ERR_CORRUPT) {
            printf("   Caught: %s\n", err.message);
            refused++;
        } else
            check(status, &err);
    }
    uint64_t tensors = tsr_snapshot_info(snap)->tensors;
    printf("   %ju of %ju tensors verify.\n", (uintmax_t)(tensors - refused), (uintmax_t)tensors);
    tsr_iter_close(iter);
    tsr_snapshot_close(snap);
    return refused;
}

void damage_a_copy(const char *path, const char *copy_path) {
    printf("\n3. Damage a copy, and borrow from it\n");
    tsr_error err;
    tsr_store *original, *copy;
    check(tsr_store_open(path, NULL, &original, &err), &err);
    check(tsr_store_open(copy_path, &TSR_SIZED(tsr_store_options, .create = true), &copy, &err), &err);
    tsr_snapshot *snap = open_snapshot(path);
    copy_snapshot(snap, copy);

    tsr_view *largest = find_largest(snap);
    flip_one_bit(copy_path, tsr_view_name(largest));
    if (count_refusals(copy_path) == 0)
        die("the damage to %s went unnoticed", tsr_view_name(largest));
    tsr_view_release(largest);
    tsr_snapshot_close(snap);

    printf("\n4. Repair the copy from the original\n");
    check(tsr_store_repair(copy, &TSR_SIZED(tsr_repair_options, .replica = original), &err), &err);
    if (count_refusals(copy_path) != 0)
        die("the repair left damage");
    tsr_store_close(copy);
    tsr_store_close(original);
}
