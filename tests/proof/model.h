/* What a store should hold, in plain arrays; edits that change a store and its model alike; and the comparison. */
#ifndef PROOF_MODEL_H
#define PROOF_MODEL_H

#include "harness.h"

enum { COLLECTIONS = 4, MAX_TENSORS = 1024, MAX_PAYLOAD = 6 << 20 };

/* A payload is a piece of one fixed run of random bytes, so equal payloads are equal structs. */
typedef struct {
    uint32_t start, size; /* `start` is below 65,536. */
    bool twisted;         /* The last byte is inverted: like another payload until the very end. */
    bool quantized;       /* With a scale for each 64 values. */
} payload;

typedef struct {
    bool exists;
    payload value;
    uint32_t tie, note; /* A tie group and a metadata value, or 0 for none. */
} model_tensor;

typedef struct {
    bool exists;
    uint32_t note;
    model_tensor tensors[MAX_TENSORS];
} model_collection;

/* Tensors and collections go by number. */
typedef struct {
    unsigned tensor_limit; /* Numbers stay below this. */
    unsigned name_size;    /* Long names make a big index out of few tensors. */
    bool repaired;         /* Allows the collections and the key that a repair adds. */
    uint32_t last_tie;
    model_collection collections[COLLECTIONS];
} model;

const char *collection_name(unsigned collection);

typedef struct {
    char text[TSR_MAX_NAME + 1];
} tensor_name;
tensor_name name_tensor(const model *state, unsigned tensor);

const uint8_t *payload_bytes(payload value); /* Untwisted. */
const float *payload_scales(payload value);

/* ---- Editing: the first failure sticks, and makes the later calls do nothing to the store ---- */

typedef struct {
    model *state;
    tsr_txn *txn;
    tsr_status status;
    tsr_error *err;
} editor;

editor edit_begin(tsr_store *store, model *state, tsr_error *err);
void edit_put(editor *edit, unsigned collection, unsigned tensor, payload value);
void edit_remove(editor *edit, unsigned collection, unsigned tensor);
void edit_rename(editor *edit, unsigned collection, unsigned from, unsigned to);
void edit_tie(editor *edit, unsigned collection, unsigned tensor, unsigned target);
void edit_note_tensor(editor *edit, unsigned collection, unsigned tensor, uint32_t note);
void edit_note_collection(editor *edit, unsigned collection, uint32_t note);
void edit_clear(editor *edit, unsigned collection);
void edit_drop(editor *edit, unsigned collection);

/* These two copy from a snapshot that holds `contents`. */
void edit_copy(editor *edit, unsigned collection, unsigned tensor, tsr_snapshot *source,
               const model_collection *contents, unsigned source_tensor);
void edit_copy_collection(editor *edit, unsigned collection, tsr_snapshot *source, const model_collection *contents);

/* Prepares the work, and goes on in another transaction that adopts it. */
void edit_hand_over(editor *edit, tsr_store *store);

/* Commits and closes. */
tsr_status edit_commit(editor *edit);

/* Puts `count` different payloads of `size`, from tensor `first` on. `version` is below 64. */
void edit_put_many(editor *edit, unsigned collection, unsigned first, unsigned count, uint32_t size, uint32_t version);

/* ---- Comparing ---- */

/* The status of an answer that is wrong. No call on a store gives it. */
#define WRONG_ANSWER TSR_ERR_RANGE

/* Passing one of these makes TSR_ERR_CORRUPT an acceptable answer, to be counted. */
typedef struct {
    unsigned tensors;   /* That exist, and could not be read whole. */
    unsigned questions; /* Any that were refused. */
} refusals;

/* Asks for every name, present or not, and lists them; checks values, scales, ties, metadata and counts. */
tsr_status compare_snapshot(tsr_snapshot *snap, const model *state, const model_collection *expected, refusals *refused,
                            tsr_error *err);

/* The same for every collection, and for the list of them. */
tsr_status compare_store(const char *path, const model *state, refusals *refused, tsr_error *err);

/* Takes out of the model whatever the store lacks, and returns how many tensors and notes that was. */
unsigned forget_lost(const char *path, model *state, unsigned *tensors_lost);

/* The store equals the model, and verifies. */
void require_store(const char *path, const model *state);

/* Each file in the store's directory is HEAD, the lock, a current index, or holds a part of something current. */
void require_no_dead_files(const char *path);

#endif
