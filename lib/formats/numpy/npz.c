/* NumPy's .npz: a zip archive of .npy files. */
#include <stdio.h>

#include "formats/import/parts.h"
#include "formats/import/unread.h"
#include "formats/import/zip.h"
#include "formats/numpy/npy.h"
#include "formats/numpy/npz_write.h"
#include "formats/numpy/sparse.h"

typedef struct {
    tsr_source *source;
    tsr_sparse_matrix sparse;
    uint64_t bytes, other_bytes; /* Of all members, and of those that are not arrays. */
    tsr_name_list others;
} archive;

static tsr_match probe_npz(const tsr_file *file) {
    bool empty_archive = file->size == 22 && memcmp(file->data, "PK\5\6", 4) == 0;
    return empty_archive ? TSR_MATCH_SURE : tsr_zip_probe(file, TSR_NPY_SUFFIX);
}

static tsr_status read_header(const tsr_zip_member *member, tsr_reader preamble, tsr_npy_array *array,
                              uint64_t *data_offset, tsr_error *err) {
    uint64_t size = 0;
    TSR_TRY(tsr_zip_name_failure(member, tsr_npy_read_preamble(&preamble, &size), err));
    size = tsr_min(preamble.pos + size, member->size);
    uint8_t *bytes = malloc(size);
    if (!bytes)
        return tsr_out_of_memory(err);
    tsr_status status = tsr_zip_peek(member, bytes, size, err);
    tsr_reader header = tsr_reader_over(bytes, size, err);
    if (status == TSR_OK)
        status = tsr_zip_name_failure(member, tsr_npy_read_header(&header, array), err);
    free(bytes);
    *data_offset = size;
    return status;
}

static tsr_status add_array(const archive *npz, const tsr_entry *entry, tsr_error *err) {
    const tsr_sparse_matrix *matrix = &npz->sparse;
    TSR_TRY(tsr_source_add(npz->source, entry, err));
    if (!matrix->format[0])
        return TSR_OK;
    char layout[16];
    (void)snprintf(layout, sizeof layout, "scipy.%s", matrix->format);
    return tsr_source_mark_part(npz->source, (tsr_text){entry->name, entry->name_size}, tsr_text_of(layout),
                                matrix->rank, matrix->shape, err);
}

static tsr_status read_member(archive *npz, tsr_zip_member *member, tsr_error *err) {
    tsr_source *source = npz->source;
    if (npz->sparse.format[0] && strcmp(member->name, TSR_SPARSE_MEMBER) == 0)
        return tsr_source_set_text(source, TSR_META_COLLECTION, TSR_TEXT(TSR_SPARSE_KEY),
                                   tsr_text_of(npz->sparse.format), err);
    uint8_t start[TSR_NPY_PREAMBLE_SIZE] = {0};
    tsr_reader preamble = tsr_reader_over(start, tsr_min(sizeof start, member->size), err);
    TSR_TRY(tsr_zip_peek(member, start, preamble.size, err));

    size_t name_size = strlen(member->name);
    bool has_suffix =
        name_size >= TSR_NPY_SUFFIX_SIZE && strcmp(member->name + name_size - TSR_NPY_SUFFIX_SIZE, TSR_NPY_SUFFIX) == 0;
    bool is_resource_fork = strncmp(member->name, "__MACOSX/", 9) == 0;
    if (memcmp(start, TSR_NPY_MAGIC, TSR_NPY_MAGIC_SIZE) != 0 && (!has_suffix || is_resource_fork)) {
        if (member->size == 0)
            return TSR_OK;
        tsr_source_remark(source, "left out member '%s', which is not an array", member->name);
        if (!is_resource_fork) {
            tsr_name_list_add(&npz->others, member->name, name_size);
            npz->other_bytes += member->size;
        }
        return TSR_OK;
    }
    name_size -= has_suffix ? TSR_NPY_SUFFIX_SIZE : 0;
    tsr_entry entry = {.name = name_size > 0 ? member->name : "", .name_size = name_size};

    tsr_npy_array array;
    uint64_t offset = 0;
    TSR_TRY(read_header(member, preamble, &array, &offset, err));
    if (array.unsupported)
        return tsr_source_unsupported(source, entry.name, entry.name_size, err, "%s", array.unsupported);
    TSR_TRY(tsr_zip_name_failure(member, tsr_npy_describe(&array, &entry, err), err));
    if (entry.size != member->size - offset)
        return tsr_zip_name_failure(member,
                                    TSR_FAIL_AT(err, TSR_ERR_FORMAT, "the data", offset,
                                                "has %" PRIu64 " bytes, expected %" PRIu64, member->size - offset,
                                                entry.size),
                                    err);
    TSR_TRY(tsr_zip_attach(member, offset, entry.size, &entry, err));
    return add_array(npz, &entry, err);
}

static tsr_status read_npz(tsr_source *source, const tsr_file *file, tsr_error *err) {
    tsr_zip *zip = NULL;
    archive npz = {.source = source};
    TSR_TRY(tsr_zip_open(source, file, &zip, err));
    TSR_TRY(tsr_sparse_find(zip, &npz.sparse, err));
    for (uint64_t i = 0; i < tsr_zip_count(zip); i++) {
        tsr_zip_member *member = NULL;
        TSR_TRY(tsr_zip_member_at(zip, i, &member, err));
        TSR_TRY(tsr_zip_decode_name(member, err));
        TSR_TRY(read_member(&npz, member, err));
        npz.bytes += member->size;
    }
    char where[sizeof npz.others.text + 64];
    (void)snprintf(where, sizeof where, "in members that are not arrays (%s)", tsr_name_list_finish(&npz.others));
    return tsr_source_check_share(source, npz.other_bytes, npz.bytes, where, err);
}

const tsr_format tsr_format_npz = {
    .info = {.name = "npz", .suffixes = ".npz", .writable = true},
    .probe = probe_npz,
    .read = read_npz,
    .accepts = tsr_npy_accepts,
    .write = tsr_npz_write,
};
