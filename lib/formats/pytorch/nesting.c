#include "formats/pytorch/nesting.h"

typedef struct {
    tsr_nesting *nesting;
    tsr_node_writer *json;
    tsr_status (*write_item)(void *context, size_t item);
    void *context;
} writer;

/* Gives NULL if there is no such child. Leaves the table's key for it in `scratch`. */
static tsr_status find_child(tsr_nesting *nesting, const tsr_nest_node *parent, tsr_py key, tsr_nest_node **out,
                             tsr_error *err) {
    bool is_index = key.kind == TSR_PY_INT;
    const uint64_t prefix[] = {(uintptr_t)parent, is_index ? (uint64_t)key.integer : UINT64_MAX};
    nesting->scratch.size = 0;
    TSR_TRY(tsr_buffer_append(&nesting->scratch, prefix, sizeof prefix, err));
    if (!is_index)
        TSR_TRY(tsr_buffer_append(&nesting->scratch, key.bytes, key.size, err));
    *out = NULL;
    (void)tsr_table_read(&nesting->children, tsr_bytes_of(nesting->scratch.data, nesting->scratch.size), (void *)out,
                         sizeof(void *));
    return TSR_OK;
}

/* Follows find_child. */
static tsr_status add_child(tsr_nesting *nesting, tsr_nest_node *parent, tsr_nest_node child, tsr_nest_node **out,
                            tsr_error *err) {
    if (!(*out = tsr_arena_copy(&nesting->arena, &child, sizeof child)))
        return tsr_out_of_memory(err);
    *(parent->last ? &parent->last->next : &parent->first) = *out;
    parent->last = *out;
    if (parent->kind == TSR_NEST_LIST)
        parent->length = tsr_max(parent->length, (size_t)child.key.integer + 1);
    return tsr_table_set(&nesting->children, tsr_bytes_of(nesting->scratch.data, nesting->scratch.size),
                         tsr_bytes_of((const void *)out, sizeof(void *)), err);
}

tsr_status tsr_nesting_place(tsr_nesting *nesting, tsr_py path, size_t item, tsr_error *err) {
    size_t length = tsr_py_length(path);
    if (length == 0 || length > TSR_LIMIT_DEPTH)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "its path has %zu parts, expected 1 to %d", length, TSR_LIMIT_DEPTH);
    tsr_nest_node *parent = &nesting->root, *child = NULL;
    for (size_t i = 0; i < length; i++, parent = child) {
        tsr_py key = tsr_py_item(path, i);
        bool is_index = key.kind == TSR_PY_INT && key.integer >= 0, is_last = i + 1 == length;
        if (!is_index && (key.kind != TSR_PY_STR || parent->kind == TSR_NEST_LIST))
            return TSR_FAIL(err, TSR_ERR_FORMAT, "part %zu of its path is no key or index of its container", i);
        TSR_TRY(find_child(nesting, parent, key, &child, err));
        if (child && (is_last || child->kind == TSR_NEST_ITEM))
            return TSR_FAIL(err, TSR_ERR_FORMAT, "its path runs into another item's");
        tsr_nest_node fresh = {.kind = is_last                                       ? TSR_NEST_ITEM
                                       : tsr_py_item(path, i + 1).kind == TSR_PY_INT ? TSR_NEST_LIST
                                                                                     : TSR_NEST_DICT,
                               .key = key,
                               .item = item};
        if (!child)
            TSR_TRY(add_child(nesting, parent, fresh, &child, err));
    }
    return TSR_OK;
}

static tsr_status write_node(const writer *to, const tsr_nest_node *node) {
    tsr_node_writer *json = to->json;
    TSR_TRY(json->status);
    if (node->kind == TSR_NEST_ITEM)
        return to->write_item(to->context, node->item);
    tsr_node_raw(json, node->kind == TSR_NEST_LIST ? "{\"list\":[" : "{\"dict\":[");
    for (size_t i = 0; i < node->length && json->status == TSR_OK; i++) {
        tsr_nest_node *child = NULL;
        TSR_TRY(find_child(to->nesting, node, (tsr_py){.kind = TSR_PY_INT, .integer = (int64_t)i}, &child, json->err));
        tsr_node_raw(json, i > 0 ? "," : "");
        if (child)
            TSR_TRY(write_node(to, child));
        else
            tsr_node_raw(json, "null");
    }
    for (const tsr_nest_node *child = node->first; child && node->kind == TSR_NEST_DICT; child = child->next) {
        tsr_node_raw(json, child == node->first ? "[" : ",[");
        tsr_node_plain(json, child->key);
        tsr_node_raw(json, ",");
        TSR_TRY(write_node(to, child));
        tsr_node_raw(json, "]");
    }
    tsr_node_raw(json, "]}");
    return json->status;
}

tsr_status tsr_nesting_write(tsr_nesting *nesting, tsr_node_writer *json, tsr_status (*write_item)(void *, size_t),
                             void *context) {
    return write_node(&(writer){nesting, json, write_item, context}, &nesting->root);
}

void tsr_nesting_free(tsr_nesting *nesting) {
    tsr_table_clear(&nesting->children);
    tsr_arena_free(&nesting->arena);
    free(nesting->scratch.data);
}
