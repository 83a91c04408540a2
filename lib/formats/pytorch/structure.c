#include "formats/pytorch/structure.h"

#include <stdio.h>

#include "formats/import/parts.h"
#include "formats/pytorch/sharded.h"
#include "formats/pytorch/storages.h"
#include "formats/pytorch/tensors.h"
#include "formats/syntax/path.h"

/* A shared container is written out wherever it occurs, so without limits a small pickle could expand without end. */
#define TENSOR_LIMIT 1000000
#define FREE_TEXT (8 * TSR_MIB)
#define TEXT_PER_BYTE 64
#define TEXT_LIMIT (512 * TSR_MIB)

#define LOST_CLASS_KEY "tsrdb.unkept_class."
#define ATTRIBUTES_KEY "tsrdb.attributes"

/* In an object's node. */
#define BEFORE_STATE "],\"state\":"
#define AFTER_STATE "}}"

static void write_value(tsr_walker *w, tsr_py value);

static bool going(const tsr_walker *w) {
    return w->json.status == TSR_OK;
}

static void raw(tsr_walker *w, const char *text) {
    tsr_node_raw(&w->json, text);
}

static bool is(const char *name, const char *other) {
    return strcmp(name, other) == 0;
}

static void list_name(tsr_walker *w, tsr_class_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (is(list->names[i], name))
            return;
    if (list->count == TSR_COUNT_OF(list->names) || !going(w))
        return;
    char *copy = tsr_source_alloc(w->source, strlen(name) + 1); /* The pickle may be gone before the remark. */
    if (copy)
        list->names[list->count++] = memcpy(copy, name, strlen(name) + 1);
    else
        w->json.status = tsr_out_of_memory(w->json.err);
}

static void remark_on(const tsr_walker *w, const char *what, const tsr_class_list *list) {
    tsr_name_list shown = {0};
    for (size_t i = 0; i < list->count; i++)
        tsr_name_list_add(&shown, list->names[i], strlen(list->names[i]));
    if (list->count > 0)
        tsr_source_remark(w->source, "%s: %s", what, tsr_name_list_finish(&shown));
}

/* ---- Paths --------------------------------------------------------------------------------------------------- */

/* Extends the path, unless `part` is absent, and returns what `leave` needs. */
static size_t enter(tsr_walker *w, tsr_text part) {
    size_t size = w->path.size;
    if (part.data && w->path_parts++ > 0)
        tsr_name_append(&w->path, TSR_TEXT("."));
    if (part.data)
        tsr_name_append(&w->path, part);
    return size;
}

static void leave(tsr_walker *w, tsr_text part, size_t size) {
    w->path_parts -= part.data != NULL;
    w->path.size = size;
    w->path.data[size] = '\0';
}

static void write_under(tsr_walker *w, tsr_text part, tsr_py value) {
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

static void write_items(tsr_walker *w, tsr_py sequence) {
    for (size_t i = 0; i < tsr_py_length(sequence) && going(w); i++) {
        part_buffer buffer;
        tsr_py item = tsr_py_item(sequence, i);
        raw(w, i > 0 ? "," : "");
        write_under(w, item.kind < TSR_PY_TUPLE ? (tsr_text){0} : numbered(&buffer, "", (int64_t)i, ""), item);
    }
}

static void write_sequence(tsr_walker *w, const char *opening, tsr_py sequence) {
    raw(w, opening);
    write_items(w, sequence);
    raw(w, "]}");
}

/* The three dicts of a torch.nn.Module add nothing to a path, so that its tensors are named as in its state_dict. */
static bool is_module_dict(tsr_py key) {
    return tsr_py_equals(key, "_modules") || tsr_py_equals(key, "_parameters") || tsr_py_equals(key, "_buffers");
}

void tsr_walker_note_key(tsr_walker *w, tsr_text key) {
    w->ordered |= w->last_key.data && tsr_text_compare(w->last_key, key) > 0;
    w->last_key = key;
}

static void write_pair(tsr_walker *w, size_t position, tsr_py key, tsr_py value, bool attribute) {
    part_buffer buffer;
    w->nested |= !tsr_py_is_text(key);
    if (w->depth == 1 && tsr_py_is_text(key))
        tsr_walker_note_key(w, tsr_text_over(key.bytes, key.size));
    raw(w, position > 0 ? ",[" : "[");
    write_under(w, key.kind < TSR_PY_TUPLE ? (tsr_text){0} : numbered(&buffer, "#", (int64_t)position, ".key"), key);
    raw(w, ",");
    size_t tensors = w->tensors;
    write_under(w, attribute && is_module_dict(key) ? (tsr_text){0} : key_part(key, position, &buffer), value);
    w->nested |= w->tensors == tensors;
    raw(w, "]");
}

/* The entries come from `pairs`, a list of (key, value) as Python 2 pickled an OrderedDict, and then from `dict`. */
static void write_dict(tsr_walker *w, const char *opening, tsr_py pairs, tsr_py dict, bool attributes) {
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

static void write_plain_dict(tsr_walker *w, tsr_py dict, bool attributes) {
    write_dict(w, "{\"dict\":[", (tsr_py){.kind = TSR_PY_NONE}, dict, attributes);
}

/* ---- Tensors ------------------------------------------------------------------------------------------------- */

static bool add_tensor(tsr_walker *w, tsr_tensor_adder add, tsr_py value) {
    bool added = false;
    if (going(w) && ++w->tensors > TENSOR_LIMIT)
        w->json.status = TSR_FAIL(w->json.err, TSR_ERR_LIMIT,
                                  "the pickle passes the limit of %d tensors; save it in several files", TENSOR_LIMIT);
    if (going(w))
        w->json.status = add(w->checkpoint, value, &w->path, &added);
    return added && going(w);
}

/* A tensor with no path takes the file's stem. */
static void write_tensor(tsr_walker *w, const char *opening, tsr_tensor_adder add, tsr_py value) {
    tsr_text stem = {0};
    if (w->path_parts == 0) {
        const char *file = tsr_base_name(w->checkpoint->file->path), *dot = strrchr(file, '.');
        stem = (tsr_text){file, dot && dot > file ? (size_t)(dot - file) : strlen(file)};
    }
    size_t size = enter(w, stem);
    (void)add_tensor(w, add, value); /* One that is left out is named too, and loads as any removed tensor does. */
    raw(w, opening);
    tsr_node_name(&w->json, w->path.data);
    raw(w, "}");
    leave(w, stem, size);
}

/* _rebuild_sparse_tensor(layout, (parts..., shape)). Returns false, having written nothing, for any other form. */
static bool write_sparse(tsr_walker *w, tsr_py call) {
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

/* `form` is NULL for the result of a call. */
static void open_object(tsr_walker *w, const char *class_name, const char *form) {
    raw(w, "{\"object\":{\"class\":");
    tsr_node_name(&w->json, class_name);
    if (form) {
        raw(w, ",\"form\":");
        tsr_node_name(&w->json, form);
    }
    raw(w, ",\"args\":[");
}

static void close_object(tsr_walker *w, tsr_text part, tsr_py state) {
    raw(w, BEFORE_STATE);
    size_t size = enter(w, part);
    if (state.kind == TSR_PY_DICT)
        write_plain_dict(w, state, true);
    else
        write_value(w, state);
    leave(w, part, size);
    raw(w, AFTER_STATE);
}

static void write_bare_object(tsr_walker *w, const char *class_name, const char *form) {
    open_object(w, class_name, form);
    close_object(w, (tsr_text){0}, (tsr_py){.kind = TSR_PY_NONE});
}

/* Writes an object of an unknown class as data: its arguments, its items (if it is a container) as one more argument,
 * and its state. Tensors in the first of items, arguments and state that it has are named by the object's own path, and
 * the others go under __args__ or __state__. A dict of attributes keeps the plain path too, unless there are items. */
static void write_inert(tsr_walker *w, tsr_py call) {
    const tsr_py_node *node = call.node;
    const char *class_name = call.kind == TSR_PY_PERSISTENT ? "pickle.persistent_id" : tsr_py_callee(call);
    bool has_items = node->count > 0, has_args = tsr_py_length(node->args) > 0;
    class_name = class_name[0] ? class_name : "operator.call";
    list_name(w, &w->inert, class_name);
    open_object(w, class_name, NULL);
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

static void cut_text(tsr_walker *w, size_t begin, size_t end) {
    memmove(w->json.text.data + begin, w->json.text.data + end, w->json.text.size - end);
    w->json.text.size -= end - begin;
}

/* A tensor with tensors among its attributes is an object of the form "tensor". Release 0.1 loads any object as a dict,
 * so attributes that are all plain go in the tensor's own metadata instead, and its node stays that of a tensor. */
static void write_dressed_tensor(tsr_walker *w, const char *class_name, tsr_py tensor, tsr_py state) {
    if (!is(class_name, "torch.Tensor") && !is(class_name, "torch.nn.parameter.Parameter"))
        list_name(w, &w->simplified, class_name);
    if (state.kind == TSR_PY_NONE || (state.kind == TSR_PY_DICT && state.node->count == 0)) {
        write_value(w, tensor);
        return;
    }
    const size_t start = w->json.text.size, before = w->tensors;
    const bool nested = w->nested, is_root = w->depth == 1;
    open_object(w, class_name, "tensor");
    const size_t tensor_start = w->json.text.size;
    write_value(w, tensor);
    const size_t tensor_end = w->json.text.size, after = w->tensors;
    close_object(w, (tsr_text){0}, state);
    w->nested = nested || w->tensors != after || after != before + 1;
    if (w->tensors != after || after != before + 1 || !going(w))
        return;

    const size_t state_start = tensor_end + strlen(BEFORE_STATE);
    const tsr_value attributes = {.type = TSR_VALUE_JSON,
                                  .data = w->json.text.data + state_start,
                                  .size = w->json.text.size - state_start - strlen(AFTER_STATE)};
    w->json.status = tsr_source_set_meta(w->source, TSR_META_LAST_TENSOR, ATTRIBUTES_KEY, 0, &attributes, w->json.err);
    w->json.text.size = tensor_end;
    cut_text(w, start, is_root ? tensor_end : tensor_start);
    raw(w, is_root ? "{\"dict\":[]}" : ""); /* A bare tensor loads under its name, as one without attributes does. */
    w->ordered = true;                      /* Python looks for attributes only where there is a structure. */
}

/* `versions` is the state_dict's _metadata. Nearly all have it, so it does not make a flat checkpoint count as nested.
 */
static void write_state_dict(tsr_walker *w, tsr_py pairs, tsr_py dict, tsr_py versions) {
    raw(w, "{\"state_dict\":{\"metadata\":");
    bool nested = w->nested;
    write_under(w, TSR_TEXT("_metadata"), versions);
    w->nested = nested;
    write_dict(w, ",\"items\":[", pairs, dict, false);
    raw(w, "}");
}

/* This and the next two return false, having written nothing, for a call that they do not know. */
static bool write_as_dict(tsr_walker *w, const char *callee, tsr_py call) {
    const tsr_py_node *node = call.node;
    const tsr_py none = {.kind = TSR_PY_NONE}, first = tsr_py_arg(call, 0);
    bool versioned = tsr_py_length(node->state) == 2 && tsr_py_equals(tsr_py_item(node->state, 0), "_metadata");
    if ((node->state.kind != TSR_PY_NONE && !versioned) || (node->count > 0 && !node->keyed))
        return false;
    if (is(callee, "collections.OrderedDict") && (first.kind == TSR_PY_NONE || first.kind == TSR_PY_LIST)) {
        w->ordered = true;
        if (versioned)
            write_state_dict(w, first, call, tsr_py_item(node->state, 1));
        else
            write_dict(w, "{\"ordered_dict\":[", first, call, false);
    } else if (is(callee, "collections.Counter") && first.kind == TSR_PY_DICT && node->count == 0) {
        write_dict(w, "{\"counter\":[", none, first, false);
    } else if (is(callee, "collections.defaultdict") || (callee[0] && node->count > 0 && node->args.size == 0)) {
        list_name(w, &w->simplified, callee);
        write_plain_dict(w, call, false);
    } else {
        return false;
    }
    return true;
}

static bool write_as_tensor(tsr_walker *w, const char *callee, tsr_py call) {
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
    tsr_py_node inner;
    if (tsr_torch_is_sharded(call)) {
        write_tensor(w, "{\"tensor\":", tsr_torch_add_sharded, call);
    } else if (tsr_torch_is_tensor(call)) {
        write_tensor(w, "{\"tensor\":", tsr_torch_add_tensor, call);
    } else if (is(callee, "torch._utils._rebuild_device_tensor_from_numpy") && tsr_numpy_is_array(first)) {
        write_tensor(w, "{\"tensor\":", tsr_numpy_add_array, first);
    } else if (is(callee, "torch._utils._rebuild_parameter_with_state")) {
        write_dressed_tensor(w, "torch.nn.parameter.Parameter", first, tsr_py_arg(call, 3));
    } else if (tsr_torch_unwrap_subclass(call, &inner)) {
        inner.state = (tsr_py){.kind = TSR_PY_NONE};
        write_dressed_tensor(w, tsr_py_global(tsr_py_arg(call, 1)), (tsr_py){.kind = TSR_PY_CALL, .node = &inner},
                             tsr_py_arg(call, 3));
    } else {
        return false;
    }
    return true;
}

static bool write_as_value(tsr_walker *w, const char *callee, tsr_py call) {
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

static void write_global(tsr_walker *w, tsr_py global) {
    tsr_dtype dtype = TSR_DTYPE_U8;
    if (tsr_torch_dtype(global, &dtype)) {
        raw(w, "{\"torch_dtype\":");
        tsr_node_name(&w->json, tsr_py_global(global) + strlen("torch."));
        raw(w, "}");
    } else {
        list_name(w, &w->inert, tsr_py_global(global));
        write_bare_object(w, tsr_py_global(global), "name");
    }
}

/* ---- Any value ----------------------------------------------------------------------------------------------- */

static void write_node(tsr_walker *w, tsr_py value) {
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

static void write_compound(tsr_walker *w, tsr_py value) {
    if (value.kind < TSR_PY_LIST) {
        w->nested = true;
        write_sequence(w, value.kind == TSR_PY_TUPLE ? "{\"tuple\":[" : "{\"frozenset\":[", value);
    } else if (value.node->marked) { /* Such as the link from a configuration's child to its parent. */
        w->cycles++;
        w->nested = true;
        write_bare_object(w, "tsrdb.Cycle", NULL);
    } else {
        value.node->marked = true;
        write_node(w, value);
        value.node->marked = false;
    }
}

static void write_value(tsr_walker *w, tsr_py value) {
    if (!going(w))
        return;
    if (value.kind < TSR_PY_GLOBAL) {
        tsr_node_plain(&w->json, value);
    } else if (value.kind == TSR_PY_GLOBAL || tsr_py_global(value)[0]) {
        write_global(w, value);
    } else if (w->depth == TSR_LIMIT_DEPTH) {
        w->json.status =
            TSR_FAIL(w->json.err, TSR_ERR_LIMIT,
                     "the pickle nests past the limit of %d levels; save a flatter state, such as a state_dict()",
                     TSR_LIMIT_DEPTH);
    } else {
        w->depth++;
        write_compound(w, value);
        w->depth--;
    }
}

/* ---- Whole checkpoints --------------------------------------------------------------------------------------- */

void tsr_walker_start(tsr_walker *w, tsr_source *source, uint64_t input_size, tsr_error *err) {
    *w = (tsr_walker){.source = source, .json.err = err};
    w->json.limit = tsr_min(FREE_TEXT + TEXT_PER_BYTE * input_size, TEXT_LIMIT);
}

void tsr_walker_write(tsr_walker *w, tsr_checkpoint *checkpoint, tsr_text name) {
    w->checkpoint = checkpoint;
    w->nested |= name.data || checkpoint->pickle.root.kind < TSR_PY_TUPLE;
    write_under(w, name, checkpoint->pickle.root);
    w->checkpoint = NULL;
    w->last_key = (tsr_text){0};
}

/* The structure has no room for these classes, and an export to PyTorch should warn that they are gone. */
static void note_lost_classes(tsr_walker *w) {
    for (size_t i = 0; i < w->simplified.count && going(w); i++) {
        tsr_joined_name key = {.size = 0};
        tsr_name_append(&key, TSR_TEXT(LOST_CLASS_KEY));
        tsr_name_append(&key, tsr_text_of(w->simplified.names[i]));
        if (tsr_is_utf8(key.data, key.size))
            w->json.status = tsr_source_set_text(w->source, TSR_META_COLLECTION, (tsr_text){key.data, key.size},
                                                 TSR_TEXT(""), w->json.err);
    }
}

tsr_status tsr_walker_finish(tsr_walker *w) {
    note_lost_classes(w);
    if (going(w) && (w->nested || w->ordered)) {
        const tsr_value structure = {.type = TSR_VALUE_JSON, .data = w->json.text.data, .size = w->json.text.size};
        w->json.status =
            tsr_source_set_meta(w->source, TSR_META_COLLECTION, TSR_STRUCTURE_KEY, 0, &structure, w->json.err);
    }
    free(w->json.text.data);
    TSR_TRY(w->json.status);
    remark_on(w, "kept as inert data, with nothing imported or run", &w->inert);
    remark_on(w, "kept as plain tensors or dicts, without their class", &w->simplified);
    if (w->cycles > 0)
        tsr_source_remark(w->source, "cut %zu reference%s from a value to one that contains it", w->cycles,
                          tsr_plural(w->cycles));
    return TSR_OK;
}

tsr_status tsr_checkpoint_import(tsr_checkpoint *checkpoint, tsr_checkpoint *constants) {
    tsr_walker w;
    tsr_walker_start(&w, checkpoint->source, checkpoint->file->size, checkpoint->err);
    raw(&w, constants ? "{\"tuple\":[" : "");
    tsr_walker_write(&w, checkpoint, (tsr_text){0});
    if (constants) {
        raw(&w, ",");
        tsr_walker_write(&w, constants, TSR_TEXT("CONSTANTS"));
        raw(&w, "]}");
    }
    return tsr_walker_finish(&w);
}
