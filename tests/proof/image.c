#include "image.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

size_t image_add_node(image *tree, ino_t inode, bool is_directory) {
    REQUIRE(tree->node_count < MAX_NODES);
    tree->nodes[tree->node_count] = (image_node){.inode = inode, .is_directory = is_directory};
    return tree->node_count++;
}

size_t image_node_of(const image *tree, ino_t inode) {
    for (size_t i = tree->node_count; i-- > 0;)
        if (tree->nodes[i].inode == inode)
            return i;
    give_up("a file outside the scratch directory was changed");
}

static const image_entry *find_entry(const image *tree, size_t directory, const char *name) {
    for (const image_entry *it = tree->entries; it < tree->entries + tree->entry_count; it++)
        if (it->directory == directory && strcmp(it->name, name) == 0)
            return it;
    return NULL;
}

void image_unlink(image *tree, const image_entry *entry) {
    const image_entry *found = find_entry(tree, entry->directory, entry->name);
    if (found)
        tree->entries[found - tree->entries] = tree->entries[--tree->entry_count];
}

void image_link(image *tree, image_entry entry) {
    image_unlink(tree, &entry);
    REQUIRE(tree->entry_count < MAX_NODES);
    tree->entries[tree->entry_count++] = entry;
}

void image_resize(image_node *file, size_t size) {
    uint8_t *data = realloc(file->data, size + 1);
    REQUIRE(data);
    if (size > file->size)
        memset(data + file->size, 0, size - file->size);
    file->data = data;
    file->size = size;
}

static int is_child(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static size_t load_node(image *tree, const char *path) {
    struct stat facts;
    REQUIRE(stat(path, &facts) == 0);
    size_t node = image_add_node(tree, facts.st_ino, S_ISDIR(facts.st_mode));
    if (!S_ISDIR(facts.st_mode)) {
        image_resize(&tree->nodes[node], (size_t)facts.st_size);
        int fd = open(path, O_RDONLY);
        REQUIRE(fd >= 0 && read(fd, tree->nodes[node].data, (size_t)facts.st_size) == facts.st_size);
        close(fd);
        return node;
    }
    struct dirent **children;
    int count = scandir(path, &children, is_child, alphasort);
    REQUIRE(count >= 0);
    for (int i = 0; i < count; i++) {
        path_name child = path_of(path, children[i]->d_name);
        image_entry entry = {.directory = node, .node = load_node(tree, child.text)};
        REQUIRE(memccpy(entry.name, children[i]->d_name, 0, sizeof entry.name));
        image_link(tree, entry);
        free(children[i]);
    }
    free(children);
    return node;
}

void image_load(image *out, const char *root) {
    out->node_count = out->entry_count = 0;
    load_node(out, root);
}

void image_copy(image *out, const image *from) {
    *out = *from;
    for (image_node *it = out->nodes; it < out->nodes + out->node_count; it++) {
        uint8_t *data = malloc(it->size + 1);
        REQUIRE(data);
        it->data = it->size ? memcpy(data, it->data, it->size) : data;
    }
}

void image_free(image *tree) {
    for (size_t i = 0; i < tree->node_count; i++)
        free(tree->nodes[i].data);
    tree->node_count = tree->entry_count = 0;
}

static void write_node(const image *tree, size_t node, const char *path) {
    if (!tree->nodes[node].is_directory) {
        write_file(path, tree->nodes[node].data, tree->nodes[node].size);
        return;
    }
    REQUIRE(mkdir(path, 0777) == 0);
    for (const image_entry *it = tree->entries; it < tree->entries + tree->entry_count; it++) {
        if (it->directory == node) {
            path_name child = path_of(path, it->name);
            write_node(tree, it->node, child.text);
        }
    }
}

void image_write(const image *tree, const char *root) {
    remove_tree(root);
    write_node(tree, 0, root);
}

static bool is_within(const image *a, size_t a_node, const image *b, size_t b_node) {
    const image_node *ours = &a->nodes[a_node], *theirs = &b->nodes[b_node];
    if (ours->is_directory != theirs->is_directory || ours->size != theirs->size ||
        (ours->size > 0 && memcmp(ours->data, theirs->data, ours->size) != 0))
        return false;
    for (const image_entry *it = a->entries; it < a->entries + a->entry_count; it++) {
        if (it->directory != a_node)
            continue;
        const image_entry *other = find_entry(b, b_node, it->name);
        if (!other || !is_within(a, it->node, b, other->node))
            return false;
    }
    return true;
}

bool image_matches(const image *tree, const char *root) {
    image found;
    image_load(&found, root);
    bool matches = is_within(tree, 0, &found, 0) && is_within(&found, 0, tree, 0);
    image_free(&found);
    return matches;
}
