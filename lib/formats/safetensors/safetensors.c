/* Reads safetensors, by the rules of its reference library. */
#include <limits.h>
#include <stdio.h>

#include "formats/import/builder.h"
#include "formats/import/source_files.h"
#include "formats/safetensors/note.h"
#include "formats/safetensors/types.h"
#include "formats/safetensors/write.h"
#include "formats/syntax/json.h"
#include "formats/syntax/message.h"
#include "formats/syntax/path.h"
#include "formats/syntax/value_text.h"
#include "tensor/shape_text.h"

/* A tensor in the header. There may be a million, so its description is parsed again when needed, not kept. */
typedef struct {
    tsr_text name;
    uint64_t begin, end;
    uint32_t position; /* Of its description, in the header. */
    enum { PENDING, ADDED } state;
} slot;

typedef struct {
    tsr_text key, text;
} pair;

typedef struct {
    tsr_source *source;
    const tsr_file *file;
    tsr_reader header, data;
    tsr_arena arena;
    slot *slots;
    pair *pairs;
    size_t slot_count, slot_capacity, pair_count, pair_capacity;
    bool slots_by_name; /* Otherwise they are in the order of their data. */
    tsr_buffer scratch;
    tsr_error *err;
} parser;

typedef struct {
    tsr_text dtype_name;
    const tsr_dtype_info *dtype; /* NULL if unknown. */
    uint64_t shape[TSR_MAX_RANK], offsets[2];
    size_t rank;
} description;

static tsr_match probe(const tsr_file *file) {
    tsr_reader reader = tsr_reader_over(file->data, tsr_min(file->size, 4 * TSR_KIB), NULL);
    uint64_t size = 0;
    bool plausible = tsr_read_u64(&reader, "", &size) == TSR_OK && size >= 2 && size <= UINT32_MAX;
    return plausible && tsr_json_peek(&reader) == '{' ? TSR_MATCH_SURE : TSR_MATCH_NO;
}

/* ---- The header ---- */

static tsr_status parse_description(parser *self, tsr_reader *reader, description *out) {
    uint64_t start = tsr_reader_offset(reader);
    size_t offset_count = 0;
    out->dtype_name.data = NULL;
    out->rank = SIZE_MAX;
    for (size_t members = 0;;) {
        tsr_text field;
        TSR_TRY(tsr_json_next_member(reader, "its description", &self->arena, &members, &field));
        if (!field.data)
            break;
        if (tsr_text_is(field, "dtype"))
            TSR_TRY(tsr_json_string(reader, "dtype", &self->arena, &out->dtype_name));
        else if (tsr_text_is(field, "shape"))
            TSR_TRY(tsr_json_numbers(reader, "shape", out->shape, TSR_MAX_RANK, &out->rank));
        else if (tsr_text_is(field, "data_offsets"))
            TSR_TRY(tsr_json_numbers(reader, "data_offsets", out->offsets, 2, &offset_count));
        else
            TSR_TRY(tsr_json_skip(reader, "an unknown field", NULL));
    }
    if (!out->dtype_name.data || out->rank == SIZE_MAX)
        return TSR_FAIL_AT(self->err, TSR_ERR_FORMAT, "its description", start, "has no %s",
                           out->dtype_name.data ? "shape" : "dtype");
    if (offset_count != 2 || out->offsets[0] > out->offsets[1])
        return TSR_FAIL_AT(self->err, TSR_ERR_FORMAT, "its description", start,
                           "needs data_offsets with a begin, and an end that is not before it");
    const tsr_safetensors_dtype *row = tsr_safetensors_dtypes;
    while (row->name && !tsr_text_is(out->dtype_name, row->name))
        row++;
    out->dtype = row->name ? tsr_dtype_describe(row->dtype) : NULL;
    return TSR_OK;
}

static tsr_status check_size(const description *found, uint64_t start, tsr_error *err) {
    if (!found->dtype || found->rank > TSR_MAX_RANK)
        return TSR_OK; /* Reported as unsupported, later. */
    uint32_t rank = (uint32_t)found->rank;
    uint64_t size = 0, given = found->offsets[1] - found->offsets[0];
    TSR_TRY(tsr_in_context(tsr_payload_size(found->dtype->dtype, rank, found->shape, &size, err), err,
                           "its description at byte %" PRIu64, start));
    if (size != given)
        return TSR_FAIL_AT(err, TSR_ERR_SHAPE, "its description", start,
                           "gives it %" PRIu64 " bytes in data_offsets, but %s %s needs %" PRIu64, given,
                           found->dtype->name, tsr_describe_shape(rank, found->shape).text, size);
    if (!tsr_fills_whole_bytes(found->dtype->dtype, rank, found->shape))
        return TSR_FAIL_AT(err, TSR_ERR_SHAPE, "its description", start, "has %s %s, which ends inside a byte",
                           found->dtype->name, tsr_describe_shape(rank, found->shape).text);
    return TSR_OK;
}

static tsr_status parse_tensor(parser *self, tsr_reader *reader, tsr_text name) {
    uint32_t position = (uint32_t)reader->pos;
    description found;
    TSR_TRY(parse_description(self, reader, &found));
    TSR_TRY(check_size(&found, reader->origin + position, self->err));
    TSR_TRY(tsr_reserve(&self->slots, &self->slot_capacity, self->slot_count + 1, sizeof(slot), self->err));
    self->slots[self->slot_count++] = (slot){name, found.offsets[0], found.offsets[1], position, PENDING};
    return TSR_OK;
}

static tsr_status parse_metadata(parser *self, tsr_reader *reader) {
    if (tsr_json_peek(reader) == 'n')
        return tsr_json_skip(reader, TSR_SAFETENSORS_METADATA, NULL);
    for (size_t members = 0;;) {
        pair found;
        TSR_TRY(tsr_json_next_member(reader, TSR_SAFETENSORS_METADATA, &self->arena, &members, &found.key));
        if (!found.key.data)
            return TSR_OK;
        TSR_TRY(tsr_in_context(tsr_json_string(reader, "its value", &self->arena, &found.text), self->err,
                               "metadata key '%.*s'", TSR_SHOW_TEXT(found.key)));
        if (self->pair_count == TSR_LIMIT_META / 64)
            return TSR_FAIL(self->err, TSR_ERR_LIMIT,
                            "the metadata passes the limit of %zu keys; save the file with fewer", self->pair_count);
        TSR_TRY(tsr_reserve(&self->pairs, &self->pair_capacity, self->pair_count + 1, sizeof found, self->err));
        self->pairs[self->pair_count++] = found;
    }
}

static tsr_status parse_header(parser *self) {
    tsr_reader file = tsr_reader_over(self->file->data, self->file->size, self->err);
    uint64_t size = 0;
    TSR_TRY(tsr_read_u64(&file, "the header's size", &size));
    if (size > TSR_SAFETENSORS_MAX_HEADER)
        return TSR_FAIL_AT(self->err, size > UINT32_MAX ? TSR_ERR_FORMAT : TSR_ERR_LIMIT, "the header's size", 0,
                           "is %" PRIu64 ", over the limit of %d; the file may be damaged, or else save it in shards",
                           size, TSR_SAFETENSORS_MAX_HEADER);
    TSR_TRY(tsr_read_part(&file, "the header", size, &self->header));
    TSR_TRY(tsr_read_part(&file, "the data", tsr_reader_left(&file), &self->data));

    tsr_reader reader = self->header;
    for (size_t members = 0;;) {
        tsr_text name;
        TSR_TRY(tsr_json_next_member(&reader, "the header", &self->arena, &members, &name));
        if (!name.data)
            return tsr_json_end(&reader, "the header");
        if (tsr_text_is(name, TSR_SAFETENSORS_METADATA))
            TSR_TRY(parse_metadata(self, &reader));
        else
            TSR_TRY(tsr_in_context(parse_tensor(self, &reader, name), self->err, "tensor '%.*s'", TSR_SHOW_TEXT(name)));
    }
}

static int compare_ranges(const void *left, const void *right) {
    const slot *a = left, *b = right;
    return a->begin != b->begin ? tsr_compare_numbers(a->begin, b->begin) : tsr_compare_numbers(a->end, b->end);
}

/* The tensors must cover the data exactly, which is what catches a download that was cut short or resumed badly. */
static tsr_status check_tiling(parser *self) {
    tsr_sort(self->slots, self->slot_count, sizeof(slot), compare_ranges);
    uint64_t end = 0, origin = self->data.origin;
    for (size_t i = 0; i < self->slot_count; i++) {
        const slot *tensor = &self->slots[i];
        if (tensor->begin != end)
            return TSR_FAIL(self->err, TSR_ERR_FORMAT,
                            "tensor '%.*s': its description at byte %" PRIu64 " has data_offsets from %" PRIu64
                            ", expected %" PRIu64 ": %s",
                            TSR_SHOW_TEXT(tensor->name), self->header.origin + tensor->position, tensor->begin, end,
                            tensor->begin < end ? "it overlaps another" : "that leaves a gap");
        end = tensor->end;
    }
    if (end < self->data.size)
        return TSR_FAIL(self->err, TSR_ERR_FORMAT, "the last tensor ends at byte %" PRIu64 ", but the file has %zu",
                        origin + end, self->file->size);
    for (size_t i = 0; i < self->slot_count; i++)
        if (self->slots[i].end > self->data.size)
            return TSR_FAIL(self->err, TSR_ERR_TRUNCATED,
                            "the file is truncated, inside tensor '%.*s' at byte %" PRIu64
                            ": it has %zu bytes, and data_offsets call for %" PRIu64,
                            TSR_SHOW_TEXT(self->slots[i].name), origin + self->slots[i].begin, self->file->size,
                            origin + tsr_min(end, INT64_MAX));
    return TSR_OK;
}

/* ---- Tensors ---- */

static tsr_status describe(parser *self, const slot *tensor, description *found, tsr_entry *entry) {
    tsr_reader reader = self->header;
    reader.pos = tensor->position;
    TSR_TRY(parse_description(self, &reader, found));
    *entry = (tsr_entry){.name = tensor->name.data,
                         .name_size = tensor->name.size,
                         .dtype = found->dtype ? found->dtype->dtype : TSR_DTYPE_LIMIT,
                         .rank = (uint32_t)found->rank,
                         .shape = found->shape,
                         .data = self->data.base + tensor->begin,
                         .size = tensor->end - tensor->begin};
    return TSR_OK;
}

static tsr_status add_plain(parser *self, const slot *tensor) {
    description found;
    tsr_entry entry;
    TSR_TRY(describe(self, tensor, &found, &entry));
    if (found.dtype)
        return tsr_source_add(self->source, &entry, self->err);
    return tsr_source_unsupported(self->source, entry.name, entry.name_size, self->err,
                                  "its dtype '%.*s', at byte %" PRIu64 ", is unknown", TSR_SHOW_TEXT(found.dtype_name),
                                  self->header.origin + tensor->position);
}

/* Finds the slot or pair whose name is `first` joined to `second`, or gives NULL. */
static tsr_status find(parser *self, void *items, size_t count, size_t item_size, tsr_text first, tsr_text second,
                       void *out) {
    self->scratch.size = 0;
    TSR_TRY(tsr_buffer_append(&self->scratch, first.data, first.size, self->err));
    TSR_TRY(tsr_buffer_append(&self->scratch, second.data, second.size, self->err));
    tsr_text wanted = {self->scratch.data, self->scratch.size};
    void *found = count > 0 ? bsearch(&wanted, items, count, item_size, tsr_compare_texts) : NULL;
    memcpy(out, (const void *)&found, sizeof found);
    return TSR_OK;
}

static tsr_status find_slot(parser *self, tsr_text name, const char *suffix, slot **out) {
    if (!self->slots_by_name) /* Sort on first use: only notes need lookups by name. */
        tsr_sort(self->slots, self->slot_count, sizeof(slot), tsr_compare_texts);
    self->slots_by_name = true;
    TSR_TRY(find(self, self->slots, self->slot_count, sizeof(slot), name, tsr_text_of(suffix), (void *)out));
    if (!*out || (*out)->state != PENDING)
        return TSR_FAIL(self->err, TSR_ERR_FORMAT, "there is no tensor '%.*s%s'", TSR_SHOW_TEXT(name), suffix);
    return TSR_OK;
}

static tsr_status find_parameters(parser *self, tsr_text name, const char *suffix, slot **found, tsr_dtype *dtype,
                                  const void **data, uint64_t *count) {
    description described;
    tsr_entry entry;
    TSR_TRY(find_slot(self, name, suffix, found));
    TSR_TRY(describe(self, *found, &described, &entry));
    *dtype = entry.dtype;
    *data = entry.data;
    *count = described.dtype ? entry.size / described.dtype->unit_bytes : 0;
    return TSR_OK;
}

/* A tensor with its note applied. Points into itself, so it is never copied. */
typedef struct {
    description found;
    tsr_tensor_note note;
    tsr_entry entry;
    slot *parts[3]; /* The tensor, and perhaps its scales and zero points. */
} noted_tensor;

static tsr_status restore(parser *self, tsr_text name, tsr_text text, noted_tensor *out) {
    tsr_entry *entry = &out->entry;
    tsr_quant *quant = &out->note.quant;
    TSR_TRY(find_slot(self, name, "", &out->parts[0]));
    TSR_TRY(describe(self, out->parts[0], &out->found, entry));
    TSR_TRY(tsr_tensor_note_read(text, &self->arena, &out->note, entry, self->err));
    if (entry->quant) {
        TSR_TRY(find_parameters(self, name, TSR_SUFFIX_SCALES, &out->parts[1], &quant->scale_dtype, &quant->scales,
                                &quant->count));
        uint64_t zero_count = quant->count;
        if (quant->scheme == TSR_SCHEME_AFFINE)
            TSR_TRY(find_parameters(self, name, TSR_SUFFIX_ZERO_POINTS, &out->parts[2], &quant->zero_dtype,
                                    &quant->zero_points, &zero_count));
        if (zero_count != quant->count)
            return TSR_FAIL(self->err, TSR_ERR_QUANT, "its scales and zero points differ in number");
    }
    tsr_tensor tensor =
        TSR_SIZED(tsr_tensor, .dtype = entry->dtype, .rank = entry->rank, .shape = entry->shape, .data = entry->data,
                  .size = entry->size, .quant = entry->quant, .shard = entry->shard);
    TSR_TRY(tsr_header_check(&tensor, "", self->err));

    const tsr_safetensors_dtype *carrier = tsr_safetensors_carrier(&tensor);
    bool same_shape = out->found.rank == tensor.rank &&
                      memcmp(out->found.shape, tensor.shape, tensor.rank * sizeof *tensor.shape) == 0;
    if (!carrier || !out->found.dtype || carrier->dtype != out->found.dtype->dtype ||
        !(same_shape || tsr_safetensors_is_flattened(&tensor)))
        return TSR_FAIL(self->err, TSR_ERR_FORMAT, "the tensor has another dtype or shape");
    return TSR_OK;
}

/* Other tools carry metadata along while they change tensors, so a note that no longer fits is no error. */
static tsr_status ignore_note(parser *self, const pair *note, tsr_status status) {
    if (status == TSR_ERR_MEMORY)
        return status;
    tsr_source_remark(self->source, "%s: ignored the metadata key '%.*s', which does not fit the file: %s",
                      self->file->path, TSR_SHOW_TEXT(note->key), self->err->message);
    return TSR_OK;
}

static tsr_status add_noted(parser *self, const pair *note, tsr_text name) {
    noted_tensor tensor = {0};
    tsr_status status = restore(self, name, note->text, &tensor);
    if (status != TSR_OK)
        return ignore_note(self, note, status);
    for (size_t i = 0; i < TSR_COUNT_OF(tensor.parts) && tensor.parts[i]; i++) {
        tensor.parts[i]->state = ADDED;
        tsr_source_mention(self->source, tensor.parts[i]->name.data, tensor.parts[i]->name.size);
    }
    TSR_TRY(tsr_source_add(self->source, &tensor.entry, self->err));
    return tsr_tensor_note_add_meta(&tensor.note, &self->arena, self->source);
}

/* ---- Metadata ---- */

static tsr_status add_key(parser *self, const pair *item) {
    const pair *label = NULL;
    TSR_TRY(
        find(self, self->pairs, self->pair_count, sizeof(pair), tsr_text_of(TSR_NOTE_TYPE), item->key, (void *)&label));
    if (label && tsr_text_is(label->text, TSR_NOTE_ADDED))
        return TSR_OK;
    tsr_value value = {TSR_VALUE_STRING, .data = item->text.data, .size = item->text.size}, typed;
    if (label) {
        tsr_status status = tsr_value_from_text(label->text, item->text, &self->scratch, &typed, self->err);
        if (status == TSR_OK)
            value = typed;
        else
            TSR_TRY(ignore_note(self, label, status));
    }
    return tsr_source_set_meta(self->source, TSR_META_COLLECTION, item->key.data, item->key.size, &value, self->err);
}

/* ---- The files of torch.distributed.checkpoint's HuggingFaceStorageWriter ---- */

/* Whether the metadata says that some tensor starts inside a larger one. */
static bool holds_later_part(const parser *self) {
    json_t *places = NULL, *place = NULL, *offset = NULL;
    for (size_t i = 0; !places && i < self->pair_count; i++)
        if (tsr_text_is(self->pairs[i].key, "DCP_SHARDING_INFO"))
            places = json_loadb(self->pairs[i].text.data, self->pairs[i].text.size, 0, NULL);
    const char *name = NULL;
    size_t axis = 0;
    bool found = false;
    json_object_foreach(places, name, place) {
        json_array_foreach(json_object_get(place, "saved_offsets"), axis, offset) {
            found |= json_integer_value(offset) > 0;
        }
    }
    json_decref(places);
    return found;
}

static void free_parser(parser *self) {
    tsr_arena_free(&self->arena);
    free(self->slots);
    free(self->pairs);
    free(self->scratch.data);
}

/* No file gives a whole tensor's shape, so only the next rank's shows that parts which start at 0 are not all. */
static bool next_rank_holds_later_part(const parser *self) {
    tsr_text name = tsr_text_of(tsr_base_name(self->file->path));
    char *rest = NULL, sibling[NAME_MAX + 1];
    if (!tsr_text_take(&name, "shard-"))
        return false;
    unsigned long rank = strtoul(name.data, &rest, 10);
    (void)snprintf(sibling, sizeof sibling, "shard-%05lu%s", rank + 1, rest);
    tsr_error unheard;
    parser next = {.source = self->source, .err = &unheard};
    bool found = tsr_source_open_sibling(self->source, self->file, sibling, 0, &next.file, &unheard) == TSR_OK &&
                 parse_header(&next) == TSR_OK && holds_later_part(&next);
    free_parser(&next);
    return found;
}

/* ---- Whole files ---- */

static tsr_status read_all(parser *self) {
    TSR_TRY(parse_header(self));
    TSR_TRY(check_tiling(self));
    if (holds_later_part(self) || next_rank_holds_later_part(self))
        tsr_source_forbid_import(self->source, "it has one rank's parts of larger tensors; join the ranks' files with "
                                               "PyTorch's consolidate_safetensors_files");
    tsr_sort(self->pairs, self->pair_count, sizeof(pair), tsr_compare_texts);
    for (size_t i = 0; i < self->pair_count; i++) {
        tsr_text name = self->pairs[i].key;
        if (tsr_text_take(&name, TSR_NOTE_TENSOR))
            TSR_TRY(add_noted(self, &self->pairs[i], name));
        else if (!tsr_text_take(&name, TSR_NOTE_TYPE))
            TSR_TRY(add_key(self, &self->pairs[i]));
    }
    for (size_t i = 0; i < self->slot_count; i++)
        if (self->slots[i].state == PENDING)
            TSR_TRY(add_plain(self, &self->slots[i]));
    return TSR_OK;
}

static tsr_status read_file(tsr_source *source, const tsr_file *file, tsr_error *err) {
    parser self = {.source = source, .file = file, .err = err};
    tsr_status status = read_all(&self);
    free_parser(&self);
    return status;
}

const tsr_format tsr_format_safetensors = {
    .info = {"safetensors", ".safetensors .sft", .writable = true},
    .probe = probe,
    .read = read_file,
    .accepts = tsr_safetensors_accepts,
    .write = tsr_safetensors_write,
    .keeps = TSR_KEEPS_META | TSR_KEEPS_TENSOR_META | TSR_KEEPS_TIES | TSR_KEEPS_SHARD_PLACES,
    .shards = true,
};
