#include "formats/syntax/structure_merge.h"

#include "formats/format.h"
#include "formats/syntax/json.h"

#define FIELD TSR_STRUCTURE_KEY
#define TENSOR_OPENING "{\"tensor\":" /* No string can hold this, as its quotes would be escaped. */

/* A dict takes the greatest form of those merged in it. */
typedef enum { NOT_A_DICT, DICT, ORDERED_DICT, STATE_DICT } form;

typedef struct tsr_merged_node {
    tsr_text key, text;
    size_t id;   /* Under which the table has its children, once it is opened. */
    form opened; /* Unless NOT_A_DICT, the children stand in for `text`. */
    struct tsr_merged_node *first, *last, *next, *metadata;
} node;

/* The top of a node's text. */
typedef struct {
    tsr_text kind, items, metadata;
    form form;
} outline;

typedef struct {
    tsr_merger *merger;
    tsr_error *err;
    tsr_joined_name path;
    unsigned depth;
    bool in_metadata; /* Two modules' versions may well differ, so that is not reported. */
} merge;

/* ---- Reading ---- */

static tsr_status malformed(const tsr_reader *reader) {
    return TSR_FAIL(reader->err, TSR_ERR_FORMAT, "the metadata key " FIELD " is malformed");
}

/* Finds where a value ends, by its brackets and quotes alone. */
static tsr_status take_value(tsr_reader *reader, tsr_text *out) {
    (void)tsr_json_peek(reader);
    size_t start = reader->pos, depth = 0;
    for (bool quoted = false; reader->pos < reader->size; reader->pos++) {
        uint8_t byte = reader->base[reader->pos];
        if (quoted && byte == '\\' && tsr_reader_left(reader) > 1)
            reader->pos++;
        else if (quoted || byte == '"')
            quoted ^= byte == '"';
        else if (byte == '[' || byte == '{')
            depth++;
        else if (depth == 0 && (byte == ',' || byte == ']' || byte == '}'))
            break;
        else if (byte == ']' || byte == '}')
            depth--;
    }
    *out = (tsr_text){(const char *)reader->base + start, reader->pos - start};
    return out->size > 0 && depth == 0 ? TSR_OK : malformed(reader);
}

static tsr_reader reader_of(const merge *job, tsr_text text) {
    return tsr_reader_over(text.data, text.size, job->err);
}

static tsr_status read_outline(const merge *job, tsr_text text, outline *out) {
    tsr_arena *arena = &job->merger->arena;
    tsr_reader reader = reader_of(job, text);
    size_t members = 0;
    *out = (outline){.kind = TSR_TEXT("plain value")};
    if (tsr_json_peek(&reader) != '{')
        return TSR_OK;
    TSR_TRY(tsr_json_next_member(&reader, FIELD, arena, &members, &out->kind));
    if (!out->kind.data)
        return malformed(&reader);
    out->form = tsr_text_is(out->kind, "dict")           ? DICT
                : tsr_text_is(out->kind, "ordered_dict") ? ORDERED_DICT
                : tsr_text_is(out->kind, "state_dict")   ? STATE_DICT
                                                         : NOT_A_DICT;
    if (out->form != STATE_DICT)
        return out->form == NOT_A_DICT ? TSR_OK : take_value(&reader, &out->items);
    for (members = 0;;) {
        tsr_text key;
        TSR_TRY(tsr_json_next_member(&reader, FIELD, arena, &members, &key));
        if (!key.data)
            return out->items.data && out->metadata.data ? TSR_OK : malformed(&reader);
        TSR_TRY(take_value(&reader, tsr_text_is(key, "items") ? &out->items : &out->metadata));
    }
}

/* Steps through [[key, value], ...]. `key->data` is NULL after the last. */
static tsr_status next_pair(tsr_reader *items, tsr_text *key, tsr_text *value) {
    bool first = items->pos == 0;
    *key = (tsr_text){0};
    if (first && !tsr_json_accept(items, '['))
        return malformed(items);
    if (tsr_json_accept(items, ']'))
        return TSR_OK;
    if ((!first && !tsr_json_accept(items, ',')) || !tsr_json_accept(items, '['))
        return malformed(items);
    TSR_TRY(take_value(items, key));
    if (!tsr_json_accept(items, ','))
        return malformed(items);
    TSR_TRY(take_value(items, value));
    return tsr_json_accept(items, ']') ? TSR_OK : malformed(items);
}

/* Whether a dict holds only tensors, so that the order of its keys is nearly all that it tells. */
static tsr_status is_flat(const merge *job, const outline *dict, bool *flat) {
    tsr_reader items = reader_of(job, dict->items);
    for (*flat = dict->form != NOT_A_DICT; *flat;) {
        tsr_text key, value;
        outline item;
        TSR_TRY(next_pair(&items, &key, &value));
        if (!key.data)
            break;
        TSR_TRY(read_outline(job, value, &item));
        *flat = tsr_text_is(item.kind, "tensor");
    }
    return TSR_OK;
}

/* ---- Merging ---- */

static tsr_status merge_value(merge *job, node *into, tsr_text text);

static tsr_status new_node(const merge *job, tsr_text key, tsr_text text, node **out) {
    if (!(*out = tsr_arena_alloc(&job->merger->arena, sizeof **out)))
        return tsr_out_of_memory(job->err);
    **out = (node){.key = key, .text = text};
    return TSR_OK;
}

static tsr_status merge_pair(merge *job, node *dict, tsr_text key, tsr_text value) {
    tsr_merger *merger = job->merger;
    tsr_reader reader = reader_of(job, key);
    tsr_text spelling = key; /* Strings are compared as they read, since writers escape them differently. */
    if (key.data[0] == '"')
        TSR_TRY(tsr_json_string(&reader, FIELD, &merger->arena, &spelling));
    const size_t prefix[] = {dict->id, key.data[0] == '"'};
    merger->scratch.size = 0;
    TSR_TRY(tsr_buffer_append(&merger->scratch, prefix, sizeof prefix, job->err));
    TSR_TRY(tsr_buffer_append(&merger->scratch, spelling.data, spelling.size, job->err));
    tsr_bytes place = tsr_bytes_of(merger->scratch.data, merger->scratch.size);

    node *child = NULL;
    if (tsr_table_read(&merger->children, place, (void *)&child, sizeof(void *))) {
        size_t size = job->path.size;
        tsr_name_append(&job->path, size > 0 ? TSR_TEXT(".") : TSR_TEXT(""));
        tsr_name_append(&job->path, spelling);
        TSR_TRY(merge_value(job, child, value));
        job->path.size = size;
        return TSR_OK;
    }
    TSR_TRY(new_node(job, key, value, &child));
    *(dict->last ? &dict->last->next : &dict->first) = child;
    dict->last = child;
    return tsr_table_set(&merger->children, place, tsr_bytes_of((const void *)&child, sizeof(void *)), job->err);
}

static tsr_status merge_metadata(merge *job, node *dict, tsr_text metadata) {
    if (!dict->metadata)
        return new_node(job, (tsr_text){0}, metadata, &dict->metadata);
    bool before = job->in_metadata;
    job->in_metadata = true;
    TSR_TRY(merge_value(job, dict->metadata, metadata));
    job->in_metadata = before;
    return TSR_OK;
}

static tsr_status merge_dict(merge *job, node *dict, const outline *from) {
    if (++job->depth > 2 * TSR_LIMIT_DEPTH)
        return TSR_FAIL(job->err, TSR_ERR_FORMAT, "the metadata key " FIELD " nests too deep");
    dict->id = dict->opened ? dict->id : job->merger->dicts++;
    dict->opened = from->form > dict->opened ? from->form : dict->opened;
    if (from->metadata.data)
        TSR_TRY(merge_metadata(job, dict, from->metadata));
    for (tsr_reader items = reader_of(job, from->items);;) {
        tsr_text key, value;
        TSR_TRY(next_pair(&items, &key, &value));
        if (!key.data)
            break;
        TSR_TRY(merge_pair(job, dict, key, value));
    }
    job->depth--;
    return TSR_OK;
}

static tsr_status merge_value(merge *job, node *into, tsr_text text) {
    if (!into->opened && tsr_text_compare(into->text, text) == 0)
        return TSR_OK;
    outline earlier = {.form = into->opened}, later;
    TSR_TRY(read_outline(job, text, &later));
    if (!into->opened)
        TSR_TRY(read_outline(job, into->text, &earlier));
    if (earlier.form != NOT_A_DICT && later.form != NOT_A_DICT) {
        if (!into->opened)
            TSR_TRY(merge_dict(job, into, &earlier));
        return merge_dict(job, into, &later);
    }
    if (!job->in_metadata)
        tsr_name_list_add(&job->merger->replaced, job->path.data, job->path.size);
    *into = (node){.key = into->key, .text = text, .next = into->next};
    return TSR_OK;
}

tsr_status tsr_merger_add(tsr_merger *merger, tsr_text structure, bool anew, tsr_error *err) {
    merge job = {.merger = merger, .err = err};
    node *root = merger->root;
    if (!root)
        return new_node(&job, (tsr_text){0}, structure, &merger->root);
    if (!root->opened && tsr_text_compare(root->text, structure) == 0)
        return TSR_OK;
    outline earlier, later;
    TSR_TRY(read_outline(&job, root->text, &earlier));
    TSR_TRY(read_outline(&job, structure, &later));
    if (earlier.form != NOT_A_DICT && later.form != NOT_A_DICT)
        return merge_value(&job, root, structure);

    bool flat = false;
    TSR_TRY(is_flat(&job, &later, &flat));
    if (flat)
        return TSR_OK;
    if (!root->opened)
        TSR_TRY(is_flat(&job, &earlier, &flat));
    if (flat || (anew && tsr_text_compare(earlier.kind, later.kind) == 0))
        return new_node(&job, (tsr_text){0}, structure, &merger->root);
    return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "only dicts can be merged, and these are of the kinds %.*s and %.*s",
                    TSR_SHOW_TEXT(earlier.kind), TSR_SHOW_TEXT(later.kind));
}

/* ---- Tensors that are named twice ---- */

/* Reads the name in a text that starts with a tensor's node. `out->data` is NULL for any other text. */
static tsr_status read_tensor_name(const merge *job, tsr_text text, tsr_bytes *out) {
    tsr_text name = {0};
    if (tsr_text_take(&text, TENSOR_OPENING)) {
        tsr_reader reader = reader_of(job, text);
        TSR_TRY(tsr_json_string(&reader, FIELD, &job->merger->arena, &name));
    }
    *out = tsr_bytes_of(name.data, name.size);
    return TSR_OK;
}

static tsr_status list_tensors(const merge *job, const node *value, tsr_table *names) {
    for (const node *child = value->first; child; child = child->next)
        TSR_TRY(list_tensors(job, child, names));
    const char *at = value->text.data, *end = at + value->text.size;
    for (; !value->opened && (at = memmem(at, end - at, TENSOR_OPENING, strlen(TENSOR_OPENING))); at++) {
        tsr_bytes name;
        TSR_TRY(read_tensor_name(job, (tsr_text){at, end - at}, &name));
        TSR_TRY(tsr_table_set(names, name, TSR_NO_BYTES, job->err));
    }
    return TSR_OK;
}

static tsr_status drop_flat_twins(const merge *job, node *root, tsr_table *nested) {
    tsr_bytes name;
    for (const node *child = root->first; child; child = child->next) {
        TSR_TRY(read_tensor_name(job, child->text, &name));
        if (!name.data)
            TSR_TRY(list_tensors(job, child, nested));
    }
    for (node **link = &root->first; *link && nested->count > 0;) {
        TSR_TRY(read_tensor_name(job, (*link)->text, &name));
        if (name.data && tsr_table_get(nested, name, NULL))
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
    return TSR_OK;
}

/* ---- Writing ---- */

static const char *const openings[] = {
    [DICT] = "{\"dict\":[", [ORDERED_DICT] = "{\"ordered_dict\":[", [STATE_DICT] = "{\"state_dict\":{\"items\":["};

static tsr_status put(tsr_buffer *out, const char *text, tsr_error *err) {
    return tsr_buffer_append(out, text, strlen(text), err);
}

static tsr_status write_node(const node *value, tsr_buffer *out, tsr_error *err) {
    if (!value->opened)
        return tsr_buffer_append(out, value->text.data, value->text.size, err);
    TSR_TRY(put(out, openings[value->opened], err));
    for (const node *child = value->first; child; child = child->next) {
        TSR_TRY(put(out, child == value->first ? "[" : ",[", err));
        TSR_TRY(tsr_buffer_append(out, child->key.data, child->key.size, err));
        TSR_TRY(put(out, ",", err));
        TSR_TRY(write_node(child, out, err));
        TSR_TRY(put(out, "]", err));
    }
    if (!value->metadata)
        return put(out, "]}", err);
    TSR_TRY(put(out, "],\"metadata\":", err));
    TSR_TRY(write_node(value->metadata, out, err));
    return put(out, "}}", err);
}

tsr_status tsr_merger_write(tsr_merger *merger, tsr_buffer *out, tsr_error *err) {
    tsr_table nested = {0};
    tsr_status status = drop_flat_twins(&(merge){.merger = merger, .err = err}, merger->root, &nested);
    tsr_table_clear(&nested);
    return status == TSR_OK ? write_node(merger->root, out, err) : status;
}

void tsr_merger_free(tsr_merger *merger) {
    tsr_table_clear(&merger->children);
    tsr_arena_free(&merger->arena);
    free(merger->scratch.data);
}

/* ---- Prefixes ---- */

static tsr_status put_text(tsr_buffer *out, tsr_text text, tsr_error *err) {
    return tsr_buffer_append(out, text.data, text.size, err);
}

static tsr_status append_to(void *buffer, const void *data, size_t size, tsr_error *err) {
    return tsr_buffer_append(buffer, data, size, err);
}

/* `key` is a JSON string. A module's key in _metadata has no final dot, and the outermost module's is empty. */
static tsr_status put_prefixed(const merge *job, const char *prefix, tsr_text key, bool is_module, tsr_buffer *out) {
    size_t size = strlen(prefix);
    if (key.data[0] != '"')
        return TSR_ERR_UNSUPPORTED;
    size -= is_module && key.size == 2 && size > 0 && prefix[size - 1] == '.';
    TSR_TRY(tsr_json_write_string((tsr_sink){append_to, out}, prefix, size, job->err));
    out->size--; /* The key has the closing quote. */
    return put_text(out, (tsr_text){key.data + 1, key.size - 1}, job->err);
}

/* Returns TSR_ERR_UNSUPPORTED, with no message, unless the keys are strings and, but for modules, name their tensors.
 */
static tsr_status write_prefixed(const merge *job, tsr_text text, const char *prefix, bool modules, tsr_buffer *out) {
    outline dict;
    TSR_TRY(read_outline(job, text, &dict));
    if (dict.form == NOT_A_DICT || (modules && dict.metadata.data))
        return TSR_ERR_UNSUPPORTED;
    TSR_TRY(put(out, openings[dict.form], job->err));
    for (tsr_reader items = reader_of(job, dict.items);;) {
        const bool first = items.pos == 0;
        tsr_text key, value;
        TSR_TRY(next_pair(&items, &key, &value));
        if (!key.data)
            break;
        TSR_TRY(put(out, first ? "[" : ",[", job->err));
        TSR_TRY(put_prefixed(job, prefix, key, modules, out));
        TSR_TRY(put(out, modules ? "," : "," TENSOR_OPENING, job->err));
        if (!modules && !(tsr_text_take(&value, TENSOR_OPENING) && value.size == key.size + 1 &&
                          memcmp(value.data, key.data, key.size) == 0))
            return TSR_ERR_UNSUPPORTED;
        TSR_TRY(modules ? put_text(out, value, job->err) : put_prefixed(job, prefix, key, false, out));
        TSR_TRY(put(out, modules ? "]" : "}]", job->err));
    }
    if (!dict.metadata.data)
        return put(out, "]}", job->err);
    TSR_TRY(put(out, "],\"metadata\":", job->err));
    TSR_TRY(write_prefixed(job, dict.metadata, prefix, true, out));
    return put(out, "}}", job->err);
}

tsr_status tsr_structure_add_prefix(tsr_text structure, const char *prefix, tsr_buffer *out, tsr_error *err) {
    tsr_merger merger = {0};
    tsr_status status = write_prefixed(&(merge){.merger = &merger, .err = err}, structure, prefix, false, out);
    tsr_merger_free(&merger);
    if (status != TSR_OK)
        out->size = 0;
    return status == TSR_ERR_MEMORY ? status : TSR_OK;
}
