/* The two containers of torch.save: a zip archive, which TorchScript uses too, and the older run of pickles. */
#include <stdio.h>

#include "formats/import/builder.h"
#include "formats/pytorch/storages.h"
#include "formats/pytorch/structure.h"

#define PICKLE_NAME "data.pkl"
#define MAX_FOLDER 1024
#define DEFLATED_PICKLE_LIMIT (256 * TSR_MIB)
#define LEGACY_MAGIC "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19"
#define LEGACY_VERSION 1001

static void release(tsr_checkpoint *checkpoint) {
    tsr_pickle_free(&checkpoint->pickle);
    free(checkpoint->storages);
}

/* ---- The zip form -------------------------------------------------------------------------------------------- */

typedef struct {
    tsr_zip *zip;
    tsr_text folder; /* The archive's top folder, with its slash. */
    tsr_error *err;
} archive;

/* The shallowest data.pkl is the checkpoint's. */
static tsr_status find_folder(archive *in) {
    for (uint64_t i = 0; i < tsr_zip_count(in->zip); i++) {
        const char *name = tsr_zip_name(in->zip, i), *slash = strrchr(name, '/');
        size_t size = slash ? slash + 1 - name : 0;
        if (strcmp(name + size, PICKLE_NAME) == 0 && size <= MAX_FOLDER && (!in->folder.data || size < in->folder.size))
            in->folder = (tsr_text){name, size};
    }
    return in->folder.data ? TSR_OK : TSR_FAIL(in->err, TSR_ERR_FORMAT, "the zip archive has no member " PICKLE_NAME);
}

/* Gives NULL if there is no such member. */
static tsr_status find_member(const archive *in, const char *prefix, tsr_text key, tsr_zip_member **out) {
    char name[MAX_FOLDER + TSR_MAX_NAME + 32];
    (void)snprintf(name, sizeof name, "%.*s%s%.*s", (int)in->folder.size, in->folder.data, prefix, TSR_SHOW_TEXT(key));
    uint64_t index = 0;
    *out = NULL;
    return tsr_zip_find(in->zip, name, &index) ? tsr_zip_member_at(in->zip, index, out, in->err) : TSR_OK;
}

static tsr_status read_byte_order(const archive *in, bool *big_endian) {
    tsr_zip_member *member = NULL;
    TSR_TRY(find_member(in, "", TSR_TEXT("byteorder"), &member));
    if (!member)
        return TSR_OK;
    char order[8] = "";
    TSR_TRY(tsr_zip_peek(member, order, tsr_min(member->size, sizeof order - 1), in->err));
    *big_endian = strcmp(order, "big") == 0;
    if (!*big_endian && strcmp(order, "little") != 0)
        return TSR_FAIL(in->err, TSR_ERR_FORMAT, "member '%s' says neither little nor big", member->name);
    return TSR_OK;
}

static tsr_status locate_storage(const archive *in, const char *prefix, tsr_storage *storage) {
    TSR_TRY(find_member(in, prefix, storage->id.key, &storage->member));
    if (!storage->member)
        return TSR_FAIL(in->err, TSR_ERR_FORMAT, "the pickle refers to member '%s%.*s', which the zip archive lacks",
                        prefix, TSR_SHOW_TEXT(storage->id.key));
    if (storage->member->size < storage->id.size)
        return TSR_FAIL(in->err, TSR_ERR_TRUNCATED, "member '%s' has %" PRIu64 " bytes, expected %" PRIu64,
                        storage->member->name, storage->member->size, storage->id.size);
    return TSR_OK;
}

/* Reads the pickle called `name`, if there is one, and finds its storages under `prefix`. */
static tsr_status read_pickle_member(const archive *in, tsr_text name, const char *prefix, tsr_checkpoint *out) {
    tsr_zip_member *member = NULL;
    TSR_TRY(find_member(in, "", name, &member));
    if (!member)
        return TSR_OK;
    if (!member->data && member->size > DEFLATED_PICKLE_LIMIT)
        return TSR_FAIL(in->err, TSR_ERR_LIMIT, "member '%s' inflates to %" PRIu64 " bytes, over the limit of %zu",
                        member->name, member->size, DEFLATED_PICKLE_LIMIT);
    TSR_TRY(tsr_zip_load(member, in->err));
    tsr_reader reader = tsr_reader_over(member->data, member->size, in->err);
    TSR_TRY(tsr_zip_name_failure(member, tsr_pickle_read(&reader, &out->pickle), in->err));
    TSR_TRY(tsr_zip_name_failure(member, tsr_storages_collect(out), in->err));
    for (size_t i = 0; i < out->storage_count; i++)
        TSR_TRY(locate_storage(in, prefix, &out->storages[i]));
    return TSR_OK;
}

static tsr_status read_zip(const tsr_file *file, tsr_checkpoint *checkpoint, tsr_checkpoint *constants) {
    archive in = {.err = checkpoint->err};
    TSR_TRY(tsr_zip_open(checkpoint->source, file, &in.zip, in.err));
    TSR_TRY(find_folder(&in));
    TSR_TRY(read_byte_order(&in, &checkpoint->big_endian));
    constants->big_endian = checkpoint->big_endian;
    TSR_TRY(read_pickle_member(&in, TSR_TEXT(PICKLE_NAME), "data/", checkpoint));
    TSR_TRY(read_pickle_member(&in, TSR_TEXT("constants.pkl"), "constants/", constants));
    if (constants->pickle.root.kind != TSR_PY_NONE)
        tsr_source_remark(checkpoint->source, "took the tensors and attributes of a TorchScript module, not its code");
    return tsr_checkpoint_import(checkpoint, tsr_py_length(constants->pickle.root) > 0 ? constants : NULL);
}

/* ---- The legacy form ----------------------------------------------------------------------------------------- */

/* The magic number is itself a pickle, and from protocol 4 it sits in a frame. */
static bool is_legacy(const tsr_file *file) {
    size_t start = file->size > 2 && file->data[2] == 0x95 ? 11 : 2;
    return file->size >= start + strlen(LEGACY_MAGIC) && file->data[0] == 0x80 &&
           memcmp(file->data + start, LEGACY_MAGIC, strlen(LEGACY_MAGIC)) == 0;
}

static bool is_tar(const tsr_file *file) {
    static const char *const first_members[] = {"././@PaxHeader", "sys_info", "pickle"};
    for (size_t i = 0; file->size >= 512 && i < TSR_COUNT_OF(first_members); i++)
        if (memcmp(file->data, first_members[i], strlen(first_members[i]) + 1) == 0)
            return memmem(file->data, tsr_min(file->size, 2048), "sys_info", sizeof "sys_info") != NULL;
    return false;
}

/* Skips the magic number, the version and a description of the writer's system. */
static tsr_status skip_preamble(tsr_reader *reader) {
    for (unsigned i = 0; i < 3; i++) {
        uint64_t offset = tsr_reader_offset(reader);
        tsr_pickle pickle;
        tsr_status status = tsr_pickle_read(reader, &pickle);
        tsr_py root = pickle.root;
        tsr_pickle_free(&pickle);
        TSR_TRY(status);
        if (i == 1 && (root.kind != TSR_PY_INT || root.integer != LEGACY_VERSION))
            return TSR_FAIL_AT(reader->err, TSR_ERR_UNSUPPORTED, "the version", offset, "is not %d", LEGACY_VERSION);
    }
    return TSR_OK;
}

static tsr_status read_storages(tsr_reader *reader, tsr_py keys, tsr_checkpoint *checkpoint) {
    for (size_t i = 0; i < tsr_py_length(keys); i++) {
        uint64_t offset = tsr_reader_offset(reader), count = 0;
        tsr_storage *storage = tsr_storage_find(checkpoint, tsr_py_item(keys, i));
        if (!storage)
            return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "the storage", offset, "is one that nothing refers to");
        TSR_TRY(tsr_read_u64(reader, "a storage's length", &count));
        if (count != storage->id.size / storage->id.element_size)
            return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "a storage's length", offset,
                               "is %" PRIu64 ", expected %" PRIu64, count, storage->id.size / storage->id.element_size);
        TSR_TRY(tsr_read_bytes(reader, "a storage", storage->id.size, &storage->data));
    }
    for (size_t i = 0; i < checkpoint->storage_count; i++)
        if (!checkpoint->storages[i].data)
            return TSR_FAIL(reader->err, TSR_ERR_FORMAT, "the pickle refers to storage '%.*s', which the file lacks",
                            TSR_SHOW_TEXT(checkpoint->storages[i].id.key));
    return TSR_OK;
}

static tsr_status read_legacy(const tsr_file *file, tsr_checkpoint *checkpoint) {
    tsr_reader reader = tsr_reader_over(file->data, file->size, checkpoint->err);
    TSR_TRY(skip_preamble(&reader));
    TSR_TRY(tsr_pickle_read(&reader, &checkpoint->pickle));
    TSR_TRY(tsr_storages_collect(checkpoint));
    tsr_pickle keys;
    tsr_status status = tsr_pickle_read(&reader, &keys);
    if (status == TSR_OK)
        status = read_storages(&reader, keys.root, checkpoint);
    tsr_pickle_free(&keys);
    TSR_TRY(status);
    if (tsr_reader_left(&reader) > 0)
        tsr_source_remark(checkpoint->source, "ignored %zu bytes after the last storage", tsr_reader_left(&reader));
    return tsr_checkpoint_import(checkpoint, NULL);
}

/* ---- The format ---------------------------------------------------------------------------------------------- */

static tsr_match probe_pytorch(const tsr_file *file) {
    return is_legacy(file) || is_tar(file) ? TSR_MATCH_SURE : tsr_zip_probe(file, PICKLE_NAME);
}

static tsr_status read_pytorch(tsr_source *source, const tsr_file *file, tsr_error *err) {
    if (is_tar(file))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                        "this is the tar form of PyTorch 0.1: load it with PyTorch and save it again");
    if (!is_legacy(file) && (file->size < 2 || memcmp(file->data, "PK", 2) != 0))
        return TSR_FAIL_AT(err, TSR_ERR_FORMAT, "the magic", 0,
                           "is that of neither a zip archive nor the legacy form of torch.save");
    tsr_checkpoint checkpoint = {.source = source, .err = err, .file = file}, constants = checkpoint;
    tsr_status status = is_legacy(file) ? read_legacy(file, &checkpoint) : read_zip(file, &checkpoint, &constants);
    release(&checkpoint);
    release(&constants);
    return status;
}

const tsr_format tsr_format_pytorch = {
    .info = {.name = "pytorch", .suffixes = ".pt .pth .bin .ckpt"},
    .probe = probe_pytorch,
    .read = read_pytorch,
};
