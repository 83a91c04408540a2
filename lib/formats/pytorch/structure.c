#include "formats/pytorch/structure.h"

#include <stdio.h>

#include "formats/import/parts.h"
#include "formats/pytorch/nodes.h"
#include "formats/pytorch/storages.h"
#include "formats/pytorch/tensors.h"
#include "formats/syntax/path.h"

/* A shared container is written out wherever it occurs, so without limits a small pickle could expand without end. */
#define TENSOR_LIMIT 500000
#define FREE_TEXT (8 * TSR_MIB)
#define TEXT_PER_BYTE 64
#define TEXT_LIMIT (64 * TSR_MIB)

/* Distinct class names, for one remark. */
typedef struct {
    const char *names[32];
    size_t count;
} class_list;

typedef struct {
    tsr_checkpoint *checkpoint;
    tsr_node_writer json;
    tsr_joined_name path;
    unsigned path_parts, depth;
    size_t tensors;
    size_t cycles;
    bool nested; /* Whether anything was met that a flat dict of tensors lacks. */
    class_list inert, simplified;
} walker;

static void write_value(walker *w, tsr_py value);

static bool going(const walker *w) {
    return w->json.status == TSR_OK;
}

static void raw(walker *w, const char *text) {
    tsr_node_raw(&w->json, text);
}

static bool is(const char *name, const char *other) {
    return strcmp(name, other) == 0;
}

static void list_name(class_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (is(list->names[i], name))
            return;
    if (list->count < TSR_COUNT_OF(list->names))
        list->names[list->count++] = name;
}

static void remark_on(const walker *w, const char *what, const class_list *list) {
    tsr_name_list shown = {0};
    for (size_t i = 0; i < list->count; i++)
        tsr_name_list_add(&shown, list->names[i], strlen(list->names[i]));
    if (list->count > 0)
        tsr_source_remark(w->checkpoint->source, "%s: %s", what, tsr_name_list_finish(&shown));
}

/* ---- Paths --------------------------------------------------------------------------------------------------- */

/* Extends the path, unless `part` is absent, and returns what `leave` needs. */
static size_t enter(walker *w, tsr_text part) {
    size_t size = w->path.size;
    if (part.data && w->path_parts++ > 0)
        tsr_name_append(&w->path, TSR_TEXT("."));
    if (part.data)
        tsr_name_append(&w->path, part);
    return size;
}

static void leave(walker *w, tsr_text part, size_t size) {
    w->path_parts -= part.data != NULL;
    w->path.size = size;
    w->path.data[size] = '\0';
}

static void write_under(walker *w, tsr_text part, tsr_py value) {
    size_t size = enter(w, part);
    write_value(w, value);
    leave(w, part, size);
}

typedef struct {
    char text[40];
} part_buffer;

static tsr_text numbered(part_buffer *buffer, const char *before, int64_t number, const char *after) {
    int size = snprintf(buffer->text, sizeof buffer->text, "%s%" PRId64 "%s", before, number, after);
    return (tsr_text){buffer->text, size};
}

/* An int, or NumPy's default kind of one. */
static bool as_integer(tsr_py value, int64_t *out) {
    uint8_t bytes[16];
    tsr_dtype dtype = TSR_DTYPE_U8;
    bool from_numpy = tsr_numpy_scalar(value, &dtype, bytes) && dtype == TSR_DTYPE_I64;
    memcpy(out, from_numpy ? (const void *)bytes : &value.integer, sizeof *out);
    return from_numpy || value.kind == TSR_PY_INT;
}

/* Keys with no natural spelling, such as tuples, go by their position. */
static tsr_text key_part(tsr_py key, size_t position, part_buffer *buffer) {
    if (tsr_py_is_text(key))
        return (tsr_text){(const char *)key.bytes, key.size};
    if (key.kind == TSR_PY_BOOL)
        return key.integer ? TSR_TEXT("True") : TSR_TEXT("False");
    if (key.kind == TSR_PY_NONE)
        return TSR_TEXT("None");
    int64_t number = 0;
    if (as_integer(key, &number))
        return numbered(buffer, "", number, "");
    return numbered(buffer, "#", (int64_t)position, "");
}

/* ---- Containers ---------------------------------------------------------------------------------------------- */

static void write_items(walker *w, tsr_py sequence) {
    for (size_t i = 0; i < tsr_py_length(sequence) && going(w); i++) {
        part_buffer buffer;
        tsr_py item = tsr_py_item(sequence, i);
        raw(w, i > 0 ? "," : "");
        write_under(w, item.kind < TSR_PY_TUPLE ? (tsr_text){0} : numbered(&buffer, "", (int64_t)i, ""), item);
    }
}

static void write_sequence(walker *w, const char *opening, tsr_py sequence) {
    raw(w, opening);
    write_items(w, sequence);
    raw(w, "]}");
}

/* The three dicts of a torch.nn.Module add nothing to a path, so that its tensors are named as in its state_dict. */
static bool is_module_dict(tsr_py key) {
    return tsr_py_equals(key, "_modules") || tsr_py_equals(key, "_parameters") || tsr_py_equals(key, "_buffers");
}

static void write_pair(walker *w, size_t position, tsr_py key, tsr_py value, bool attribute) {
    part_buffer buffer;
    w->nested |= !tsr_py_is_text(key);
    raw(w, position > 0 ? ",[" : "[");
    write_under(w, key.kind < TSR_PY_TUPLE ? (tsr_text){0} : numbered(&buffer, "#", (int64_t)position, ".key"), key);
    raw(w, ",");
    size_t tensors = w->tensors;
    write_under(w, attribute && is_module_dict(key) ? (tsr_text){0} : key_part(key, position, &buffer), value);
    w->nested |= w->tensors == tensors;
    raw(w, "]");
}

/* The entries come from `pairs`, a list of (key, value) as Python 2 pickled an OrderedDict, and then from `dict`. */
static void write_dict(walker *w, const char *opening, tsr_py pairs, tsr_py dict, bool attributes) {
    size_t position = 0;
    w->nested |= w->depth > 1;
    raw(w, opening);
    for (size_t i = 0; i < tsr_py_length(pairs) && going(w); i++) {
        tsr_py pair = tsr_py_item(pairs, i);
        write_pair(w, position++, tsr_py_item(pair, 0), tsr_py_item(pair, 1), attributes);
    }
    for (size_t i = 0; i < tsr_py_length(dict) && going(w); i += 2)
        write_pair(w, position++, tsr_py_item(dict, i), tsr_py_item(dict, i + 1), attributes);
    raw(w, "]}");
}

static void write_plain_dict(walker *w, tsr_py dict, bool attributes) {
    write_dict(w, "{\"dict\":[", (tsr_py){.kind = TSR_PY_NONE}, dict, attributes);
}

/* ---- Tensors ------------------------------------------------------------------------------------------------- */

static bool add_tensor(walker *w, tsr_tensor_adder add, tsr_py value) {
    bool added = false;
    if (going(w) && ++w->tensors > TENSOR_LIMIT)
        w->json.status =
            TSR_FAIL(w->json.err, TSR_ERR_LIMIT, "the pickle passes the limit of %d tensors", TENSOR_LIMIT);
    if (going(w))
        w->json.status = add(w->checkpoint, value, &w->path, &added);
    return added && going(w);
}

/* A tensor with no path takes the file's stem. */
static void write_tensor(walker *w, const char *opening, tsr_tensor_adder add, tsr_py value) {
    tsr_text stem = {0};
    if (w->path_parts == 0) {
        const char *file = tsr_base_name(w->checkpoint->file->path), *dot = strrchr(file, '.');
        stem = (tsr_text){file, dot && dot > file ? (size_t)(dot - file) : strlen(file)};
    }
    size_t size = enter(w, stem);
    if (add_tensor(w, add, value)) {
        raw(w, opening);
        tsr_node_name(&w->json, w->path.data);
        raw(w, "}");
    } else {
        raw(w, "null");
    }
    leave(w, stem, size);
}

/* _rebuild_sparse_tensor(layout, (parts..., shape)). Returns false, having written nothing, for any other form. */
static bool write_sparse(walker *w, tsr_py call) {
    static const char *const layouts[] = {"coo", "csr", "csc", "bsr", "bsc"};
    static const char *const coordinate_parts[] = {"indices", "values", NULL};
    static const char *const compressed_parts[] = {"compressed_indices", "plain_indices", "values", NULL};
    tsr_py data = tsr_py_arg(call, 1);
    char layout[32] = "";
    size_t kind = 0, count = 0;
    for (; kind < TSR_COUNT_OF(layouts); kind++) {
        (void)snprintf(layout, sizeof layout, "torch.sparse_%s", layouts[kind]);
        if (tsr_py_equals(tsr_py_arg(tsr_py_arg(call, 0), 0), layout))
            break;
    }
    const char *const *parts = kind == 0 ? coordinate_parts : compressed_parts;
    while (parts[count] && tsr_torch_is_tensor(tsr_py_item(data, count)))
        count++;
    uint64_t shape[TSR_MAX_RANK];
    uint32_t rank = 0;
    if (kind == TSR_COUNT_OF(layouts) || parts[count] ||
        !tsr_py_naturals(tsr_py_item(data, count), shape, TSR_MAX_RANK, &rank))
        return false;

    raw(w, "{\"sparse\":{\"layout\":");
    tsr_node_name(&w->json, layouts[kind]);
    raw(w, ",\"shape\":");
    tsr_node_shape(&w->json, shape, rank);
    for (size_t i = 0; i < count; i++) {
        tsr_text part = tsr_text_of(parts[i]);
        size_t size = enter(w, part);
        if (add_tensor(w, tsr_torch_add_tensor, tsr_py_item(data, i)))
            w->json.status =
                tsr_source_mark_part(w->checkpoint->source, part, tsr_text_of(layout), rank, shape, w->json.err);
        raw(w, i == 0 ? ",\"parts\":{" : ",");
        tsr_node_name(&w->json, parts[i]);
        raw(w, ":");
        tsr_node_name(&w->json, w->path.data);
        leave(w, part, size);
    }
    raw(w, "}}}");
    return true;
}

/* ---- Objects ------------------------------------------------------------------------------------------------- */

static void open_object(walker *w, const char *class_name) {
    raw(w, "{\"object\":{\"class\":");
    tsr_node_name(&w->json, class_name);
    raw(w, ",\"args\":[");
}

static void close_object(walker *w, tsr_text part, tsr_py state) {
    raw(w, "],\"state\":");
    size_t size = enter(w, part);
    if (state.kind == TSR_PY_DICT)
        write_plain_dict(w, state, true);
    else
        write_value(w, state);
    leave(w, part, size);
    raw(w, "}}");
}

static void write_bare_object(walker *w, const char *class_name) {
    open_object(w, class_name);
    close_object(w, (tsr_text){0}, (tsr_py){.kind = TSR_PY_NONE});
}

/* Writes an object of an unknown class as data: its arguments, its items (if it is a container) as one more argument,
 * and its state. Tensors in the first of items, arguments and state that it has are named by the object's own path, and
 * the others go under __args__ or __state__. A dict of attributes keeps the plain path too, unless there are items. */
static void write_inert(walker *w, tsr_py call) {
    const tsr_py_node *node = call.node;
    const char *class_name = call.kind == TSR_PY_PERSISTENT ? "pickle.persistent_id" : tsr_py_callee(call);
    bool has_items = node->count > 0, has_args = tsr_py_length(node->args) > 0;
    class_name = class_name[0] ? class_name : "operator.call";
    list_name(&w->inert, class_name);
    open_object(w, class_name);
    if (call.kind == TSR_PY_CALL && !tsr_py_callee(call)[0]) {
        write_under(w, TSR_TEXT("__callee__"), node->callee);
        raw(w, has_args || has_items ? "," : "");
    }
    tsr_text args_part = has_items ? TSR_TEXT("__args__") : (tsr_text){0};
    size_t size = enter(w, args_part);
    if (node->args.kind == TSR_PY_TUPLE)
        write_items(w, node->args);
    else
        write_value(w, node->args);
    leave(w, args_part, size);
    raw(w, has_args && has_items ? "," : "");
    if (has_items && node->keyed)
        write_plain_dict(w, call, false);
    else if (has_items)
        write_sequence(w, "{\"list\":[", call);
    bool apart = has_items || (has_args && node->state.kind != TSR_PY_DICT);
    close_object(w, apart ? TSR_TEXT("__state__") : (tsr_text){0}, node->state);
}

/* A tensor with a class or attributes of its own is just a tensor, unless the attributes hold more tensors. */
static void write_dressed_tensor(walker *w, const char *class_name, tsr_py tensor, tsr_py state) {
    size_t start = w->json.text.size;
    open_object(w, class_name);
    size_t tensor_start = w->json.text.size;
    write_value(w, tensor);
    size_t tensor_size = w->json.text.size - tensor_start, tensors = w->tensors;
    bool nested = w->nested;
    close_object(w, (tsr_text){0}, state);
    if (w->tensors > tensors) {
        list_name(&w->inert, class_name);
        w->nested = true;
    } else if (going(w)) {
        list_name(&w->simplified, class_name);
        memmove(w->json.text.data + start, w->json.text.data + tensor_start, tensor_size);
        w->json.text.size = start + tensor_size;
        w->nested = nested;
    }
}

/* `versions` is the state_dict's _metadata. Nearly all have it, so it does not make a flat checkpoint count as nested.
 */
static void write_state_dict(walker *w, tsr_py pairs, tsr_py dict, tsr_py versions) {
    raw(w, "{\"state_dict\":{\"metadata\":");
    bool nested = w->nested;
    write_under(w, TSR_TEXT("_metadata"), versions);
    w->nested = nested;
    write_dict(w, ",\"items\":[", pairs, dict, false);
    raw(w, "}");
}

/* This and the next two return false, having written nothing, for a call that they do not know. */
static bool write_as_dict(walker *w, const char *callee, tsr_py call) {
    const tsr_py_node *node = call.node;
    const tsr_py none = {.kind = TSR_PY_NONE}, first = tsr_py_arg(call, 0);
    bool versioned = tsr_py_length(node->state) == 2 && tsr_py_equals(tsr_py_item(node->state, 0), "_metadata");
    if ((node->state.kind != TSR_PY_NONE && !versioned) || (node->count > 0 && !node->keyed))
        return false;
    if (is(callee, "collections.OrderedDict") && (first.kind == TSR_PY_NONE || first.kind == TSR_PY_LIST)) {
        if (versioned)
            write_state_dict(w, first, call, tsr_py_item(node->state, 1));
        else
            write_dict(w, "{\"ordered_dict\":[", first, call, false);
    } else if (is(callee, "collections.Counter") && first.kind == TSR_PY_DICT && node->count == 0) {
        write_dict(w, "{\"counter\":[", none, first, false);
    } else if (is(callee, "collections.defaultdict") || (callee[0] && node->count > 0 && node->args.size == 0)) {
        list_name(&w->simplified, callee);
        write_plain_dict(w, call, false);
    } else {
        return false;
    }
    return true;
}

static bool write_as_tensor(walker *w, const char *callee, tsr_py call) {
    static const char *const wrappers[] = {
        "torch._utils._rebuild_parameter",  "torch._utils._rebuild_device_tensor_from_cpu_tensor",
        "torch.nn.parameter.Parameter",     "torch.jit._pickle.restore_type_tag",
        "torch.jit._pickle.build_intlist",  "torch.jit._pickle.build_doublelist",
        "torch.jit._pickle.build_boollist", "torch.jit._pickle.build_tensorlist",
    };
    tsr_py first = tsr_py_arg(call, 0);
    for (size_t i = 0; i < TSR_COUNT_OF(wrappers); i++)
        if (is(callee, wrappers[i]) && first.kind != TSR_PY_NONE) {
            write_value(w, first);
            return true;
        }
    if (tsr_torch_is_tensor(call)) {
        write_tensor(w, "{\"tensor\":", tsr_torch_add_tensor, call);
    } else if (is(callee, "torch._utils._rebuild_device_tensor_from_numpy") && tsr_numpy_is_array(first)) {
        write_tensor(w, "{\"tensor\":", tsr_numpy_add_array, first);
    } else if (is(callee, "torch._utils._rebuild_parameter_with_state")) {
        write_dressed_tensor(w, "torch.nn.parameter.Parameter", first, tsr_py_arg(call, 3));
    } else if ((is(callee, "torch._tensor._rebuild_from_type_v2") || is(callee, "torch._tensor._rebuild_from_type")) &&
               tsr_py_arg(call, 2).kind == TSR_PY_TUPLE) { /* (function, class, its arguments, state) */
        tsr_py_node inner = {.callee = first, .args = tsr_py_arg(call, 2), .offset = call.node->offset};
        write_dressed_tensor(w, tsr_py_global(tsr_py_arg(call, 1)), (tsr_py){.kind = TSR_PY_CALL, .node = &inner},
                             tsr_py_arg(call, 3));
    } else {
        return false;
    }
    return true;
}

static bool write_as_value(walker *w, const char *callee, tsr_py call) {
    tsr_py first = tsr_py_arg(call, 0), second = tsr_py_arg(call, 1);
    tsr_py_bytes bytes;
    uint64_t shape[TSR_MAX_RANK];
    uint32_t rank = 0;
    uint8_t scalar[16];
    tsr_dtype dtype = TSR_DTYPE_U8;
    if (tsr_numpy_is_array(call)) {
        write_tensor(w, "{\"ndarray\":", tsr_numpy_add_array, call);
    } else if (tsr_numpy_scalar(call, &dtype, scalar)) {
        tsr_node_scalar(&w->json, dtype, scalar);
    } else if (tsr_py_as_bytes(call, &bytes)) {
        tsr_node_bytes(&w->json, bytes);
    } else if (is(callee, "builtins.set") && first.kind == TSR_PY_LIST) {
        write_sequence(w, "{\"set\":[", first);
    } else if (is(callee, "builtins.frozenset") && first.kind == TSR_PY_LIST) {
        write_sequence(w, "{\"frozenset\":[", first);
    } else if (is(callee, "builtins.complex") && first.kind == TSR_PY_FLOAT && second.kind == TSR_PY_FLOAT) {
        write_sequence(w, "{\"complex\":[", call.node->args);
    } else if (is(callee, "torch.Size") && tsr_py_naturals(call, shape, TSR_MAX_RANK, &rank)) {
        raw(w, "{\"size\":");
        tsr_node_shape(&w->json, shape, rank);
        raw(w, "}");
    } else if (is(callee, "torch.device") && tsr_py_is_text(first) && first.size < 64) {
        char device[96];
        int size = snprintf(device, sizeof device, "%.*s", (int)first.size, (const char *)first.bytes);
        if (second.kind == TSR_PY_INT)
            (void)snprintf(device + size, sizeof device - size, ":%" PRId64, second.integer);
        raw(w, "{\"device\":");
        tsr_node_name(&w->json, device);
        raw(w, "}");
    } else {
        return is(callee, "torch._utils._rebuild_sparse_tensor") && write_sparse(w, call);
    }
    return true;
}

static void write_global(walker *w, tsr_py global) {
    tsr_dtype dtype = TSR_DTYPE_U8;
    if (tsr_torch_dtype(global, &dtype)) {
        raw(w, "{\"torch_dtype\":");
        tsr_node_name(&w->json, tsr_py_global(global) + strlen("torch."));
        raw(w, "}");
    } else {
        list_name(&w->inert, tsr_py_global(global));
        write_bare_object(w, tsr_py_global(global));
    }
}

/* ---- Any value ----------------------------------------------------------------------------------------------- */

static void write_node(walker *w, tsr_py value) {
    const char *callee = tsr_py_callee(value);
    if (value.kind == TSR_PY_DICT) {
        write_plain_dict(w, value, false);
        return;
    }
    if (write_as_tensor(w, callee, value) || (value.kind == TSR_PY_CALL && write_as_dict(w, callee, value)))
        return;
    w->nested |= w->path_parts > 0 || !tsr_numpy_is_array(value);
    if (value.kind == TSR_PY_LIST || value.kind == TSR_PY_SET)
        write_sequence(w, value.kind == TSR_PY_LIST ? "{\"list\":[" : "{\"set\":[", value);
    else if (!write_as_value(w, callee, value))
        write_inert(w, value);
}

static void write_compound(walker *w, tsr_py value) {
    if (value.kind < TSR_PY_LIST) {
        w->nested = true;
        write_sequence(w, value.kind == TSR_PY_TUPLE ? "{\"tuple\":[" : "{\"frozenset\":[", value);
    } else if (value.node->marked) { /* Such as the link from a configuration's child to its parent. */
        w->cycles++;
        w->nested = true;
        write_bare_object(w, "tsrdb.Cycle");
    } else {
        value.node->marked = true;
        write_node(w, value);
        value.node->marked = false;
    }
}

static void write_value(walker *w, tsr_py value) {
    if (!going(w))
        return;
    if (value.kind < TSR_PY_GLOBAL) {
        tsr_node_plain(&w->json, value);
    } else if (value.kind == TSR_PY_GLOBAL || tsr_py_global(value)[0]) {
        write_global(w, value);
    } else if (w->depth == TSR_LIMIT_DEPTH) {
        w->json.status =
            TSR_FAIL(w->json.err, TSR_ERR_LIMIT, "the pickle nests past the limit of %d levels", TSR_LIMIT_DEPTH);
    } else {
        w->depth++;
        write_compound(w, value);
        w->depth--;
    }
}

tsr_status tsr_checkpoint_import(tsr_checkpoint *checkpoint, tsr_checkpoint *constants) {
    walker w = {.checkpoint = checkpoint, .json.err = checkpoint->err};
    w.json.limit = tsr_min(FREE_TEXT + TEXT_PER_BYTE * checkpoint->file->size, TEXT_LIMIT);
    w.nested = checkpoint->pickle.root.kind < TSR_PY_TUPLE;
    raw(&w, constants ? "{\"tuple\":[" : "");
    write_value(&w, checkpoint->pickle.root);
    if (constants) {
        w.checkpoint = constants;
        raw(&w, ",");
        write_under(&w, TSR_TEXT("CONSTANTS"), constants->pickle.root);
        raw(&w, "]}");
    }
    if (going(&w) && w.nested) {
        const tsr_value structure = {.type = TSR_VALUE_JSON, .data = w.json.text.data, .size = w.json.text.size};
        w.json.status = tsr_source_set_meta(checkpoint->source, TSR_META_COLLECTION, TSR_STRUCTURE_KEY, 0, &structure,
                                            checkpoint->err);
    }
    free(w.json.text.data);
    TSR_TRY(w.json.status);
    remark_on(&w, "kept as inert data, with nothing imported or run", &w.inert);
    remark_on(&w, "kept as plain tensors or dicts, without their class and attributes", &w.simplified);
    if (w.cycles > 0)
        tsr_source_remark(checkpoint->source, "cut %zu reference%s from a value to one that contains it", w.cycles,
                          tsr_plural(w.cycles));
    return TSR_OK;
}
