/* The input changes a true token, which is then adopted and committed: its first byte says how many bytes to cut from
 * the end, and the rest are XORed over it, from the version on. */
#include "base/hash.h"
#include "fuzz.h"
#include "image.h"
#include "model.h"

enum { MAGIC_SIZE = 8 };

static image files;
static uint8_t *true_token;
static size_t true_size;
static model committed = {.tensor_limit = 4};

static void remove_scratch(void) {
    remove_tree(scratch());
}

static void prepare_once(void) {
    hold(proof_setup(NULL) == 0 && atexit(remove_scratch) == 0);
    tsr_store *store = open_store(store_path());
    editor edit = edit_begin(store, &committed, &last_error);
    edit_put_many(&edit, 0, 0, 2, 100, 0);
    MUST(edit_commit(&edit));

    static model staged;
    staged = committed;
    edit = edit_begin(store, &staged, &last_error);
    edit_put(&edit, 0, 2, (payload){.size = 200, .quantized = true});
    edit_tie(&edit, 0, 3, 0);
    edit_remove(&edit, 0, 1);
    edit_note_tensor(&edit, 0, 2, 5);
    edit_note_collection(&edit, 1, 6);
    MUST(edit.status);
    void *token;
    MUST(tsr_txn_prepare(edit.txn, &token, &true_size, &last_error));
    true_token = token;
    tsr_txn_close(edit.txn);
    tsr_store_close(store);
    image_load(&files, store_path());
}

static uint8_t *forge(const uint8_t *data, size_t size, size_t *forged_size) {
    size_t true_body = true_size - MAGIC_SIZE - sizeof(uint64_t), cut = size ? tsr_min(data[0], true_body) : 0;
    size_t changes = size ? size - 1 : 0, covered = MAGIC_SIZE + tsr_max(true_body - cut, changes);
    uint8_t *token = calloc(*forged_size = covered + sizeof(uint64_t), 1);
    hold(token);
    memcpy(token, true_token, MAGIC_SIZE + true_body - cut);
    for (size_t i = 0; i < changes; i++)
        token[MAGIC_SIZE + i] ^= data[1 + i];
    uint64_t checksum = tsr_hash(token, covered);
    memcpy(token + covered, &checksum, sizeof checksum);
    return token;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!true_token)
        prepare_once();
    size_t forged_size;
    uint8_t *token = forge(data, size, &forged_size);
    tsr_store *store = open_store(store_path());
    tsr_txn *txn;
    MUST(tsr_txn_begin(store, NULL, &txn, &last_error));
    bool adopted = tsr_txn_adopt(txn, token, forged_size, &last_error) == TSR_OK;
    hold(adopted || size > 0);
    bool published = adopted && tsr_txn_commit(txn, NULL, &last_error) == TSR_OK;
    tsr_txn_close(txn);
    if (published) {
        /* The token may lie about a payload's checksum, which is then damage like any other. */
        tsr_status verdict = tsr_store_verify(store, NULL, NULL, &last_error);
        hold(verdict == TSR_OK || (size > 0 && (verdict == TSR_ERR_CORRUPT || verdict == TSR_ERR_UNSUPPORTED)));
    } else if (adopted) {
        require_store(store_path(), &committed);
    }
    tsr_store_close(store);
    if (adopted)
        image_write(&files, store_path());
    free(token);
    return 0;
}
