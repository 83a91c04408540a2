#include "store/format/entry.h"

#include "store/format/names.h"

enum { PART_BLOCK_SHIFT = 18 };

_Static_assert(TSR_PART_BLOCK == 1 << PART_BLOCK_SHIFT && TSR_ENTRY_PARTS == TSR_MAX_PARTS,
               "as the public header says");

tsr_status tsr_part_of_extent(const tsr_extent *extent, uint32_t role, tsr_part *out, tsr_error *err) {
    if (extent->hash != TSR_HASH_XXH3_64 || extent->block_shift != PART_BLOCK_SHIFT)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "data file %016" PRIx64 " has checksums of a later tsrdb",
                        extent->file);
    *out = (tsr_part){.size = extent->size,
                      .digest = extent->digest,
                      .role = role,
                      .dtype = TSR_DTYPE_U8,
                      .place = {extent->file, extent->offset, extent->first_block}};
    return TSR_OK;
}

tsr_extent tsr_extent_of_part(const tsr_part *part) {
    return (tsr_extent){.size = part->size,
                        .file = part->place[0],
                        .offset = part->place[1],
                        .digest = part->digest,
                        .first_block = part->place[2],
                        .hash = TSR_HASH_XXH3_64,
                        .block_shift = PART_BLOCK_SHIFT};
}

static tsr_dtype dtype_of_part(const tsr_header *header, const tsr_header_details *details, uint32_t role) {
    if (role == TSR_ROLE_SCALES && details->quantized)
        return details->quant.scale_dtype;
    if (role == TSR_ROLE_ZERO_POINTS && details->quantized)
        return details->quant.zero_dtype;
    return role == TSR_ROLE_PAYLOAD ? (tsr_dtype)header->dtype : TSR_DTYPE_U8;
}

tsr_status tsr_entry_of_header(const char *name, const tsr_header *header, tsr_entry_storage *storage, tsr_entry *out,
                               tsr_error *err) {
    tsr_header_details details;
    TSR_TRY(tsr_header_explain(header, name, &details, err));
    tsr_encoder form = tsr_encoder_into(storage->bytes, sizeof storage->bytes);
    tsr_put_number(&form, header->dtype);
    tsr_put_number(&form, header->rank);
    for (uint32_t i = 0; i < header->rank; i++)
        tsr_put_number(&form, header->shape[i]);
    tsr_header_put_retied_fields(&form, header, 0);
    out->name = name;
    out->form = form.data;
    out->form_size = form.size;
    out->tie_group = details.tie_group;
    out->part_count = header->part_count;
    for (uint32_t i = 0; i < header->part_count; i++) {
        TSR_TRY(tsr_part_of_extent(&header->parts[i], header->roles[i], &out->parts[i], err));
        out->parts[i].dtype = dtype_of_part(header, &details, header->roles[i]);
    }
    return TSR_OK;
}

static bool take_form(const tsr_entry *entry, tsr_header *out) {
    tsr_decoder in = tsr_decode(tsr_bytes_of(entry->form, entry->form_size));
    out->dtype = (uint32_t)tsr_take_at_most(&in, TSR_DTYPE_LIMIT);
    out->rank = (uint32_t)tsr_take_at_most(&in, TSR_MAX_RANK);
    for (uint32_t i = 0; i < out->rank; i++)
        out->shape[i] = tsr_take_number(&in);
    out->fields = tsr_bytes_of(in.next, in.left);
    for (tsr_field field; tsr_take_field(&in, &field);)
        continue;
    return !in.failed && entry->form_size <= TSR_MAX_HEADER;
}

static bool take_parts(const tsr_entry *entry, tsr_header *out) {
    if (entry->part_count > TSR_MAX_PARTS)
        return false;
    out->part_count = entry->part_count;
    for (uint32_t i = 0; i < entry->part_count; i++) {
        const tsr_part *part = &entry->parts[i];
        if (part->size == 0 || part->size > TSR_MAX_EXTENT || (i > 0 && part->role <= part[-1].role))
            return false;
        out->roles[i] = part->role;
        out->parts[i] = tsr_extent_of_part(&(tsr_part){.size = part->size, .digest = part->digest});
    }
    return true;
}

tsr_status tsr_header_of_entry(const tsr_entry *entry, tsr_entry_storage *storage, tsr_header *out,
                               tsr_header_details *details, tsr_error *err) {
    if (tsr_check_tensor_name(entry->name, NULL) != TSR_OK || !take_form(entry, out) || !take_parts(entry, out))
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "the header of '%.*s' is malformed", TSR_MAX_NAME, entry->name);
    tsr_encoder fields = tsr_encoder_into(storage->bytes, sizeof storage->bytes);
    tsr_header_put_retied_fields(&fields, out, entry->tie_group);
    out->fields = tsr_encoded(&fields);
    return tsr_header_explain(out, entry->name, details, err);
}
