"""What NumPy, torch and DLPack call each dtype. One that is not listed appears in all three as packed bytes."""

from typing import Any, NamedTuple

import numpy as np

# DLPack's type codes.
INT, UINT, FLOAT, BFLOAT, COMPLEX, BOOL = 0, 1, 2, 4, 5, 6


class Dtype(NamedTuple):
    numpy: str | None
    torch: str | None
    code: int
    bits: int


PACKED = Dtype(None, None, UINT, 8)

# Where several rows share a NumPy dtype, an array is saved as the first.
DTYPES = {
    "bool": Dtype("bool", "bool", BOOL, 8),
    "u8": Dtype("uint8", "uint8", UINT, 8),
    "u16": Dtype("uint16", "uint16", UINT, 16),
    "u32": Dtype("uint32", "uint32", UINT, 32),
    "u64": Dtype("uint64", "uint64", UINT, 64),
    "i8": Dtype("int8", "int8", INT, 8),
    "i16": Dtype("int16", "int16", INT, 16),
    "i32": Dtype("int32", "int32", INT, 32),
    "i64": Dtype("int64", "int64", INT, 64),
    "f16": Dtype("float16", "float16", FLOAT, 16),
    "f32": Dtype("float32", "float32", FLOAT, 32),
    "f64": Dtype("float64", "float64", FLOAT, 64),
    "c32": Dtype(None, "complex32", COMPLEX, 32),
    "c64": Dtype("complex64", "complex64", COMPLEX, 64),
    "c128": Dtype("complex128", "complex128", COMPLEX, 128),
    "bf16": Dtype("bfloat16", "bfloat16", BFLOAT, 16),
    "f8_e4m3fn": Dtype("float8_e4m3fn", "float8_e4m3fn", 10, 8),
    "f8_e4m3fnuz": Dtype("float8_e4m3fnuz", "float8_e4m3fnuz", 11, 8),
    "f8_e5m2": Dtype("float8_e5m2", "float8_e5m2", 12, 8),
    "f8_e5m2fnuz": Dtype("float8_e5m2fnuz", "float8_e5m2fnuz", 13, 8),
    "f8_e8m0": Dtype("float8_e8m0fnu", "float8_e8m0fnu", 14, 8),
    "f4_e2m1": Dtype(None, "float4_e2m1fn_x2", UINT, 8),
    "qint8": Dtype("int8", "qint8", INT, 8),
    "quint8": Dtype("uint8", "quint8", UINT, 8),
    "qint32": Dtype("int32", "qint32", INT, 32),
    "quint4x2": Dtype(None, "quint4x2", UINT, 8),
    "quint2x4": Dtype(None, "quint2x4", UINT, 8),
    "bits1x8": Dtype("uint8", "bits1x8", UINT, 8),
    "bits2x4": Dtype("uint8", "bits2x4", UINT, 8),
    "bits4x2": Dtype("uint8", "bits4x2", UINT, 8),
    "bits8": Dtype("uint8", "bits8", UINT, 8),
    "bits16": Dtype("uint16", "bits16", UINT, 16),
}


class _ToNumpy(dict[str, np.dtype[Any] | None]):
    """Filled on demand, so that ml_dtypes is imported only when it is needed."""

    def __missing__(self, name: str) -> np.dtype[Any] | None:
        numpy_name = DTYPES.get(name, PACKED).numpy
        dtype: np.dtype[Any] | None = None
        if numpy_name and numpy_name.startswith(("bfloat", "float8")):
            import ml_dtypes

            dtype = np.dtype(getattr(ml_dtypes, numpy_name))
        elif numpy_name:
            dtype = np.dtype(numpy_name)
        self[name] = dtype
        return dtype


class _FromNumpy(dict[np.dtype[Any], str | None]):
    """Gives None for a dtype that a store lacks, and for one that is not in native byte order."""

    def __missing__(self, dtype: np.dtype[Any]) -> str | None:
        names = (name for name, row in DTYPES.items() if row.numpy == dtype.name and dtype.isnative)
        self[dtype] = next(names, None)
        return self[dtype]


TO_NUMPY = _ToNumpy()
FROM_NUMPY = _FromNumpy()
