/* The parts of the PyTorch reader. pytorch.c finds the pickle and its storages, structure.c walks the pickled values,
 * and tensors.c and arrays.c turn those that PyTorch and NumPy would rebuild into tensors. */
#ifndef TSR_PYTORCH_CHECKPOINT_H
#define TSR_PYTORCH_CHECKPOINT_H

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

/* ---- storages.c ---------------------------------------------------------------------------------------------- */

/* The dtype of a global such as torch.float32. */
bool tsr_torch_dtype(tsr_py global, tsr_dtype *out);

/* Fills in the storages that the pickle refers to, all but where their bytes are. */
tsr_status tsr_storages_collect(tsr_checkpoint *checkpoint);

/* Or NULL. */
tsr_storage *tsr_storage_find(const tsr_checkpoint *checkpoint, tsr_py key);

/* Whether `value` is a sound reference to a storage. */
bool tsr_storage_resolve(const tsr_checkpoint *checkpoint, tsr_py value, tsr_storage_id *id, tsr_storage **storage);

/* ---- tensors.c and arrays.c ---------------------------------------------------------------------------------- */

/* `added` is false if the caller's options skipped the value as unsupported. */
typedef tsr_status (*tsr_tensor_adder)(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name,
                                       bool *added);

/* Whether `value` is a dense tensor or a bare storage. */
bool tsr_torch_is_tensor(tsr_py value);
tsr_status tsr_torch_add_tensor(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name, bool *added);

bool tsr_numpy_is_array(tsr_py value);
tsr_status tsr_numpy_add_array(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name, bool *added);

/* Whether `value` is a NumPy scalar of one of our dtypes, and if so its bytes. */
bool tsr_numpy_scalar(tsr_py value, tsr_dtype *dtype, uint8_t bytes[static 16]);

/* Pickled bytes. Protocol 2 has no such type, and writes each byte as one character of UTF-8 text. */
typedef struct {
    const uint8_t *data;
    size_t size;
    bool as_text;
    bool mutable; /* A bytearray. */
} tsr_py_bytes;

bool tsr_py_as_bytes(tsr_py value, tsr_py_bytes *out);

/* A producer whose context is a tsr_py_bytes. */
tsr_status tsr_py_bytes_produce(void *context, tsr_sink sink, tsr_error *err);

/* ---- structure.c --------------------------------------------------------------------------------------------- */

/* Adds the tensors and the structure of a checkpoint, and those of TorchScript's constants unless they are NULL. */
tsr_status tsr_checkpoint_import(tsr_checkpoint *checkpoint, tsr_checkpoint *constants);

#endif
