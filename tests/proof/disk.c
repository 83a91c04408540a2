#include "disk.h"

#include <sys/stat.h>

enum { MAX_CHANGES = 512, SECTOR = 512 };

typedef struct {
    call_kind kind;
    size_t owner;            /* The file or directory whose sync makes this safe, or that is synced. */
    image_entry entry, from; /* For a change of names. */
    uint8_t *data;
    size_t size, offset;
} change;

typedef enum { KEPT, LOST, TORN } fate;

static const char *tree_root;
static image start; /* With a node, empty and without a name, for each file that is made later. */
static change changes[MAX_CHANGES];
static size_t change_count;

void disk_start(const char *root) {
    tree_root = root;
    image_load(&start, root);
    change_count = 0;
}

static ino_t inode_at(const char *path) {
    struct stat facts;
    REQUIRE(stat(path, &facts) == 0);
    return facts.st_ino;
}

static image_entry entry_at(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    path_name directory;
    (void)snprintf(directory.text, sizeof directory.text, "%.*s", (int)(name - path), path);
    image_entry entry = {.directory = image_node_of(&start, inode_at(directory.text))};
    REQUIRE(memccpy(entry.name, name, 0, sizeof entry.name));
    return entry;
}

void disk_record(const call *it) {
    REQUIRE(change_count < MAX_CHANGES);
    change *made = &changes[change_count++];
    *made = (change){.kind = it->kind, .size = it->size, .offset = (size_t)it->offset};
    if (it->kind & (CALL_CREATE | CALL_MKDIR))
        image_add_node(&start, inode_at(it->path), it->kind == CALL_MKDIR);
    if (it->path) {
        made->entry = entry_at(it->path);
        made->entry.node = it->kind == CALL_UNLINK ? 0 : image_node_of(&start, inode_at(it->path));
        made->owner = made->entry.directory;
    } else {
        struct stat facts;
        REQUIRE(fstat(it->fd, &facts) == 0);
        made->owner = image_node_of(&start, facts.st_ino);
    }
    if (it->kind == CALL_RENAME)
        made->from = entry_at(it->from);
    if (it->kind == CALL_WRITE) {
        REQUIRE(made->data = malloc(it->size));
        memcpy(made->data, it->data, it->size);
    }
}

static void apply_write(image_node *file, const change *it, fate outcome) {
    image_resize(file, tsr_max(file->size, it->offset + it->size));
    for (size_t done = 0; done < it->size; done += SECTOR)
        if (outcome == KEPT || random_below(2))
            memcpy(file->data + it->offset + done, it->data + done, tsr_min(SECTOR, it->size - done));
}

static void apply(image *tree, const change *it, fate outcome) {
    if (outcome == LOST || it->kind == CALL_SYNC)
        return;
    if (it->kind == CALL_WRITE)
        apply_write(&tree->nodes[it->owner], it, outcome);
    else if (it->kind == CALL_TRUNCATE)
        image_resize(&tree->nodes[it->owner], it->offset);
    else if (it->kind == CALL_UNLINK)
        image_unlink(tree, &it->entry);
    else
        image_link(tree, it->entry);
    if (it->kind == CALL_RENAME)
        image_unlink(tree, &it->from);
}

static void replay(image *out, size_t count, const fate *fates) {
    image_copy(out, &start);
    for (size_t i = 0; i < count; i++)
        apply(out, &changes[i], fates[i]);
}

/* Lists the changes among the first `count` that no sync among them has made safe. */
static size_t list_unsafe(size_t count, size_t *unsafe) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        bool safe = false;
        for (size_t later = i; later < count; later++)
            safe |= changes[later].kind == CALL_SYNC && changes[later].owner == changes[i].owner;
        if (!safe)
            unsafe[found++] = i;
    }
    return found;
}

/* The fate of unsafe change `i` of `count` in outcome number `outcome`. The planned outcomes are every subset, or else
 * none, all, each alone and all but each. The rest are random. */
static fate choose_fate(size_t outcome, size_t planned, size_t i, size_t count, unsigned exhaustive) {
    if (outcome >= planned)
        return (fate)random_below(3);
    if (count <= exhaustive)
        return outcome >> i & 1 ? KEPT : LOST;
    return (outcome / 2 == i + 1) == (outcome % 2 == 0) ? KEPT : LOST;
}

/* If this fails, the store changes files through a function that is not intercepted. */
static void require_complete_record(void) {
    static const fate all_kept[MAX_CHANGES];
    image tree;
    replay(&tree, change_count, all_kept);
    REQUIRE(image_matches(&tree, tree_root));
    image_free(&tree);
}

static void leave(size_t count, const fate *fates) {
    image tree;
    replay(&tree, count, fates);
    image_write(&tree, tree_root);
    image_free(&tree);
}

static void end_recording(void) {
    for (size_t i = 0; i < change_count; i++)
        free(changes[i].data);
    image_free(&start);
}

void disk_keep_only_safe(void) {
    require_complete_record();
    size_t unsafe[MAX_CHANGES];
    fate fates[MAX_CHANGES] = {KEPT};
    for (size_t i = list_unsafe(change_count, unsafe); i-- > 0;)
        fates[unsafe[i]] = LOST;
    leave(change_count, fates);
    end_recording();
}

unsigned disk_lose_power(const char *label, unsigned exhaustive, void (*check)(void *context, bool at_end),
                         void *context) {
    require_complete_record();
    unsigned outcomes = 0;
    for (size_t cut = 0; cut <= change_count; cut++) {
        if (cut < change_count && changes[cut].kind != CALL_SYNC)
            continue; /* Whatever could be left now could also be left at the next sync. */
        size_t unsafe[MAX_CHANGES], count = list_unsafe(cut, unsafe);
        size_t planned = count <= exhaustive ? (size_t)1 << count : 2 * (count + 1);
        size_t total = planned + tsr_min(planned, (size_t)1 << exhaustive) / 2;
        for (size_t outcome = 0; outcome < total; outcome++, outcomes++) {
            fate fates[MAX_CHANGES] = {KEPT};
            for (size_t i = 0; i < count; i++)
                fates[unsafe[i]] = choose_fate(outcome, planned, i, count, exhaustive);
            set_trial("%s: power lost after %zu of %zu changes, %zu of them unsafe; outcome %zu", label, cut,
                      change_count, count, outcome);
            leave(cut, fates);
            check(context, cut == change_count);
        }
    }
    end_recording();
    return outcomes;
}
