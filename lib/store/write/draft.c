#include "store/write/draft.h"

tsr_status tsr_drafts_get(tsr_drafts *drafts, const char *collection, tsr_draft **out, tsr_error *err) {
    tsr_bytes name = tsr_string_bytes(collection);
    if (tsr_table_read(&drafts->by_name, name, out, sizeof(tsr_draft *)))
        return TSR_OK;
    TSR_TRY(tsr_reserve(&drafts->items, &drafts->capacity, drafts->count + 1, sizeof(tsr_draft *), err));
    tsr_draft *draft = calloc(1, sizeof *draft);
    if (!draft || tsr_table_set(&drafts->by_name, name, tsr_bytes_of(&draft, sizeof(tsr_draft *)), NULL) != TSR_OK) {
        free(draft);
        return tsr_out_of_memory(err);
    }
    draft->name = tsr_name_of(name);
    *out = drafts->items[drafts->count++] = draft;
    return TSR_OK;
}

void tsr_drafts_free(tsr_drafts *drafts) {
    for (size_t i = 0; i < drafts->count; i++) {
        tsr_draft_clear(drafts->items[i]);
        free(drafts->items[i]);
    }
    free(drafts->items);
    tsr_table_clear(&drafts->by_name);
}

void tsr_draft_create(tsr_draft *draft) {
    draft->creates = true;
    draft->dropped = false;
}

void tsr_draft_clear(tsr_draft *draft) {
    tsr_table_clear(&draft->tensors);
    tsr_table_clear(&draft->meta);
    tsr_table_clear(&draft->merges);
    tsr_table_clear(&draft->last_edits);
    free(draft->edit_log.data);
    draft->edit_log = (tsr_encoder){0};
    draft->cleared = true;
    tsr_draft_create(draft);
}

void tsr_draft_drop(tsr_draft *draft) {
    tsr_draft_clear(draft);
    draft->creates = false;
    draft->dropped = true;
}

tsr_status tsr_draft_expect(tsr_draft *draft, uint64_t generation, tsr_error *err) {
    if (draft->expects && draft->expected_generation != generation)
        return TSR_FAIL(err, TSR_ERR_CONFLICT,
                        "collection '%s' is expected at both generation %" PRIu64 " and %" PRIu64, draft->name.text,
                        draft->expected_generation, generation);
    draft->expects = true;
    draft->expected_generation = generation;
    return TSR_OK;
}

static uint64_t last_edit(const tsr_draft *draft, tsr_bytes name) {
    uint64_t place = 0;
    tsr_table_read(&draft->last_edits, name, &place, sizeof place);
    return place;
}

/* Zeroes a key's value in place, which cannot fail. */
static void forget(tsr_table *table, tsr_bytes key) {
    tsr_bytes value;
    if (tsr_table_get(table, key, &value))
        memset((void *)value.data, 0, value.size);
}

tsr_status tsr_draft_set(tsr_draft *draft, tsr_bytes name, tsr_bytes header, tsr_error *err) {
    TSR_TRY(tsr_table_set(&draft->tensors, name, header, err));
    forget(&draft->last_edits, name);
    return TSR_OK;
}

tsr_status tsr_draft_set_meta(tsr_draft *draft, tsr_bytes key, tsr_bytes value, tsr_error *err) {
    TSR_TRY(tsr_table_set(&draft->meta, key, value, err));
    forget(&draft->merges, key);
    return TSR_OK;
}

tsr_status tsr_draft_add_edit(tsr_draft *draft, tsr_bytes name, tsr_pair edit, tsr_error *err) {
    uint64_t place = draft->edit_log.size + 1;
    tsr_put_number(&draft->edit_log, last_edit(draft, name));
    tsr_put_bytes(&draft->edit_log, edit.key);
    tsr_put_bytes(&draft->edit_log, edit.value);
    TSR_TRY(tsr_encoder_status(&draft->edit_log, err));
    return tsr_table_set(&draft->last_edits, name, TSR_BYTES_OF(place), err);
}

tsr_status tsr_draft_take_edits(tsr_draft *draft, tsr_bytes name, tsr_table *edits, tsr_error *err) {
    for (uint64_t place = last_edit(draft, name); place != 0;) {
        tsr_decoder in = tsr_decode(tsr_encoded(&draft->edit_log));
        tsr_take_raw(&in, place - 1);
        place = tsr_take_number(&in);
        tsr_bytes key = tsr_take_bytes(&in), value = tsr_take_bytes(&in);
        if (!tsr_table_get(edits, key, NULL))
            TSR_TRY(tsr_table_set(edits, key, value, err));
    }
    forget(&draft->last_edits, name);
    return TSR_OK;
}

tsr_status tsr_draft_stage(tsr_draft *draft, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    uint8_t storage[TSR_MAX_HEADER];
    tsr_encoder encoded = tsr_encoder_into(storage, sizeof storage);
    tsr_header_encode(&encoded, header);
    TSR_TRY(tsr_encoder_status(&encoded, err));
    TSR_TRY(tsr_draft_set(draft, name, tsr_encoded(&encoded), err));
    tsr_draft_create(draft);
    return TSR_OK;
}
