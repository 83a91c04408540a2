/* The editing half of model.h. */
#include <pthread.h>

#include "model.h"

enum { MAX_START = 65536, GROUP = 64 };

static uint8_t bytes[MAX_START + MAX_PAYLOAD];
static float scales[MAX_START + MAX_PAYLOAD / GROUP];
static pthread_once_t filled = PTHREAD_ONCE_INIT;

static void fill(void) {
    uint64_t word = 1;
    for (size_t i = 0; i < sizeof bytes; i += sizeof word) {
        word ^= word << 13;
        word ^= word >> 7;
        word ^= word << 17;
        memcpy(bytes + i, &word, sizeof word);
    }
    for (size_t i = 0; i < TSR_COUNT_OF(scales); i++)
        scales[i] = (float)(i + 1);
}

const uint8_t *payload_bytes(payload value) {
    REQUIRE(value.start < MAX_START && value.size <= MAX_PAYLOAD);
    pthread_once(&filled, fill);
    return bytes + value.start;
}

const float *payload_scales(payload value) {
    pthread_once(&filled, fill);
    return scales + value.start;
}

const char *collection_name(unsigned collection) {
    static const char *const names[COLLECTIONS] = {"step-0", "step-1", "step-2", "step-3"};
    return names[collection];
}

tensor_name name_tensor(const model *state, unsigned tensor) {
    tensor_name name;
    size_t digits = (size_t)snprintf(name.text, sizeof name.text, "%04u", tensor);
    size_t size = tsr_max(digits, state->name_size);
    memset(name.text + digits, 'w', size - digits);
    name.text[size] = '\0';
    return name;
}

#define STEP(edit, call) ((edit)->status = (edit)->status == TSR_OK ? (call) : (edit)->status)

editor edit_begin(tsr_store *store, model *state, tsr_error *err) {
    editor edit = {.state = state, .err = err};
    edit.status = tsr_txn_begin(store, NULL, &edit.txn, err);
    return edit;
}

static model_tensor *slot(editor *edit, unsigned collection, unsigned tensor) {
    REQUIRE(tensor < edit->state->tensor_limit);
    edit->state->collections[collection].exists = true;
    return &edit->state->collections[collection].tensors[tensor];
}

void edit_put(editor *edit, unsigned collection, unsigned tensor, payload value) {
    *slot(edit, collection, tensor) = (model_tensor){.exists = true, .value = value};
    tensor_name name = name_tensor(edit->state, tensor);
    const uint8_t *data = payload_bytes(value);
    uint64_t shape = value.size, group = GROUP;
    tsr_quant quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F32,
                                .block = &group, .count = tsr_ceil_div(shape, GROUP), .scales = payload_scales(value));
    tsr_tensor header = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_I8, .rank = 1, .shape = &shape, .data = data,
                                  .size = shape, .quant = value.quantized ? &quant : NULL);
    if (!value.twisted) {
        STEP(edit, tsr_txn_put(edit->txn, collection_name(collection), name.text, &header, edit->err));
        return;
    }
    uint8_t last = (uint8_t)~data[value.size - 1];
    STEP(edit, tsr_txn_put_begin(edit->txn, collection_name(collection), name.text, &header, edit->err));
    STEP(edit, tsr_txn_put_write(edit->txn, data, value.size - 1, edit->err));
    STEP(edit, tsr_txn_put_write(edit->txn, &last, 1, edit->err));
    STEP(edit, tsr_txn_put_end(edit->txn, NULL, edit->err));
}

void edit_put_many(editor *edit, unsigned collection, unsigned first, unsigned count, uint32_t size, uint32_t version) {
    for (unsigned i = first; i < first + count; i++)
        edit_put(edit, collection, i, (payload){.start = version * 1024 + i, .size = size});
}

void edit_remove(editor *edit, unsigned collection, unsigned tensor) {
    *slot(edit, collection, tensor) = (model_tensor){0};
    tensor_name name = name_tensor(edit->state, tensor);
    STEP(edit, tsr_txn_remove(edit->txn, collection_name(collection), name.text, edit->err));
}

void edit_rename(editor *edit, unsigned collection, unsigned from, unsigned to) {
    *slot(edit, collection, to) = *slot(edit, collection, from);
    *slot(edit, collection, from) = (model_tensor){0};
    tensor_name old_name = name_tensor(edit->state, from), new_name = name_tensor(edit->state, to);
    STEP(edit, tsr_txn_rename(edit->txn, collection_name(collection), old_name.text, new_name.text, edit->err));
}

void edit_tie(editor *edit, unsigned collection, unsigned tensor, unsigned target) {
    model_tensor *original = slot(edit, collection, target);
    if (original->tie == 0)
        original->tie = ++edit->state->last_tie;
    *slot(edit, collection, tensor) = *original;
    tensor_name name = name_tensor(edit->state, tensor), target_name = name_tensor(edit->state, target);
    STEP(edit, tsr_txn_tie(edit->txn, collection_name(collection), name.text, target_name.text, edit->err));
}

static void set_note(editor *edit, unsigned collection, const char *tensor, uint32_t note) {
    tsr_value value = {.type = TSR_VALUE_U32, .data = &note, .size = sizeof note};
    STEP(edit,
         tsr_txn_set_meta(edit->txn, collection_name(collection), tensor, "note", note ? &value : NULL, edit->err));
}

void edit_note_tensor(editor *edit, unsigned collection, unsigned tensor, uint32_t note) {
    slot(edit, collection, tensor)->note = note;
    tensor_name name = name_tensor(edit->state, tensor);
    set_note(edit, collection, name.text, note);
}

void edit_note_collection(editor *edit, unsigned collection, uint32_t note) {
    edit->state->collections[collection].exists |= note != 0;
    edit->state->collections[collection].note = note;
    set_note(edit, collection, NULL, note);
}

void edit_clear(editor *edit, unsigned collection) {
    edit->state->collections[collection] = (model_collection){.exists = true};
    STEP(edit, tsr_txn_clear(edit->txn, collection_name(collection), edit->err));
}

void edit_drop(editor *edit, unsigned collection) {
    edit->state->collections[collection] = (model_collection){0};
    STEP(edit, tsr_txn_drop(edit->txn, collection_name(collection), edit->err));
}

void edit_copy(editor *edit, unsigned collection, unsigned tensor, tsr_snapshot *source,
               const model_collection *contents, unsigned source_tensor) {
    model_tensor *copy = slot(edit, collection, tensor);
    *copy = contents->tensors[source_tensor];
    if (tensor != source_tensor)
        copy->tie = 0;
    tensor_name name = name_tensor(edit->state, tensor), source_name = name_tensor(edit->state, source_tensor);
    tsr_view *view = NULL;
    STEP(edit, tsr_snapshot_find(source, source_name.text, &view, edit->err));
    STEP(edit, tsr_txn_copy(edit->txn, collection_name(collection), name.text, view, edit->err));
    tsr_view_release(view);
}

void edit_copy_collection(editor *edit, unsigned collection, tsr_snapshot *source, const model_collection *contents) {
    edit->state->collections[collection] = *contents;
    STEP(edit, tsr_txn_copy_collection(edit->txn, collection_name(collection), source, edit->err));
}

void edit_hand_over(editor *edit, tsr_store *store) {
    tsr_txn *heir = NULL;
    void *token = NULL;
    size_t size = 0;
    STEP(edit, tsr_txn_begin(store, NULL, &heir, edit->err));
    STEP(edit, tsr_txn_prepare(edit->txn, &token, &size, edit->err));
    tsr_txn_close(edit->txn);
    edit->txn = heir;
    STEP(edit, tsr_txn_adopt(heir, token, size, edit->err));
    tsr_free(token);
}

tsr_status edit_commit(editor *edit) {
    STEP(edit, tsr_txn_commit(edit->txn, NULL, edit->err));
    tsr_txn_close(edit->txn);
    edit->txn = NULL;
    return edit->status;
}
