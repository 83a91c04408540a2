/* Questions about pickled values. Each takes a value of any kind, so that callers need check only what they reach. */
#include "formats/pytorch/pickle.h"

bool tsr_py_equals(tsr_py value, const char *text) {
    return tsr_py_is_text(value) && value.size == strlen(text) && memcmp(value.bytes, text, value.size) == 0;
}

const char *tsr_py_global(tsr_py value) {
    /* The legacy form wraps the class of each torch.nn.Module in an id, along with its source text. */
    if (value.kind == TSR_PY_PERSISTENT && tsr_py_equals(tsr_py_item(value.node->args, 0), "module"))
        value = tsr_py_item(value.node->args, 1);
    return value.kind == TSR_PY_GLOBAL ? (const char *)value.bytes : "";
}

const char *tsr_py_callee(tsr_py value) {
    return value.kind == TSR_PY_CALL ? tsr_py_global(value.node->callee) : "";
}

size_t tsr_py_length(tsr_py value) {
    if (value.kind == TSR_PY_TUPLE || value.kind == TSR_PY_FROZENSET)
        return value.size;
    return value.kind >= TSR_PY_LIST ? value.node->count : 0;
}

tsr_py tsr_py_item(tsr_py value, size_t index) {
    if (index >= tsr_py_length(value))
        return (tsr_py){.kind = TSR_PY_NONE};
    return value.kind >= TSR_PY_LIST ? value.node->items[index] : value.items[index];
}

tsr_py tsr_py_arg(tsr_py value, size_t index) {
    return value.kind == TSR_PY_CALL ? tsr_py_item(value.node->args, index) : (tsr_py){.kind = TSR_PY_NONE};
}

bool tsr_py_naturals(tsr_py value, uint64_t *out, uint32_t capacity, uint32_t *count) {
    if (strcmp(tsr_py_callee(value), "torch.Size") == 0)
        value = tsr_py_arg(value, 0);
    if ((value.kind != TSR_PY_TUPLE && value.kind != TSR_PY_LIST) || tsr_py_length(value) > capacity)
        return false;
    for (*count = 0; *count < tsr_py_length(value); ++*count) {
        tsr_py item = tsr_py_item(value, *count);
        if (item.kind != TSR_PY_INT || item.integer < 0)
            return false;
        out[*count] = item.integer;
    }
    return true;
}
