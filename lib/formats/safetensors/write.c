#include "formats/safetensors/write.h"

#include <stdio.h>

#include "formats/safetensors/note.h"
#include "formats/safetensors/types.h"
#include "formats/syntax/json.h"
#include "formats/syntax/message.h"
#include "formats/syntax/value_text.h"

tsr_status tsr_safetensors_accepts(const char *name, const tsr_tensor *header, tsr_error *err) {
    if (!tsr_safetensors_carrier(header))
        return TSR_ERR_DTYPE;
    if (strcmp(name, TSR_SAFETENSORS_METADATA) == 0)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "the format reserves that name");
    if (!header->quant && !tsr_fills_whole_bytes(header->dtype, header->rank, header->shape))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "its values end inside a byte");
    return TSR_OK;
}

/* ---- The plan ---- */

typedef enum { PART_VALUES, PART_SCALES, PART_ZERO_POINTS } part;

static const char *const suffixes[] = {"", TSR_SUFFIX_SCALES, TSR_SUFFIX_ZERO_POINTS};

/* A tensor of the file: an item, or one of its arrays of parameters. */
typedef struct {
    size_t item;
    uint64_t size;
    uint32_t shard;
    uint8_t part;
    uint8_t row; /* In tsr_safetensors_dtypes. */
    bool has_note;
} piece;

typedef struct {
    tsr_export_job *job;
    piece *pieces;
    size_t count, capacity, quantized;
    uint32_t shards;
    uint64_t total_size;
    bool has_notes;

    tsr_staged_file *output;
    size_t members, keys; /* Written so far: of the header, and of its metadata. */
    tsr_buffer key, text;
    tsr_error *err;
} writer;

static tsr_status join(writer *self, const char *first, const char *second) {
    self->key.size = 0;
    TSR_TRY(tsr_buffer_append(&self->key, first, strlen(first), self->err));
    return tsr_buffer_append(&self->key, second, strlen(second), self->err);
}

static tsr_status plan_piece(writer *self, size_t index, const tsr_item *item, part which) {
    const tsr_tensor *tensor = item->tensor;
    const tsr_safetensors_dtype *row = tsr_safetensors_carrier(tensor);
    piece planned = {.item = index, .size = tensor->size, .part = (uint8_t)which};
    if (which == PART_VALUES) {
        self->has_notes |= planned.has_note = tsr_tensor_needs_note(item, row->dtype);
    } else {
        row = tsr_safetensors_row_of(which == PART_SCALES ? tensor->quant->scale_dtype : tensor->quant->zero_dtype);
        planned.size = tensor->quant->count * tsr_dtype_describe(row->dtype)->unit_bytes;
        TSR_TRY(join(self, item->name, suffixes[which]));
        if (tsr_export_has(self->job, self->key.data))
            return TSR_FAIL(self->err, TSR_ERR_QUANT,
                            "the parameters of tensor '%s' need the name '%s', which is taken; --dequantize needs none",
                            item->name, self->key.data);
    }
    planned.row = (uint8_t)(row - tsr_safetensors_dtypes);
    TSR_TRY(tsr_reserve(&self->pieces, &self->capacity, self->count + 1, sizeof planned, self->err));
    self->pieces[self->count++] = planned;
    self->total_size += planned.size;
    return TSR_OK;
}

static int compare_pieces(const void *left, const void *right) {
    const piece *a = left, *b = right;
    int order = a->shard != b->shard ? tsr_compare_numbers(a->shard, b->shard) : a->row - b->row;
    order = order ? order : tsr_compare_numbers(a->item, b->item);
    return order ? order : a->part - b->part;
}

/* Fills shards in order of names. A tensor stays with its parameters, and one that is too large gets its own shard. */
static tsr_status plan(writer *self) {
    uint64_t filled = 0;
    self->shards = 1;
    for (size_t index = 0; index < self->job->count; index++) {
        const tsr_item *item = NULL;
        TSR_TRY(tsr_export_item(self->job, index, &item, self->err));
        const tsr_quant *quant = item->tensor->quant;
        part last = !quant ? PART_VALUES : quant->scheme == TSR_SCHEME_AFFINE ? PART_ZERO_POINTS : PART_SCALES;
        size_t first = self->count;
        uint64_t before = self->total_size;
        for (part which = PART_VALUES; which <= last; which++)
            TSR_TRY(plan_piece(self, index, item, which));
        self->quantized += quant != NULL;

        uint64_t size = self->total_size - before;
        if (self->job->shard_size > 0 && filled > 0 && size > 0 && filled + size > self->job->shard_size) {
            self->shards++;
            filled = 0;
        }
        filled += size;
        while (first < self->count)
            self->pieces[first++].shard = self->shards - 1;
    }
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; tsr_export_meta_at(&self->job->meta, i, &key, &value); i++) {
        if (!strncmp(key, TSR_NOTE_TYPE, strlen(TSR_NOTE_TYPE)) ||
            !strncmp(key, TSR_NOTE_TENSOR, strlen(TSR_NOTE_TENSOR)))
            return TSR_FAIL(self->err, TSR_ERR_UNSUPPORTED, "the metadata key '%s' is reserved in safetensors", key);
        self->has_notes |= !tsr_value_is_text(&value);
    }
    return TSR_OK;
}

/* ---- One file ---- */

static tsr_status write_pair(writer *self, const char *prefix, const char *key, const char *text, size_t size) {
    tsr_sink sink = tsr_staged_sink(self->output);
    TSR_TRY(tsr_sink_printf(sink, self->err, "%s", self->keys++ ? "," : "\"" TSR_SAFETENSORS_METADATA "\":{"));
    TSR_TRY(join(self, prefix, key));
    TSR_TRY(tsr_json_write_string(sink, self->key.data, self->key.size, self->err));
    TSR_TRY(tsr_staged_write(self->output, ":", 1, self->err));
    return tsr_json_write_string(sink, text, size, self->err);
}

/* Every shard has the string keys, as on the Hub. Typed ones, among them whole vocabularies, are only in the first. */
static tsr_status write_collection_meta(writer *self, bool is_first) {
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; tsr_export_meta_at(&self->job->meta, i, &key, &value); i++) {
        tsr_value_label label;
        if (!is_first && !tsr_value_is_text(&value))
            continue;
        TSR_TRY(tsr_value_to_text(&value, &label, &self->text, self->err));
        TSR_TRY(write_pair(self, "", key, self->text.data, self->text.size));
        if (!tsr_value_is_text(&value))
            TSR_TRY(write_pair(self, TSR_NOTE_TYPE, key, label.text, strlen(label.text)));
    }
    /* transformers takes a file without metadata, but not one whose metadata lacks `format`. */
    if (self->has_notes && !tsr_export_meta_get(&self->job->meta, "format", &value)) {
        TSR_TRY(write_pair(self, "", "format", "pt", 2));
        TSR_TRY(write_pair(self, TSR_NOTE_TYPE, "format", TSR_NOTE_ADDED, strlen(TSR_NOTE_ADDED)));
    }
    return TSR_OK;
}

static tsr_status write_metadata(writer *self, const piece *pieces, size_t count) {
    self->keys = 0;
    TSR_TRY(write_collection_meta(self, pieces == self->pieces));
    for (size_t i = 0; i < count; i++) {
        const tsr_item *item = NULL;
        if (!pieces[i].has_note)
            continue;
        TSR_TRY(tsr_export_item(self->job, pieces[i].item, &item, self->err));
        self->text.size = 0;
        TSR_TRY(tsr_tensor_note_write(item, tsr_buffer_sink(&self->text), self->err));
        TSR_TRY(write_pair(self, TSR_NOTE_TENSOR, item->name, self->text.data, self->text.size));
    }
    self->members = self->keys > 0;
    return tsr_staged_write(self->output, "}", self->members, self->err);
}

/* Parameters have the shape of their grid of blocks, so that other tools can broadcast them. */
static uint32_t shape_of(const piece *planned, const tsr_tensor *tensor, uint64_t *shape) {
    if (planned->part == PART_VALUES && tsr_safetensors_is_flattened(tensor)) {
        shape[0] = tensor->size;
        return 1;
    }
    const uint64_t *block = planned->part == PART_VALUES ? NULL : tensor->quant->block;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        shape[axis] = !block ? tensor->shape[axis] : block[axis] ? tsr_ceil_div(tensor->shape[axis], block[axis]) : 1;
    return planned->part == PART_VALUES || block ? tensor->rank : 0;
}

static tsr_status write_description(writer *self, const piece *planned, uint64_t offset) {
    tsr_sink sink = tsr_staged_sink(self->output);
    const tsr_item *item = NULL;
    uint64_t shape[TSR_MAX_RANK];
    TSR_TRY(tsr_export_item(self->job, planned->item, &item, self->err));
    TSR_TRY(join(self, item->name, suffixes[planned->part]));
    TSR_TRY(tsr_staged_write(self->output, ",", self->members++ > 0, self->err));
    TSR_TRY(tsr_json_write_string(sink, self->key.data, self->key.size, self->err));
    TSR_TRY(
        tsr_sink_printf(sink, self->err, ":{\"dtype\":\"%s\",\"shape\":", tsr_safetensors_dtypes[planned->row].name));
    TSR_TRY(tsr_json_write_numbers(sink, shape, shape_of(planned, item->tensor, shape), self->err));
    return tsr_sink_printf(sink, self->err, ",\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset,
                           offset + planned->size);
}

static tsr_status write_header(writer *self, const piece *pieces, size_t count) {
    uint64_t size = 0, offset = 0;
    TSR_TRY(tsr_staged_write(self->output, &size, sizeof size, self->err));
    TSR_TRY(tsr_staged_write(self->output, "{", 1, self->err));
    TSR_TRY(write_metadata(self, pieces, count));
    for (size_t i = 0; i < count; offset += pieces[i++].size)
        TSR_TRY(write_description(self, &pieces[i], offset));
    TSR_TRY(tsr_staged_write(self->output, "}       ", sizeof size - tsr_staged_size(self->output) % 8, self->err));
    size = tsr_staged_size(self->output) - sizeof size;
    if (size > TSR_SAFETENSORS_MAX_HEADER)
        return TSR_FAIL(self->err, TSR_ERR_LIMIT,
                        "the header would have %" PRIu64 " bytes, and safetensors allows %d; --shard-size splits it",
                        size, TSR_SAFETENSORS_MAX_HEADER);
    return tsr_staged_patch(self->output, 0, &size, sizeof size, self->err);
}

static tsr_status write_file(writer *self, const char *name, const piece *pieces, size_t count) {
    TSR_TRY(tsr_export_create(self->job, name, &self->output, self->err));
    TSR_TRY(write_header(self, pieces, count));
    for (size_t i = 0; i < count; i++) {
        const tsr_item *item = NULL;
        TSR_TRY(tsr_export_item(self->job, pieces[i].item, &item, self->err));
        const tsr_quant *quant = item->tensor->quant;
        if (pieces[i].part == PART_VALUES)
            TSR_TRY(tsr_export_payload(self->job, tsr_staged_sink(self->output), self->err));
        else
            TSR_TRY(tsr_staged_write(self->output, pieces[i].part == PART_SCALES ? quant->scales : quant->zero_points,
                                     pieces[i].size, self->err));
    }
    return tsr_staged_finish(self->output, self->err);
}

/* ---- Shards ---- */

typedef struct {
    char text[512]; /* Longer than a file system allows, so that one that is cut short is still refused. */
} file_name;

static file_name shard_name(const writer *self, uint32_t shard) {
    const char *whole = self->job->file_name, *dot = strrchr(whole, '.');
    int stem = (int)tsr_min(dot ? (size_t)(dot - whole) : strlen(whole), 256);
    file_name name;
    (void)snprintf(name.text, sizeof name.text, "%.*s-%05" PRIu32 "-of-%05" PRIu32 "%.200s", stem, whole, shard + 1,
                   self->shards, whole + stem);
    return name;
}

static tsr_status write_index(writer *self) {
    if (!tsr_is_utf8(self->job->file_name, strlen(self->job->file_name)))
        return TSR_FAIL(self->err, TSR_ERR_ARGUMENT, "an index cannot name files whose names are not UTF-8");
    TSR_TRY(join(self, self->job->file_name, ".index.json"));
    TSR_TRY(tsr_export_create(self->job, self->key.data, &self->output, self->err));
    tsr_sink sink = tsr_staged_sink(self->output);
    TSR_TRY(tsr_sink_printf(sink, self->err,
                            "{\n  \"metadata\": {\n    \"total_size\": %" PRIu64 "\n  },\n  \"weight_map\": {",
                            self->total_size));
    for (size_t i = 0; i < self->count; i++) {
        const tsr_item *item = NULL;
        file_name shard = shard_name(self, self->pieces[i].shard);
        TSR_TRY(tsr_export_item(self->job, self->pieces[i].item, &item, self->err));
        TSR_TRY(join(self, item->name, suffixes[self->pieces[i].part]));
        TSR_TRY(tsr_sink_printf(sink, self->err, "%s\n    ", i ? "," : ""));
        TSR_TRY(tsr_json_write_string(sink, self->key.data, self->key.size, self->err));
        TSR_TRY(tsr_staged_write(self->output, ": ", 2, self->err));
        TSR_TRY(tsr_json_write_string(sink, shard.text, strlen(shard.text), self->err));
    }
    TSR_TRY(tsr_sink_printf(sink, self->err, "\n  }\n}\n"));
    return tsr_export_supersede(self->job, self->job->file_name, self->err);
}

static tsr_status write_all(writer *self) {
    TSR_TRY(plan(self));
    if (self->quantized > 0)
        tsr_export_remark(self->job,
                          "the parameters of %zu quantized tensor%s go beside the stored numbers, where only tsrdb "
                          "applies them, and other loaders would take the integers for weights; --dequantize writes "
                          "plain floats",
                          self->quantized, tsr_plural(self->quantized));
    if (self->shards > 1)
        TSR_TRY(write_index(self));
    tsr_sort(self->pieces, self->count, sizeof(piece), compare_pieces);
    if (self->shards == 1)
        return write_file(self, self->job->file_name, self->pieces, self->count);
    for (size_t first = 0, end = 0; first < self->count; first = end) {
        while (end < self->count && self->pieces[end].shard == self->pieces[first].shard)
            end++;
        TSR_TRY(write_file(self, shard_name(self, self->pieces[first].shard).text, &self->pieces[first], end - first));
    }
    return TSR_OK;
}

tsr_status tsr_safetensors_write(tsr_export_job *job, tsr_error *err) {
    writer self = {.job = job, .err = err};
    tsr_status status = write_all(&self);
    free(self.pieces);
    free(self.key.data);
    free(self.text.data);
    return status;
}
