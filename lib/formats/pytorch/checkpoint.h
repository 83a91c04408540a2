/* The parts of the PyTorch reader. pytorch.c finds the pickle and its storages, structure.c walks the pickled values,
 * and tensors.c and arrays.c turn those that PyTorch and NumPy would rebuild into tensors. */
#ifndef TSR_FORMATS_PYTORCH_CHECKPOINT_H
#define TSR_FORMATS_PYTORCH_CHECKPOINT_H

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
    const tsr_file *file;
    tsr_pickle pickle;
    tsr_storage *storages; /* In order of keys. */
    size_t storage_count, storage_capacity;
    bool big_endian;
    uint64_t gathered; /* Bytes of quantization parameters that had to be copied. */
} tsr_checkpoint;

/* `added` is false if the caller's options skipped the value as unsupported. */
typedef tsr_status (*tsr_tensor_adder)(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name,
                                       bool *added);

#endif
