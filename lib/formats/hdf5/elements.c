#include "formats/hdf5/elements.h"

#include "formats/import/array_types.h"

#define DTYPE_ATTRIBUTE "dtype"

static void choose_integer(hid_t type, tsr_hdf5_element *out) {
    static const tsr_dtype by_size[2][4] = {{TSR_DTYPE_U8, TSR_DTYPE_U16, TSR_DTYPE_U32, TSR_DTYPE_U64},
                                            {TSR_DTYPE_I8, TSR_DTYPE_I16, TSR_DTYPE_I32, TSR_DTYPE_I64}};
    size_t size = tsr_h5.H5Tget_size(type);
    if (size != 1 && size != 2 && size != 4 && size != 8) {
        out->unsupported = "its integers are not of 8, 16, 32 or 64 bits";
        return;
    }
    bool is_signed = tsr_h5.H5Tget_class(type) != H5T_BITFIELD && tsr_h5.H5Tget_sign(type) == H5T_SGN_2;
    out->dtype = by_size[is_signed][__builtin_ctzl(size)];
}

static void choose_float(hid_t type, tsr_hdf5_element *out) {
    static const struct {
        size_t bits, exponent_bits;
        tsr_dtype dtype;
    } layouts[] = {{4, 2, TSR_DTYPE_F4_E2M1},   {6, 2, TSR_DTYPE_F6_E2M3}, {6, 3, TSR_DTYPE_F6_E3M2},
                   {8, 4, TSR_DTYPE_F8_E4M3FN}, {8, 5, TSR_DTYPE_F8_E5M2}, {16, 5, TSR_DTYPE_F16},
                   {16, 8, TSR_DTYPE_BF16},     {32, 8, TSR_DTYPE_F32},    {64, 11, TSR_DTYPE_F64}};
    size_t size = tsr_h5.H5Tget_size(type), sign = 0, exponent = 0, exponent_bits = 0, mantissa = 0, mantissa_bits = 0;
    (void)tsr_h5.H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits);
    out->unsupported = "its floats are not f16, bf16, f32 or f64, nor a narrower kind that HDF5 defines";
    for (size_t i = 0; i < TSR_COUNT_OF(layouts); i++)
        if (size == tsr_ceil_div(layouts[i].bits, 8) && exponent_bits == layouts[i].exponent_bits &&
            sign == layouts[i].bits - 1 && exponent == mantissa_bits && exponent + exponent_bits == sign &&
            mantissa == 0 && tsr_h5.H5Tget_ebias(type) == ((size_t)1 << (exponent_bits - 1)) - 1) {
            out->dtype = layouts[i].dtype;
            out->unsupported = NULL;
        }
}

/* A copy of a number type that is little-endian and has no padding bits. */
static hid_t plain_copy(hid_t type) {
    hid_t copy = tsr_h5.H5Tcopy(type);
    if (copy >= 0 && tsr_h5.H5Tset_order(copy, H5T_ORDER_LE) >= 0 && tsr_h5.H5Tset_offset(copy, 0) >= 0 &&
        tsr_h5.H5Tset_precision(copy, 8 * tsr_h5.H5Tget_size(type)) >= 0)
        return copy;
    tsr_hdf5_close(copy);
    return H5I_INVALID_HID;
}

/* h5py writes bool as an enum of FALSE and TRUE. */
static void choose_enum(hid_t type, tsr_hdf5_element *out) {
    choose_integer(type, out);
    if (tsr_h5.H5Tget_size(type) == 1 && tsr_h5.H5Tget_nmembers(type) == 2 &&
        tsr_h5.H5Tget_member_index(type, "FALSE") >= 0 && tsr_h5.H5Tget_member_index(type, "TRUE") >= 0)
        out->dtype = TSR_DTYPE_BOOL;
    out->was_enum = out->dtype != TSR_DTYPE_BOOL;
    out->big_endian = tsr_h5.H5Tget_size(type) > 1 && tsr_h5.H5Tget_order(type) == H5T_ORDER_BE;
    out->memory_type = tsr_h5.H5Tcopy(type);
}

static tsr_hdf5_element choose_member(hid_t type, const char *name) {
    int index = tsr_h5.H5Tget_member_index(type, name);
    hid_t member = index >= 0 ? tsr_h5.H5Tget_member_type(type, index) : H5I_INVALID_HID;
    tsr_hdf5_element chosen = {.unsupported = "", .memory_type = H5I_INVALID_HID};
    if (member >= 0 && tsr_h5.H5Tget_class(member) == H5T_FLOAT)
        chosen = tsr_hdf5_choose_element(member);
    tsr_hdf5_close(member);
    return chosen;
}

/* Gives the complex dtype whose parts are of `part`, if there is one. */
static bool pair_up(tsr_dtype part, tsr_dtype *out) {
    *out = part == TSR_DTYPE_F16 ? TSR_DTYPE_C32 : part == TSR_DTYPE_F32 ? TSR_DTYPE_C64 : TSR_DTYPE_C128;
    return part == TSR_DTYPE_F16 || part == TSR_DTYPE_F32 || part == TSR_DTYPE_F64;
}

#if H5_VERSION_GE(2, 0, 0)
static void choose_native_complex(hid_t type, tsr_hdf5_element *out) {
    hid_t part = tsr_h5.H5Tget_super(type);
    choose_float(part, out);
    if (out->unsupported || !pair_up(out->dtype, &out->dtype))
        out->unsupported = "the parts of its complex numbers are not f16, f32 or f64";
    out->big_endian = tsr_h5.H5Tget_order(part) == H5T_ORDER_BE;
    out->memory_type = tsr_h5.H5Tcopy(type);
    tsr_hdf5_close(part);
}
#endif

/* h5py writes a complex number as a compound of r and i, and MATLAB of real and imag. */
static void choose_complex(hid_t type, tsr_hdf5_element *out) {
    bool short_names = tsr_h5.H5Tget_member_index(type, "r") >= 0;
    const char *real_name = short_names ? "r" : "real", *imaginary_name = short_names ? "i" : "imag";
    tsr_hdf5_element real = choose_member(type, real_name), imaginary = choose_member(type, imaginary_name);
    if (tsr_h5.H5Tget_nmembers(type) != 2 || real.unsupported || imaginary.unsupported ||
        real.dtype != imaginary.dtype || !pair_up(real.dtype, &out->dtype)) {
        out->unsupported = "it holds records";
    } else {
        size_t half = tsr_dtype_describe(real.dtype)->unit_bytes;
        hid_t pair = tsr_h5.H5Tcreate(H5T_COMPOUND, 2 * half);
        if (tsr_h5.H5Tinsert(pair, real_name, 0, real.memory_type) >= 0 &&
            tsr_h5.H5Tinsert(pair, imaginary_name, half, imaginary.memory_type) >= 0)
            out->memory_type = pair;
        else
            tsr_hdf5_close(pair);
    }
    tsr_hdf5_close(real.memory_type);
    tsr_hdf5_close(imaginary.memory_type);
}

static void choose_array(hid_t type, tsr_hdf5_element *out) {
    hid_t item = tsr_h5.H5Tget_super(type);
    int rank = tsr_h5.H5Tget_array_ndims(type);
    if (item < 0 || tsr_h5.H5Tget_class(item) == H5T_ARRAY || rank < 1 || rank > H5S_MAX_RANK) {
        out->unsupported = "it holds arrays of arrays";
    } else {
        *out = tsr_hdf5_choose_element(item);
        out->rank = rank;
        hid_t item_in_memory = out->memory_type;
        out->memory_type = tsr_h5.H5Tget_array_dims2(type, out->shape) == rank
                               ? tsr_h5.H5Tarray_create2(item_in_memory, rank, out->shape)
                               : H5I_INVALID_HID;
        tsr_hdf5_close(item_in_memory);
    }
    tsr_hdf5_close(item);
}

tsr_hdf5_element tsr_hdf5_choose_element(hid_t type) {
    tsr_hdf5_element chosen = {.memory_type = H5I_INVALID_HID};
    switch (tsr_h5.H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_BITFIELD:
        choose_integer(type, &chosen);
        chosen.memory_type = plain_copy(type);
        break;
    case H5T_FLOAT:
        choose_float(type, &chosen);
        /* The library would take the largest values of a narrow float for infinities, so it must convert none. */
        chosen.memory_type = tsr_h5.H5Tget_size(type) == 1 ? tsr_h5.H5Tcopy(type) : plain_copy(type);
        break;
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX:
        choose_native_complex(type, &chosen);
        break;
#endif
    case H5T_ENUM:
        choose_enum(type, &chosen);
        break;
    case H5T_COMPOUND:
        choose_complex(type, &chosen);
        break;
    case H5T_ARRAY:
        choose_array(type, &chosen);
        break;
    case H5T_STRING:
        chosen.unsupported = "it holds strings";
        break;
    case H5T_OPAQUE:
        chosen.unsupported = "it holds opaque items, and no attribute '" DTYPE_ATTRIBUTE "' names their type";
        chosen.memory_type = tsr_h5.H5Tcopy(type);
        break;
    default:
        chosen.unsupported = "it holds references, opaque items or items of varying length";
    }
    return chosen;
}

/* ---- Opaque items ---- */

static const tsr_dtype_info *read_dtype_name(hid_t attribute, hid_t type) {
    char fixed[32] = "", *varying = NULL;
    if (tsr_h5.H5Tis_variable_str(type) <= 0)
        return tsr_h5.H5Tget_size(type) < sizeof fixed && tsr_h5.H5Aread(attribute, type, fixed) >= 0
                   ? tsr_array_type(tsr_text_of(fixed))
                   : NULL;
    if (tsr_h5.H5Aread(attribute, type, (void *)&varying) < 0 || !varying)
        return NULL;
    const tsr_dtype_info *named = tsr_array_type(tsr_text_of(varying));
    (void)tsr_h5.H5free_memory(varying);
    return named;
}

bool tsr_hdf5_name_opaque(hid_t dataset, hid_t type, tsr_hdf5_element *element) {
    if (tsr_h5.H5Tget_class(type) != H5T_OPAQUE)
        return false;
    hid_t attribute = tsr_h5.H5Aopen(dataset, DTYPE_ATTRIBUTE, H5P_DEFAULT);
    hid_t text = tsr_h5.H5Aget_type(attribute), space = tsr_h5.H5Aget_space(attribute);
    bool is_one_string = tsr_h5.H5Tget_class(text) == H5T_STRING && tsr_h5.H5Sget_simple_extent_npoints(space) == 1;
    const tsr_dtype_info *named = is_one_string ? read_dtype_name(attribute, text) : NULL;
    tsr_hdf5_close(space);
    tsr_hdf5_close(text);
    tsr_hdf5_close(attribute);
    if (!named || tsr_array_item_size(named) != tsr_h5.H5Tget_size(type))
        return false;
    element->dtype = named->dtype;
    element->unsupported = NULL;
    return true;
}
