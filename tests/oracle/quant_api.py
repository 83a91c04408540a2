"""The conversion and quantization calls of libtsrdb, on NumPy arrays."""

import ctypes as c

import ml_dtypes
import numpy as np

FLOATS = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
SCHEMES = {"symmetric": 1, "affine": 2}


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Error = struct(status=c.c_int, system_error=c.c_int, message=c.c_char * 2040)
Quant = struct(
    struct_size=c.c_size_t,
    scheme=c.c_int,
    scale_dtype=c.c_int,
    zero_dtype=c.c_int,
    block=c.c_void_p,
    count=c.c_uint64,
    scales=c.c_void_p,
    zero_points=c.c_void_p,
)
Tensor = struct(
    struct_size=c.c_size_t,
    dtype=c.c_int,
    rank=c.c_uint32,
    shape=c.c_void_p,
    strides=c.c_void_p,
    data=c.c_void_p,
    size=c.c_uint64,
    quant=c.POINTER(Quant),
)
Recipe = struct(
    struct_size=c.c_size_t, scheme=c.c_int, bits=c.c_uint32, has_axis=c.c_bool, axis=c.c_int32, group=c.c_uint64
)


class Library:
    def __init__(self, build):
        self.dll = c.CDLL(str(build / "lib" / "libtsrdb.so"))
        self.dll.tsr_view_tensor.restype = c.POINTER(Tensor)
        self.dll.tsr_dtype_name.restype = c.c_char_p

    def call(self, name, *args):
        error = Error()
        assert getattr(self.dll, name)(*args, c.byref(error)) == 0, error.message

    def tag(self, dtype):
        tag = c.c_int()
        self.call("tsr_dtype_parse", dtype.encode(), c.byref(tag))
        return tag

    def convert(self, dtype, stored, to, count=None):
        out = np.empty(stored.size if count is None else count, FLOATS[to])
        source = (self.tag(dtype), c.c_void_p(stored.ctypes.data), c.c_size_t(out.size))
        self.call("tsr_convert", *source, self.tag(to), c.c_void_p(out.ctypes.data), c.c_size_t(out.nbytes))
        return out

    def quantize(self, dtype, array, scheme, bits, axis, group):
        """Returns the payload, the scales, the zero points or None, and the tensor dequantized to the scales' type."""
        shape, view, result = np.array(array.shape, np.uint64), c.c_void_p(), c.c_void_p()
        tensor = Tensor(c.sizeof(Tensor), self.tag(dtype), array.ndim, shape.ctypes.data, None, array.ctypes.data)
        tensor.size = array.nbytes
        recipe = Recipe(c.sizeof(Recipe), SCHEMES[scheme], bits, axis is not None, axis or 0, group or 0)
        self.call("tsr_view_wrap", c.byref(tensor), b"w", None, None, c.byref(view))
        try:
            self.call("tsr_view_quantize", view, c.byref(recipe), c.byref(result))
            made = self.dll.tsr_view_tensor(result).contents
            quant = made.quant.contents
            back = np.empty(array.shape, FLOATS[self.dll.tsr_dtype_name(quant.scale_dtype).decode()])
            out = (c.c_void_p(back.ctypes.data), c.c_size_t(back.nbytes))
            self.call("tsr_view_convert", result, None, c.c_size_t(0), quant.scale_dtype, *out)
            scales = c.string_at(quant.scales, quant.count * back.itemsize)
            zero_points = c.string_at(quant.zero_points, quant.count) if quant.zero_points else None
            return c.string_at(made.data, made.size), scales, zero_points, back
        finally:
            self.dll.tsr_view_release(result)
            self.dll.tsr_view_release(view)
