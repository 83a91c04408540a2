/* The parts of the PyTorch reader. archive.c and legacy.c find the pickle and its storages, structure.c walks the
 * pickled values, and tensors.c, sharded.c and arrays.c turn those that PyTorch and NumPy would rebuild into tensors.
 * distributed.c reads a checkpoint that is made of many such archives. */
#ifndef TSR_FORMATS_PYTORCH_CHECKPOINT_H
#define TSR_FORMATS_PYTORCH_CHECKPOINT_H

#include <xxhash.h>

#include "formats/import/zip.h"
#include "formats/pytorch/pickle.h"
#include "formats/syntax/text.h"

/* What a persistent id says: ("storage", class, key, device, count[, view]). */
typedef struct {
    tsr_text key;
    tsr_dtype dtype;
    uint32_t element_size;
    uint64_t size;        /* In bytes, as is the next. */
    uint64_t view_offset; /* Old files could save a part of a storage. */
    uint64_t view_count;
} tsr_storage_id;

typedef struct {
    tsr_storage_id id;
    tsr_zip_member *member; /* In the zip form. */
    const uint8_t *data;    /* In the legacy form. */
} tsr_storage;

typedef struct {
    tsr_source *source;
    tsr_error *err;
    const tsr_file *file; /* Or the part of one that an archive takes. */
    tsr_zip *zip;         /* Or NULL. */
    tsr_pickle pickle;
    tsr_storage *storages; /* In order of keys. */
    size_t storage_count, storage_capacity;
    bool big_endian;
    uint64_t gathered; /* Bytes of quantization parameters that had to be copied. */
} tsr_checkpoint;

static inline void tsr_checkpoint_free(tsr_checkpoint *checkpoint) {
    if (checkpoint->zip)
        tsr_zip_finish(checkpoint->zip);
    tsr_pickle_free(&checkpoint->pickle);
    free(checkpoint->storages);
}

/* A number for a tsr_entry's `tie`. Addresses alone will not do, since the next archive may use them again. */
static inline uint64_t tsr_checkpoint_tie(const tsr_checkpoint *checkpoint, const void *facts, size_t size) {
    return XXH3_64bits_withSeed(facts, size, (uintptr_t)checkpoint->file->data);
}

/* `added` is false if the caller's options skipped the value as unsupported. */
typedef tsr_status (*tsr_tensor_adder)(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name,
                                       bool *added);

#endif
