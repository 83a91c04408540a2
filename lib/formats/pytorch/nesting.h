/* Puts the items of a flattened state back in their dicts and lists, as torch.distributed.checkpoint does. */
#ifndef TSR_FORMATS_PYTORCH_NESTING_H
#define TSR_FORMATS_PYTORCH_NESTING_H

#include "base/table.h"
#include "formats/pytorch/nodes.h"

typedef struct tsr_nest_node {
    enum { TSR_NEST_DICT, TSR_NEST_LIST, TSR_NEST_ITEM } kind;
    tsr_py key;
    size_t item;   /* The caller's number for it. */
    size_t length; /* Of a list. */
    struct tsr_nest_node *first, *last, *next;
} tsr_nest_node;

/* Starts zeroed, and borrows the keys. It must not be moved. */
typedef struct {
    tsr_nest_node root;
    tsr_table children; /* From a container and a key to a node. */
    tsr_arena arena;
    tsr_buffer scratch;
} tsr_nesting;

/* `path` is a sequence of strings, which are keys, and integers, which are indices. Returns TSR_ERR_FORMAT. */
tsr_status tsr_nesting_place(tsr_nesting *nesting, tsr_py path, size_t item, tsr_error *err);

/* Writes the containers, and has `write_item` write the node of each item. */
tsr_status tsr_nesting_write(tsr_nesting *nesting, tsr_node_writer *json, tsr_status (*write_item)(void *, size_t),
                             void *context);

void tsr_nesting_free(tsr_nesting *nesting);

#endif
