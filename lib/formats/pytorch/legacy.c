#include "formats/pytorch/legacy.h"

#include "formats/import/unread.h"
#include "formats/pytorch/storages.h"

#define MAGIC "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19"
#define DECIMAL_MAGIC "L119547037146038801333356L\n"
#define LEGACY_VERSION 1001

/* The magic number is itself a pickle. Before protocol 2 it is text, and from protocol 4 it sits in a frame. */
bool tsr_torch_is_legacy(const tsr_file *file) {
    if (file->size >= strlen(DECIMAL_MAGIC) && memcmp(file->data, DECIMAL_MAGIC, strlen(DECIMAL_MAGIC)) == 0)
        return true;
    size_t start = file->size > 2 && file->data[2] == 0x95 ? 11 : 2;
    return file->size >= start + strlen(MAGIC) && file->data[0] == 0x80 &&
           memcmp(file->data + start, MAGIC, strlen(MAGIC)) == 0;
}

/* Skips the magic number, the version and a description of the writer's system. */
static tsr_status skip_preamble(tsr_reader *reader) {
    for (unsigned i = 0; i < 3; i++) {
        uint64_t offset = tsr_reader_offset(reader);
        tsr_pickle pickle;
        tsr_status status = tsr_pickle_read(reader, 0, &pickle);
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

tsr_status tsr_torch_legacy_read(tsr_checkpoint *checkpoint) {
    const tsr_file *file = checkpoint->file;
    tsr_reader reader = tsr_reader_over(file->data, file->size, checkpoint->err);
    TSR_TRY(skip_preamble(&reader));
    TSR_TRY(tsr_pickle_read(&reader, file->size, &checkpoint->pickle));
    TSR_TRY(tsr_storages_collect(checkpoint));
    tsr_pickle keys;
    tsr_status status = tsr_pickle_read(&reader, file->size, &keys);
    if (status == TSR_OK)
        status = read_storages(&reader, keys.root, checkpoint);
    tsr_pickle_free(&keys);
    TSR_TRY(status);
    return tsr_source_check_tail(checkpoint->source, file, reader.pos, reader.err);
}
