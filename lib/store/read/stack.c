#include "store/read/stack.h"

#include "base/table.h"

static tsr_pair without_key_kind(tsr_pair entry) {
    entry.key = tsr_bytes_of(entry.key.data + 1, entry.key.size - 1);
    return entry;
}

tsr_status tsr_stack_open(tsr_stack_cursor *cursor, tsr_stack stack, tsr_bytes prefix, tsr_error *err) {
    cursor->stack = stack;
    memset(cursor->layers, 0, stack.depth * sizeof *cursor->layers);
    tsr_bytes key = tsr_tensor_key(&cursor->prefix, prefix);
    for (size_t i = 0; i < stack.depth; i++)
        TSR_TRY(tsr_index_seek(stack.snap->layers[i], key, &cursor->layers[i], err));
    return TSR_OK;
}

static bool peek(const tsr_stack_cursor *cursor, size_t layer, tsr_pair *out) {
    tsr_pair entry = cursor->layers[layer].entry;
    if (!entry.key.data || !tsr_bytes_start_with(entry.key, tsr_bytes_of(cursor->prefix.data, cursor->prefix.size)))
        return false;
    *out = without_key_kind(entry);
    return true;
}

tsr_status tsr_stack_next(tsr_stack_cursor *cursor, tsr_pair *out, tsr_error *err) {
    tsr_stack *stack = &cursor->stack;
    bool from_staged = stack->staged_count > 0;
    uint64_t layers_at_it = 0;
    *out = from_staged ? *stack->staged : (tsr_pair){0};
    for (size_t i = 0; i < stack->depth; i++) {
        tsr_pair entry;
        if (!peek(cursor, i, &entry))
            continue;
        int order = out->key.data ? tsr_bytes_compare(entry.key, out->key) : -1;
        if (order < 0) {
            *out = entry;
            from_staged = false;
            layers_at_it = 0;
        }
        if (order <= 0)
            layers_at_it |= (uint64_t)1 << i;
    }
    if (from_staged) {
        stack->staged++;
        stack->staged_count--;
    }
    for (; layers_at_it; layers_at_it &= layers_at_it - 1)
        TSR_TRY(tsr_index_step(&cursor->layers[__builtin_ctzll(layers_at_it)], err));
    return TSR_OK;
}

void tsr_stack_close(tsr_stack_cursor *cursor) {
    for (size_t i = 0; i < cursor->stack.depth; i++)
        tsr_index_cursor_close(&cursor->layers[i]);
}

static tsr_status visit_entry(tsr_pair entry, tsr_tensor_visitor visit, void *context, tsr_error *err) {
    if (entry.value.size == 0)
        return TSR_OK;
    tsr_header header;
    TSR_TRY(tsr_read_header(entry, &header, err));
    return visit(context, entry.key, &header, err);
}

tsr_status tsr_stack_walk(tsr_stack stack, tsr_tensor_visitor visit, void *context, tsr_error *err) {
    tsr_stack_cursor cursor;
    tsr_pair entry;
    tsr_status status = tsr_stack_open(&cursor, stack, TSR_NO_BYTES, err);
    while (status == TSR_OK && (status = tsr_stack_next(&cursor, &entry, err)) == TSR_OK && entry.key.data)
        status = visit_entry(entry, visit, context, err);
    tsr_stack_close(&cursor);
    return status;
}

typedef struct {
    tsr_table seen;
    tsr_tensor_visitor visit;
    void *context;
} salvage_walk;

static tsr_status visit_if_new(void *context, tsr_pair entry, tsr_error *err) {
    salvage_walk *walk = context;
    if (entry.key.data[0] != TSR_KEY_TENSOR || tsr_table_get(&walk->seen, entry.key, NULL))
        return TSR_OK;
    TSR_TRY(tsr_table_set(&walk->seen, entry.key, TSR_NO_BYTES, err));
    return visit_entry(without_key_kind(entry), walk->visit, walk->context, err);
}

tsr_status tsr_stack_salvage(tsr_snapshot *snap, tsr_tensor_visitor visit, void *context, tsr_error *err) {
    salvage_walk walk = {.visit = visit, .context = context};
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < snap->manifest.layer_count; i++)
        if (snap->layers[i])
            status = tsr_index_salvage(snap->layers[i], visit_if_new, &walk, err);
    tsr_table_clear(&walk.seen);
    return status;
}
