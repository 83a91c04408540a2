/* Merges and prefixes structures, one on each line. Those that are JSON must give JSON. */
#include <jansson.h>

#include "formats/syntax/structure_merge.h"

static bool is_json(tsr_text text) {
    json_t *value = json_loadb(text.data, text.size, JSON_DECODE_ANY, NULL);
    json_decref(value);
    return value != NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tsr_merger merger = {0};
    tsr_error err;
    bool merged = size > 0, all_json = true;
    for (size_t at = 0; merged && at < size;) {
        const uint8_t *end = memchr(data + at, '\n', size - at);
        tsr_text line = tsr_text_over(data + at, end ? (size_t)(end - data) - at : size - at);
        merged = tsr_merger_add(&merger, line, size % 2, &err) == TSR_OK;
        all_json &= is_json(line);
        tsr_buffer prefixed = {0};
        if (tsr_structure_add_prefix(line, "p.", &prefixed, &err) == TSR_OK && prefixed.size > 0 && is_json(line) &&
            !is_json(tsr_text_over(prefixed.data, prefixed.size)))
            abort();
        free(prefixed.data);
        at += line.size + 1;
    }
    tsr_buffer out = {0};
    if (merged && tsr_merger_write(&merger, &out, &err) == TSR_OK && all_json &&
        !is_json(tsr_text_over(out.data, out.size)))
        abort();
    free(out.data);
    tsr_merger_free(&merger);
    return 0;
}
