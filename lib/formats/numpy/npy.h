/* NumPy's descriptions of arrays, for .npy files, .npz archives and pickles. */
#ifndef TSR_FORMATS_NUMPY_NPY_H
#define TSR_FORMATS_NUMPY_NPY_H

#include "formats/import/entry.h"
#include "formats/syntax/reader.h"

#define TSR_NPY_MAGIC "\x93NUMPY"
#define TSR_NPY_MAGIC_SIZE 6
#define TSR_NPY_SUFFIX ".npy"
#define TSR_NPY_SUFFIX_SIZE 4
#define TSR_NPY_PREAMBLE_SIZE 12 /* Enough to learn the size of any header. */
#define TSR_NPY_MAX_RANK 64
#define TSR_NPY_HEADER_CAPACITY 1024 /* For a header that we write. */

typedef struct {
    const char *unsupported; /* Why the array has no tensor form, or NULL. */
    tsr_dtype dtype;
    bool big_endian;
    uint8_t kind; /* The letter that follows the byte order. */
    bool fortran_order;
    uint32_t rank;
    uint64_t shape[TSR_NPY_MAX_RANK];
    int64_t strides[TSR_NPY_MAX_RANK]; /* Room for tsr_npy_describe. */
} tsr_npy_array;

/* Sets the first four fields from a type string such as "<f4". */
void tsr_npy_parse_descr(const uint8_t *text, size_t size, tsr_npy_array *array);

/* Reads the magic, the version and the size of the header that follows. */
tsr_status tsr_npy_read_preamble(tsr_reader *reader, uint64_t *header_size);

/* Reads the preamble and the header, and leaves the reader at the data. */
tsr_status tsr_npy_read_header(tsr_reader *reader, tsr_npy_array *array);

/* Fills all of an entry but its name and where its bytes are. The entry points into `array`. */
tsr_status tsr_npy_describe(tsr_npy_array *array, tsr_entry *entry, tsr_error *err);

/* As `accepts` in tsr_format. */
tsr_status tsr_npy_accepts(const char *name, const tsr_tensor *header, tsr_error *err);

/* Writes all that precedes the data of an accepted tensor, and returns its size. */
size_t tsr_npy_format_header(const tsr_tensor *tensor, char out[static TSR_NPY_HEADER_CAPACITY]);

/* The same for a type string such as "<f4", and a shape. */
size_t tsr_npy_format_any_header(const char *descr, uint32_t rank, const uint64_t *shape,
                                 char out[static TSR_NPY_HEADER_CAPACITY]);

#endif
