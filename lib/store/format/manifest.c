#include "store/format/manifest.h"

#include "base/hash.h"

enum { MIN_FILE_RECORD = 10 };
enum { FIELD_SAVED = 2, FIELD_HEALED = 4, FIELD_SIDE_FILES = 6 };

tsr_status tsr_take_later_fields(tsr_decoder *in, const char *owner, tsr_bytes *fields, tsr_error *err) {
    *fields = tsr_bytes_of(in->next, in->left);
    for (tsr_field field; tsr_take_field(in, &field);)
        if (tsr_must_understand(field.tag))
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "'%s' uses field %" PRIu64 ", which needs a later tsrdb", owner,
                            field.tag);
    return in->failed ? TSR_FAIL(err, TSR_ERR_CORRUPT, "the record of '%s' is malformed", owner) : TSR_OK;
}

/* Release 0.1 keeps the field while it changes the entries, so the field says which entries it counted. */
static void take_side_file_count(tsr_decoder *in, tsr_manifest *out) {
    tsr_require(in, tsr_take_word(in) == out->contents);
    uint64_t files = tsr_take_at_most(in, out->tensors), bytes = tsr_take_at_most(in, out->logical_bytes);
    if (!in->failed)
        out->side_files = (tsr_side_file_count){true, files, bytes};
}

static void put_side_file_count(tsr_encoder *out, const tsr_manifest *manifest) {
    uint8_t storage[32];
    tsr_encoder body = tsr_encoder_into(storage, sizeof storage);
    tsr_put_word(&body, manifest->contents);
    tsr_put_number(&body, manifest->side_files.files);
    tsr_put_number(&body, manifest->side_files.bytes);
    tsr_put_field(out, FIELD_SIDE_FILES, tsr_encoded(&body));
}

static tsr_status take_fields(tsr_bytes fields, tsr_manifest *out, tsr_error *err) {
    tsr_decoder in = tsr_decode(fields);
    tsr_encoder later = {0};
    out->saved = out->generation;
    for (tsr_field field; tsr_take_field(&in, &field);) {
        tsr_decoder body = tsr_decode(field.body);
        if (field.tag == FIELD_SAVED)
            out->saved = tsr_take_number(&body);
        else if (field.tag == FIELD_HEALED)
            out->healed = tsr_take_number(&body);
        else if (field.tag == FIELD_SIDE_FILES)
            take_side_file_count(&body, out);
        else
            tsr_put_field(&later, field.tag, field.body);
    }
    out->fields = later.data;
    out->fields_size = later.size;
    return tsr_encoder_status(&later, err);
}

tsr_status tsr_manifest_decode(tsr_bytes encoded, tsr_manifest *out, tsr_error *err) {
    *out = (tsr_manifest){0};
    tsr_decoder in = tsr_decode(encoded);
    tsr_bytes name = tsr_take_raw(&in, tsr_take_at_most(&in, TSR_MAX_NAME));
    memcpy(out->name, name.data, name.size);
    tsr_require(&in, name.size > 0 && strlen(out->name) == name.size);
    out->generation = tsr_take_number(&in);
    out->modified = tsr_take_at_most(&in, INT64_MAX);
    out->tensors = tsr_take_number(&in);
    out->logical_bytes = tsr_take_number(&in);
    out->contents = tsr_take_word(&in);
    out->meta = tsr_take_extent(&in);

    out->layer_count = tsr_take_at_most(&in, TSR_MAX_LAYERS);
    for (tsr_layer *layer = out->layers; layer < out->layers + out->layer_count; layer++) {
        layer->id = tsr_take_word(&in);
        layer->size = tsr_take_number(&in);
        layer->digest = tsr_take_word(&in);
        layer->entries = tsr_take_number(&in);
    }

    size_t file_count = tsr_take_at_most(&in, in.left / MIN_FILE_RECORD);
    TSR_TRY(tsr_reserve(&out->files, &out->file_capacity, file_count, sizeof *out->files, err));
    for (size_t i = 0; i < file_count; i++) {
        tsr_file_use *file = &out->files[out->file_count++];
        file->id = tsr_take_word(&in);
        file->size = tsr_take_at_most(&in, INT64_MAX);
        file->used = tsr_take_number(&in);
        tsr_require(&in, i == 0 || file->id > file[-1].id);
    }

    tsr_bytes fields;
    TSR_TRY(tsr_take_later_fields(&in, out->name, &fields, err));
    return take_fields(fields, out, err);
}

void tsr_manifest_encode(tsr_encoder *out, const tsr_manifest *manifest) {
    tsr_put_bytes(out, tsr_string_bytes(manifest->name));
    tsr_put_number(out, manifest->generation);
    tsr_put_number(out, manifest->modified);
    tsr_put_number(out, manifest->tensors);
    tsr_put_number(out, manifest->logical_bytes);
    tsr_put_word(out, manifest->contents);
    tsr_put_extent(out, &manifest->meta);
    tsr_put_number(out, manifest->layer_count);
    for (size_t i = 0; i < manifest->layer_count; i++) {
        tsr_put_word(out, manifest->layers[i].id);
        tsr_put_number(out, manifest->layers[i].size);
        tsr_put_word(out, manifest->layers[i].digest);
        tsr_put_number(out, manifest->layers[i].entries);
    }
    tsr_put_number(out, manifest->file_count);
    for (size_t i = 0; i < manifest->file_count; i++) {
        tsr_put_word(out, manifest->files[i].id);
        tsr_put_number(out, manifest->files[i].size);
        tsr_put_number(out, manifest->files[i].used);
    }
    tsr_put_number_field(out, FIELD_SAVED, manifest->saved);
    if (manifest->healed)
        tsr_put_number_field(out, FIELD_HEALED, manifest->healed);
    if (manifest->side_files.known)
        put_side_file_count(out, manifest);
    tsr_put_raw(out, manifest->fields, manifest->fields_size);
}

void tsr_manifest_free(tsr_manifest *manifest) {
    free(manifest->files);
    free(manifest->fields);
    manifest->files = NULL;
    manifest->fields = NULL;
    manifest->file_count = manifest->file_capacity = manifest->fields_size = 0;
}

void tsr_manifest_push(tsr_manifest *manifest, const tsr_layer *layer) {
    memmove(manifest->layers + 1, manifest->layers, manifest->layer_count++ * sizeof *layer);
    manifest->layers[0] = *layer;
}

size_t tsr_manifest_file_position(const tsr_manifest *manifest, uint64_t id) {
    size_t low = 0;
    for (size_t high = manifest->file_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (manifest->files[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

tsr_file_use *tsr_manifest_file(const tsr_manifest *manifest, uint64_t id) {
    size_t at = tsr_manifest_file_position(manifest, id);
    return at < manifest->file_count && manifest->files[at].id == id ? &manifest->files[at] : NULL;
}

void tsr_manifest_forget_unused(tsr_manifest *manifest) {
    size_t kept = 0;
    for (size_t i = 0; i < manifest->file_count; i++)
        if (manifest->files[i].used > 0)
            manifest->files[kept++] = manifest->files[i];
    manifest->file_count = kept;
}

tsr_collection_info tsr_manifest_info(const tsr_manifest *manifest) {
    tsr_side_file_count side = manifest->side_files.known ? manifest->side_files : (tsr_side_file_count){0};
    return (tsr_collection_info){.name = manifest->name,
                                 .generation = manifest->generation,
                                 .modified = (int64_t)manifest->modified,
                                 .tensors = manifest->tensors - side.files,
                                 .logical_bytes = manifest->logical_bytes - side.bytes,
                                 .side_files = side.files,
                                 .side_file_bytes = side.bytes};
}

uint64_t tsr_contents_term(tsr_bytes name, const tsr_header *header) {
    uint8_t storage[2 * TSR_MAX_HEADER];
    tsr_encoder out = tsr_encoder_into(storage, sizeof storage);
    tsr_put_bytes(&out, name);
    tsr_put_word(&out, header->dtype);
    tsr_put_word(&out, header->rank);
    tsr_put_raw(&out, header->shape, header->rank * sizeof header->shape[0]);
    for (uint32_t i = 0; i < header->part_count; i++) {
        tsr_put_word(&out, header->roles[i]);
        tsr_put_word(&out, header->parts[i].digest);
    }
    tsr_put_raw(&out, header->fields.data, header->fields.size);
    return tsr_hash(out.data, out.size);
}
