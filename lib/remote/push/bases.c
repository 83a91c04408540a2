#include "remote/push/bases.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/series.h"

typedef struct {
    char text[4 * 17];
} base_name;

static base_name name_of(const tsr_base_label *label) {
    base_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 "-%016" PRIx64 "-%016" PRIx64 "-%016" PRIx64, label->url,
                   label->series, label->destination, label->contents);
    return name;
}

static bool parse_name(const char *name, tsr_base_label *out) {
    if (strlen(name) != sizeof(base_name) - 1)
        return false;
    *out = (tsr_base_label){strtoull(name, NULL, 16), strtoull(name + 17, NULL, 16), strtoull(name + 34, NULL, 16),
                            strtoull(name + 51, NULL, 16)};
    return strcmp(name, name_of(out).text) == 0;
}

static const char *locate(const tsr_bases *bases, const tsr_base_label *label, tsr_path *path) {
    base_name name = name_of(label);
    return tsr_join(path, bases->folder.text, name.text);
}

void tsr_bases_open(tsr_bases *bases, tsr_snapshot *snap, const char *url, const char *to, uint64_t contents) {
    tsr_join(&bases->folder, tsr_snapshot_path(snap), TSR_PUSHED_FOLDER);
    bases->ours = (tsr_base_label){.url = tsr_hash(url, strlen(url)),
                                   .series = tsr_series_of(tsr_string_bytes(tsr_snapshot_info(snap)->name)),
                                   .destination = tsr_hash(to, strlen(to)),
                                   .contents = contents};
    bases->made = false;
}

void tsr_bases_keep(tsr_bases *bases, tsr_snapshot *snap) {
    tsr_path path;
    tsr_store *kept;
    if (tsr_store_open(locate(bases, &bases->ours, &path), NULL, &kept, NULL) == TSR_OK) {
        tsr_store_close(kept);
        return;
    }
    tsr_remove_tree(path.text); /* A push may have been killed while it made it. */
    mkdir(bases->folder.text, 0777);
    bases->made = tsr_snapshot_link(snap, path.text, NULL) == TSR_OK;
}

typedef struct {
    const tsr_bases *bases;
    tsr_holdings *holdings;
    tsr_novelty novelty;
    double latest_time; /* Of the other versions of our series. */
    uint64_t latest_contents;
} base_walk;

static tsr_status hold_if_related(void *context, const char *name, tsr_error *err) {
    (void)err;
    const base_walk *walk = context;
    const tsr_base_label *ours = &walk->bases->ours;
    tsr_base_label label;
    tsr_path path;
    tsr_store *store;
    if (parse_name(name, &label) && label.url == ours->url && label.contents != ours->contents &&
        (label.series == ours->series || label.destination == ours->destination) &&
        tsr_store_open(locate(walk->bases, &label, &path), NULL, &store, NULL) == TSR_OK) {
        tsr_hold_latest(walk->holdings, store, "");
        tsr_store_close(store);
    }
    return TSR_OK;
}

void tsr_bases_hold(const tsr_bases *bases, tsr_holdings *holdings) {
    tsr_list_directory(bases->folder.text, hold_if_related, &(base_walk){.bases = bases, .holdings = holdings}, NULL);
}

void tsr_bases_take_back(const tsr_bases *bases) {
    tsr_path path;
    if (bases->made)
        tsr_remove_tree(locate(bases, &bases->ours, &path));
    tsr_remove_directories(bases->folder.text, 1);
}

static bool is_other_version(const tsr_base_label *label, const tsr_base_label *ours) {
    return label->series == ours->series && label->contents != ours->contents;
}

static tsr_status note_latest(void *context, const char *name, tsr_error *err) {
    (void)err;
    base_walk *walk = context;
    tsr_base_label label;
    tsr_path path;
    struct stat facts;
    if (!parse_name(name, &label) || !is_other_version(&label, &walk->bases->ours) ||
        stat(locate(walk->bases, &label, &path), &facts) != 0)
        return TSR_OK;
    double made = (double)facts.st_mtim.tv_sec + (double)facts.st_mtim.tv_nsec / 1e9;
    if (made >= walk->latest_time) {
        walk->latest_time = made;
        walk->latest_contents = label.contents;
    }
    return TSR_OK;
}

static bool is_superseded(const base_walk *walk, const tsr_base_label *label) {
    const tsr_base_label *ours = &walk->bases->ours;
    if (label->url != ours->url)
        return walk->novelty == TSR_NEW_REMOTE && is_other_version(label, ours) &&
               label->contents != walk->latest_contents;
    return memcmp(label, ours, sizeof *label) != 0 &&
           (label->destination == ours->destination ||
            (walk->novelty != TSR_OLD_DESTINATION && label->series == ours->series));
}

static tsr_status delete_if_superseded(void *context, const char *name, tsr_error *err) {
    (void)err;
    const base_walk *walk = context;
    tsr_base_label label;
    tsr_path path;
    if (parse_name(name, &label) && is_superseded(walk, &label))
        tsr_remove_tree(locate(walk->bases, &label, &path));
    return TSR_OK;
}

void tsr_bases_supersede(const tsr_bases *bases, tsr_novelty novelty) {
    base_walk walk = {.bases = bases, .novelty = novelty};
    if (novelty == TSR_NEW_REMOTE)
        tsr_list_directory(bases->folder.text, note_latest, &walk, NULL);
    tsr_list_directory(bases->folder.text, delete_if_superseded, &walk, NULL);
    tsr_remove_directories(bases->folder.text, 1);
}
