/* A directory tree in memory: for starting each trial afresh, and for replaying changes with some left out. */
#ifndef PROOF_IMAGE_H
#define PROOF_IMAGE_H

#include "harness.h"

enum { MAX_NODES = 96 };

typedef struct {
    ino_t inode;
    bool is_directory;
    uint8_t *data;
    size_t size;
} image_node;

/* A name in a directory. Directories and files go by their number in `nodes`; the root is 0. */
typedef struct {
    size_t directory, node;
    char name[48];
} image_entry;

typedef struct {
    size_t node_count, entry_count;
    image_node nodes[MAX_NODES];
    image_entry entries[MAX_NODES];
} image;

void image_load(image *out, const char *root);
void image_copy(image *out, const image *from);
void image_free(image *tree);

/* Makes `root` hold this tree and nothing else. */
void image_write(const image *tree, const char *root);

/* Whether `root` holds exactly this tree. */
bool image_matches(const image *tree, const char *root);

size_t image_add_node(image *tree, ino_t inode, bool is_directory);

/* The newest node with this inode number, since numbers are reused. */
size_t image_node_of(const image *tree, ino_t inode);

void image_link(image *tree, image_entry entry);
void image_unlink(image *tree, const image_entry *entry);

/* New bytes are zero. */
void image_resize(image_node *file, size_t size);

#endif
