#include "formats/numpy/sparse.h"

#include "formats/numpy/npy.h"
#include "formats/syntax/text.h"

#define SMALL_MEMBER (4 * TSR_KIB)
#define FORMAT_SIZE 3

bool tsr_is_sparse_format(const void *text, size_t size) {
    static const char *const formats[] = {"csr", "csc", "bsr", "coo", "dia"};
    for (size_t i = 0; i < TSR_COUNT_OF(formats); i++)
        if (tsr_text_is(tsr_text_over(text, size), formats[i]))
            return true;
    return false;
}

/* Leaves `data` empty unless there is such a member, small and with a sound header. */
static tsr_status load_small(tsr_zip *zip, const char *name, tsr_npy_array *array, tsr_reader *data, tsr_error *err) {
    uint64_t index = 0;
    tsr_zip_member *member = NULL;
    *data = (tsr_reader){0};
    *array = (tsr_npy_array){0};
    if (!tsr_zip_find(zip, name, &index))
        return TSR_OK;
    TSR_TRY(tsr_zip_member_at(zip, index, &member, err));
    if (member->size > SMALL_MEMBER)
        return TSR_OK;
    TSR_TRY(tsr_zip_load(member, err));
    tsr_reader reader = tsr_reader_over(member->data, member->size, NULL);
    if (tsr_npy_read_header(&reader, array) == TSR_OK)
        *data = reader;
    data->big_endian = array->big_endian;
    return TSR_OK;
}

/* It is of bytes, or in files from before SciPy 1.0 of four-byte characters. */
static bool read_format(const tsr_npy_array *array, tsr_reader data, char *out) {
    unsigned width = array->kind == 'U' ? 4 : 1;
    if ((array->kind != 'S' && array->kind != 'U') || array->rank != 0 || tsr_reader_left(&data) != FORMAT_SIZE * width)
        return false;
    for (uint64_t i = 0, letter = 0; i < FORMAT_SIZE && tsr_read_uint(&data, "", width, &letter) == TSR_OK; i++)
        out[i] = (char)(letter < 0x80 ? letter : 0);
    return tsr_is_sparse_format(out, FORMAT_SIZE);
}

static bool read_shape(const tsr_npy_array *array, tsr_reader data, tsr_sparse_matrix *out) {
    if (array->unsupported || (array->dtype != TSR_DTYPE_I64 && array->dtype != TSR_DTYPE_I32) || array->rank != 1 ||
        array->shape[0] > TSR_MAX_RANK)
        return false;
    for (; out->rank < array->shape[0]; out->rank++)
        if (tsr_read_uint(&data, "", tsr_dtype_describe(array->dtype)->unit_bytes, &out->shape[out->rank]) != TSR_OK)
            return false;
    return true;
}

tsr_status tsr_sparse_find(tsr_zip *zip, tsr_sparse_matrix *out, tsr_error *err) {
    tsr_sparse_matrix found = {0};
    tsr_npy_array array;
    tsr_reader data;
    *out = found;
    TSR_TRY(load_small(zip, TSR_SPARSE_MEMBER, &array, &data, err));
    if (!read_format(&array, data, found.format))
        return TSR_OK;
    TSR_TRY(load_small(zip, "shape.npy", &array, &data, err));
    if (data.base && read_shape(&array, data, &found))
        *out = found;
    return TSR_OK;
}
