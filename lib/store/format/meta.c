#include "store/format/meta.h"

#include "tensor/value_width.h"

enum { WORD = sizeof(uint64_t), VALUE_PREFIX = 2 * WORD, IS_ARRAY = 1 << 8 };

/* The directory has one row for each key. Offsets count from the start of the metadata. */
typedef struct {
    uint64_t key_at, key_size, value_at, value_size;
} directory_row;

static bool string_ends_fit(const tsr_value *array) {
    if (array->count > array->size / WORD)
        return false;
    uint64_t end = 0;
    for (uint64_t i = 0; i < array->count; i++) {
        uint64_t next = tsr_load_word((const uint8_t *)array->data + i * WORD);
        if (next < end)
            return false;
        end = next;
    }
    return end == array->size - array->count * WORD;
}

/* A type from a later release has no rule here, and passes. */
static bool size_fits_type(const tsr_value *value) {
    if (value->type == TSR_VALUE_STRING)
        return !value->is_array || string_ends_fit(value);
    if (value->type == TSR_VALUE_BYTES || value->type == TSR_VALUE_JSON)
        return !value->is_array;
    size_t item = tsr_value_width(value->type);
    if (item == 0)
        return true;
    return value->size % item == 0 && value->size / item == (value->is_array ? value->count : 1);
}

tsr_status tsr_value_encode(tsr_encoder *out, const char *key, const tsr_value *value, tsr_error *err) {
    if (value->type < TSR_VALUE_BOOL || value->type > TSR_VALUE_JSON)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "metadata '%s' has the unknown type %d", key, (int)value->type);
    if ((!value->data && value->size > 0) || !size_fits_type(value))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "metadata '%s': %zu bytes do not fit its type and count", key,
                        value->size);
    tsr_put_word(out, (uint64_t)value->type | (value->is_array ? IS_ARRAY : 0));
    tsr_put_word(out, value->is_array ? value->count : 1);
    tsr_put_raw(out, value->data, value->size);
    TSR_TRY(tsr_encoder_status(out, err));
    if (value->type == TSR_VALUE_BOOL)
        for (size_t i = out->size - value->size; i < out->size; i++)
            out->data[i] = out->data[i] != 0;
    return TSR_OK;
}

tsr_value tsr_value_decode(tsr_bytes encoded) {
    uint64_t type = tsr_load_word(encoded.data);
    return (tsr_value){.type = (tsr_value_type)(type & 0xFF),
                       .is_array = (type & IS_ARRAY) != 0,
                       .count = tsr_load_word(encoded.data + WORD),
                       .data = encoded.data + VALUE_PREFIX,
                       .size = encoded.size - VALUE_PREFIX};
}

bool tsr_value_is_sound(tsr_bytes encoded) {
    if (encoded.size < VALUE_PREFIX)
        return false;
    tsr_value value = tsr_value_decode(encoded);
    return size_fits_type(&value);
}

static directory_row row_at(const tsr_meta *meta, size_t index) {
    directory_row row;
    memcpy(&row, (const uint8_t *)meta->encoded + WORD + index * sizeof row, sizeof row);
    return row;
}

tsr_pair tsr_meta_pair(const tsr_meta *meta, size_t index) {
    const uint8_t *base = meta->encoded;
    directory_row row = row_at(meta, index);
    return (tsr_pair){{base + row.key_at, row.key_size}, {base + row.value_at, row.value_size}};
}

static bool holds_terminated(tsr_bytes encoded, uint64_t at, uint64_t size) {
    return at < encoded.size && size < encoded.size - at && at % WORD == 0 && encoded.data[at + size] == 0;
}

bool tsr_meta_open(tsr_bytes encoded, tsr_meta *out) {
    *out = (tsr_meta){0};
    if (encoded.size < WORD)
        return encoded.size == 0;
    tsr_meta meta = {.count = tsr_load_word(encoded.data), .encoded = encoded.data};
    if (meta.count > (encoded.size - WORD) / sizeof(directory_row))
        return false;
    for (size_t i = 0; i < meta.count; i++) {
        directory_row row = row_at(&meta, i);
        if (!holds_terminated(encoded, row.key_at, row.key_size) ||
            !holds_terminated(encoded, row.value_at, row.value_size))
            return false;
        tsr_pair entry = tsr_meta_pair(&meta, i);
        if (memchr(entry.key.data, 0, entry.key.size) || !tsr_value_is_sound(entry.value) ||
            (i > 0 && tsr_bytes_compare(tsr_meta_pair(&meta, i - 1).key, entry.key) >= 0))
            return false;
    }
    *out = meta;
    return true;
}

typedef struct {
    const tsr_meta *before;
    const tsr_pair *edits;
    size_t edit_count, next_old, next_edit;
} edited_meta;

static bool next_entry(edited_meta *walk, tsr_pair *entry) {
    for (;;) {
        bool old_left = walk->next_old < walk->before->count, edit_left = walk->next_edit < walk->edit_count;
        if (!old_left && !edit_left)
            return false;
        int order = old_left ? -1 : 1;
        if (old_left)
            *entry = tsr_meta_pair(walk->before, walk->next_old);
        if (old_left && edit_left)
            order = tsr_bytes_compare(entry->key, walk->edits[walk->next_edit].key);
        walk->next_old += order <= 0;
        if (order >= 0)
            *entry = walk->edits[walk->next_edit++];
        if (entry->value.size > 0)
            return true;
    }
}

static uint64_t put_terminated(tsr_encoder *out, tsr_bytes bytes) {
    uint64_t at = out->size;
    tsr_put_raw(out, bytes.data, bytes.size);
    tsr_put_raw(out, NULL, WORD - bytes.size % WORD);
    return at;
}

void tsr_meta_encode(tsr_encoder *out, const tsr_meta *before, const tsr_pair *edits, size_t count) {
    const edited_meta start = {.before = before, .edits = edits, .edit_count = count};
    tsr_pair entry;
    size_t entries = 0;
    for (edited_meta walk = start; next_entry(&walk, &entry);)
        entries++;
    if (entries == 0)
        return;
    tsr_put_word(out, entries);
    tsr_put_raw(out, NULL, entries * sizeof(directory_row));
    size_t row_offset = WORD;
    for (edited_meta walk = start; next_entry(&walk, &entry); row_offset += sizeof(directory_row)) {
        directory_row row = {.key_size = entry.key.size, .value_size = entry.value.size};
        row.key_at = put_terminated(out, entry.key);
        row.value_at = put_terminated(out, entry.value);
        if (!out->failed)
            memcpy(out->data + row_offset, &row, sizeof row);
    }
}

bool tsr_meta_at(const tsr_meta *meta, size_t index, const char **key, tsr_value *value) {
    if (!meta || index >= meta->count)
        return false;
    tsr_pair entry = tsr_meta_pair(meta, index);
    if (key)
        *key = (const char *)entry.key.data;
    if (value)
        *value = tsr_value_decode(entry.value);
    return true;
}

bool tsr_meta_get(const tsr_meta *meta, const char *key, tsr_value *value) {
    for (size_t low = 0, high = meta && key ? meta->count : 0; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = tsr_bytes_compare(tsr_string_bytes(key), tsr_meta_pair(meta, middle).key);
        if (order == 0)
            return tsr_meta_at(meta, middle, NULL, value);
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return false;
}

const char *tsr_value_string_at(const tsr_value *array, uint64_t index, size_t *size) {
    if (!array || array->type != TSR_VALUE_STRING || !array->is_array || index >= array->count)
        return NULL;
    const char *ends = array->data;
    uint64_t begin = index ? tsr_load_word(ends + (index - 1) * WORD) : 0;
    if (size)
        *size = tsr_load_word(ends + index * WORD) - begin;
    return ends + array->count * WORD + begin;
}
