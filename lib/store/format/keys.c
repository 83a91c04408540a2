#include "store/format/keys.h"

tsr_bytes tsr_tensor_key(tsr_key *key, tsr_bytes name) {
    key->data[0] = TSR_KEY_TENSOR;
    memcpy(key->data + 1, name.data, name.size);
    key->size = 1 + name.size;
    return tsr_bytes_of(key->data, key->size);
}

tsr_bytes tsr_content_key(tsr_key *key, uint64_t size, uint64_t digest) {
    tsr_encoder out = tsr_encoder_into(key->data, sizeof key->data);
    tsr_put_number(&out, TSR_KEY_CONTENT);
    tsr_put_word(&out, digest);
    tsr_put_number(&out, size);
    key->size = out.size;
    return tsr_encoded(&out);
}
