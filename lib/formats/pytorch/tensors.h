/* The calls with which PyTorch rebuilds a dense tensor, read as descriptions of a view of a storage. */
#ifndef TSR_FORMATS_PYTORCH_TENSORS_H
#define TSR_FORMATS_PYTORCH_TENSORS_H

#include "formats/pytorch/checkpoint.h"

/* Whether `value` is a dense tensor or a bare storage. */
bool tsr_torch_is_tensor(tsr_py value);

/* A tensor with a class or attributes of its own is _rebuild_from_type(function, class, arguments, state). If `value`
 * is one, gives the call of that function, with that state. */
bool tsr_torch_unwrap_subclass(tsr_py value, tsr_py_node *inner);

tsr_status tsr_torch_add_tensor(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name, bool *added);

/* The dtype of a tensor that was saved in parts, and its shape as PyTorch counts it. */
typedef struct {
    tsr_dtype dtype;
    uint32_t rank;
    uint64_t shape[TSR_MAX_RANK];
} tsr_torch_whole;

/* Returns false for a dtype or a shape whose parts cannot be joined. */
bool tsr_torch_read_whole(tsr_py dtype, tsr_py size, tsr_torch_whole *out);

/* Fills in the entry's dtype, rank and shape, for which it lends `shape`. */
void tsr_torch_describe_whole(const tsr_torch_whole *whole, uint64_t shape[static TSR_MAX_RANK], tsr_entry *entry);

/* Takes a tensor as the box of `whole` at `offset`. It must have the dtype of that, and this shape, which is not empty.
 */
tsr_status tsr_torch_read_piece(tsr_checkpoint *checkpoint, tsr_py value, const char *name,
                                const tsr_torch_whole *whole, const uint64_t *offset, const uint64_t *shape,
                                tsr_piece *out);

#endif
