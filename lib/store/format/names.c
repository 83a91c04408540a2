#include "store/format/names.h"

#include <stdio.h>

enum { ID_DIGITS = 16 };

static const char *const suffixes[] = {[TSR_INDEX_FILE] = ".index", [TSR_DATA_FILE] = ".data"};

tsr_file_name tsr_name_file(uint64_t id, tsr_file_kind kind) {
    tsr_file_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 "%s", id, suffixes[kind]);
    return name;
}

bool tsr_parse_file_name(const char *name, uint64_t *id, tsr_file_kind *kind) {
    if (strspn(name, "0123456789abcdef") != ID_DIGITS)
        return false;
    *id = strtoull(name, NULL, 16);
    *kind = strcmp(name + ID_DIGITS, suffixes[TSR_INDEX_FILE]) == 0 ? TSR_INDEX_FILE : TSR_DATA_FILE;
    return strcmp(name + ID_DIGITS, suffixes[*kind]) == 0;
}

tsr_hold_name tsr_name_hold(uint64_t id, uint64_t token_checksum) {
    tsr_hold_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 ".%016" PRIx64 ".hold", id, token_checksum);
    return name;
}

bool tsr_parse_hold_name(const char *name, uint64_t *id) {
    char *end = NULL;
    *id = strtoull(name, &end, 16);
    return *end == '.' && strcmp(name, tsr_name_hold(*id, strtoull(end + 1, NULL, 16)).text) == 0;
}

const char *tsr_locate(tsr_path *path, const char *directory, uint64_t id, tsr_file_kind kind) {
    tsr_file_name name = tsr_name_file(id, kind);
    return tsr_join(path, directory, name.text);
}

tsr_name tsr_name_of(tsr_bytes name) {
    tsr_name copy;
    size_t size = tsr_min(name.size, TSR_MAX_NAME);
    memcpy(copy.text, name.data, size);
    copy.text[size] = '\0';
    return copy;
}

tsr_status tsr_check_collection(const char **collection, tsr_error *err) {
    if (!*collection)
        *collection = "main";
    size_t size = strlen(*collection);
    if (size == 0 || size > TSR_MAX_NAME)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "a collection's name has 1 to %d bytes, not %zu", TSR_MAX_NAME, size);
    if (!tsr_is_utf8(*collection, size))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the collection name '%s' is not UTF-8", *collection);
    return TSR_OK;
}

tsr_status tsr_check_tensor_name(const char *name, tsr_error *err) {
    if (!name)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the tensor's name is NULL");
    size_t size = strlen(name);
    if (size > TSR_MAX_NAME)
        return TSR_FAIL(err, TSR_ERR_LIMIT, "the name '%.60s...' has %zu bytes, and the limit is %d", name, size,
                        TSR_MAX_NAME);
    return tsr_is_utf8(name, size) ? TSR_OK : TSR_FAIL(err, TSR_ERR_ARGUMENT, "the name '%s' is not UTF-8", name);
}
