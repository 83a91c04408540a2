/* SciPy's sparse matrices: an .npz of numeric arrays, and one string that says how to put them together. */
#ifndef TSR_FORMATS_NUMPY_SPARSE_H
#define TSR_FORMATS_NUMPY_SPARSE_H

#include "formats/import/zip.h"

#define TSR_SPARSE_MEMBER "format.npy"
#define TSR_SPARSE_KEY "scipy.format" /* The metadata key that stands for that member. */

typedef struct {
    char format[4]; /* "csr", "csc", "bsr", "coo" or "dia". Empty if the archive is no sparse matrix. */
    uint32_t rank;
    uint64_t shape[TSR_MAX_RANK];
} tsr_sparse_matrix;

bool tsr_is_sparse_format(const void *text, size_t size);

/* Reads the format and the shape, if the archive has them. */
tsr_status tsr_sparse_find(tsr_zip *zip, tsr_sparse_matrix *out, tsr_error *err);

#endif
