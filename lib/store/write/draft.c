#include "store/write/draft.h"

tsr_status tsr_drafts_get(tsr_drafts *drafts, const char *collection, tsr_draft **out, tsr_error *err) {
    for (size_t i = drafts->count; i-- > 0;) {
        *out = drafts->items[i];
        if (strcmp((*out)->name.text, collection) == 0)
            return TSR_OK;
    }
    TSR_TRY(tsr_reserve(&drafts->items, &drafts->capacity, drafts->count + 1, sizeof(tsr_draft *), err));
    if (!(*out = calloc(1, sizeof **out)))
        return tsr_out_of_memory(err);
    (*out)->name = tsr_name_of(tsr_string_bytes(collection));
    drafts->items[drafts->count++] = *out;
    return TSR_OK;
}

void tsr_drafts_free(tsr_drafts *drafts) {
    for (size_t i = 0; i < drafts->count; i++) {
        tsr_draft_clear(drafts->items[i]);
        free(drafts->items[i]);
    }
    free(drafts->items);
}

void tsr_draft_create(tsr_draft *draft) {
    draft->creates = true;
    draft->dropped = false;
}

void tsr_draft_clear(tsr_draft *draft) {
    tsr_table_clear(&draft->tensors);
    tsr_table_clear(&draft->meta);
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

tsr_status tsr_draft_stage(tsr_draft *draft, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    uint8_t storage[TSR_MAX_HEADER];
    tsr_encoder encoded = tsr_encoder_into(storage, sizeof storage);
    tsr_header_encode(&encoded, header);
    TSR_TRY(tsr_encoder_status(&encoded, err));
    TSR_TRY(tsr_table_set(&draft->tensors, name, tsr_encoded(&encoded), err));
    tsr_draft_create(draft);
    return TSR_OK;
}
