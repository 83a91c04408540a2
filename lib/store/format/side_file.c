#include "store/format/side_file.h"

_Static_assert(TSR_SIDE_FILE_PREFIX_SIZE + TSR_MAX_SIDE_FILE_PATH == TSR_MAX_NAME, "a path fills the rest of a name");

static bool is_plain_name(const char *name, size_t size) {
    return size > 0 && size <= NAME_MAX && !(size <= 2 && memcmp(name, "..", size) == 0);
}

static bool is_plain_path(const char *path, size_t size) {
    for (const char *slash; (slash = memchr(path, '/', size)); path = slash + 1) {
        if (!is_plain_name(path, (size_t)(slash - path)))
            return false;
        size -= (size_t)(slash + 1 - path);
    }
    return is_plain_name(path, size);
}

tsr_status tsr_side_file_name(const char *path, tsr_name *out, tsr_error *err) {
    if (!path)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the side file's path is NULL");
    size_t size = strlen(path);
    if (size > TSR_MAX_SIDE_FILE_PATH)
        return TSR_FAIL(err, TSR_ERR_LIMIT, "the path '%.60s...' has %zu bytes, and the limit for a side file is %d",
                        path, size, TSR_MAX_SIDE_FILE_PATH);
    if (!tsr_is_utf8(path, size))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the path '%s' is not UTF-8", path);
    if (!is_plain_path(path, size))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT,
                        "'%s' cannot be the path of a side file: expected a relative path whose parts have 1 to %d "
                        "bytes, and are not '.' or '..'",
                        path, NAME_MAX);
    memcpy(stpcpy(out->text, TSR_SIDE_FILE_PREFIX), path, size + 1);
    return TSR_OK;
}

bool tsr_is_side_file(tsr_bytes name, const tsr_header *header) {
    return tsr_has_side_file_prefix(name) && header->dtype == TSR_DTYPE_U8 && header->rank == 1 &&
           tsr_header_has_side_file_mark(header) && !memchr(name.data, 0, name.size) &&
           is_plain_path((const char *)name.data + TSR_SIDE_FILE_PREFIX_SIZE, name.size - TSR_SIDE_FILE_PREFIX_SIZE);
}

bool tsr_entry_is_side_file(tsr_pair entry) {
    tsr_header header;
    return tsr_has_side_file_prefix(entry.key) && entry.value.size > 0 && tsr_header_decode(entry.value, &header) &&
           tsr_is_side_file(entry.key, &header);
}
