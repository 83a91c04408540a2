"""Slicing, printing and statistics against NumPy, through the C API."""

import ctypes as c
import random
import re
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from quant_api import struct

MAX_RANK = 32
ERR_RANGE = 14
DTYPES = {
    "bool": np.bool_,
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "c64": np.complex64,
    "c128": np.complex128,
    "bf16": ml_dtypes.bfloat16,
    "f8_e5m2": ml_dtypes.float8_e5m2,
    "f8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "f8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "f8_e8m0": ml_dtypes.float8_e8m0fnu,
}
INTEGERS = [name for name in DTYPES if name[0] in "iu" or name == "bool"]
FLOATS = [name for name in DTYPES if name not in INTEGERS]

Write = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p, c.c_size_t, c.c_void_p)


def sized(**fields):
    kind = struct(struct_size=c.c_size_t, **fields)
    return lambda *values: kind(c.sizeof(kind), *values)


Sink = struct(write=Write, context=c.c_void_p)
Tensor = sized(
    dtype=c.c_int,
    rank=c.c_uint32,
    shape=c.c_void_p,
    strides=c.c_void_p,
    data=c.c_void_p,
    size=c.c_uint64,
    rest=c.c_void_p * 4,
)
PrintOptions = sized(
    threshold=c.c_uint64, edge_items=c.c_uint32, line_width=c.c_uint32, precision=c.c_uint32, raw=c.c_bool
)
StatsOptions = sized(progress=c.c_void_p * 2, histogram=c.c_void_p, bins=c.c_size_t, raw=c.c_bool)
Stats = sized(counts=c.c_uint64 * 4, moments=c.c_double * 4)


@pytest.fixture(scope="module")
def lib(build):
    return c.CDLL(str(build / "lib" / "libtsrdb.so"))


@contextmanager
def sliced(lib, name, array, text=""):
    """Wraps an array and parses a slice, giving the first three arguments of each function under test."""
    dtype, view, count = c.c_int(), c.c_void_p(), c.c_size_t()
    assert lib.tsr_dtype_parse(name.encode(), c.byref(dtype), None) == 0
    shape, strides = np.array(array.shape, np.uint64), np.array(array.strides, np.int64)
    tensor = Tensor(dtype, array.ndim, shape.ctypes.data, strides.ctypes.data, array.ctypes.data, array.nbytes)
    ranges = (c.c_int64 * 3 * MAX_RANK)()
    assert lib.tsr_slice_parse(text.encode(), array.ndim, ranges, c.byref(count), None) == 0, text
    assert lib.tsr_view_wrap(c.byref(tensor), b"w", None, None, c.byref(view), None) == 0
    try:
        yield view, ranges, count
    finally:
        lib.tsr_view_release(view)


def printed(lib, name, array, text="", *options):
    pieces = []
    sink = Sink(Write(lambda _context, data, size, _err: pieces.append(c.string_at(data, size)) or 0))
    with sliced(lib, name, array, text) as arguments:
        assert lib.tsr_view_print(*arguments, c.byref(PrintOptions(*options)), sink, None) == 0
    return b"".join(pieces).decode("ascii")


def random_array(rng, name, longest):
    """Random bits, with the axes in memory in any order."""
    shape = [rng.randint(1, longest) if rng.random() > 0.02 else 0 for _ in range(rng.randint(0, 4))]
    dtype = np.dtype(DTYPES[name])
    bits = np.frombuffer(rng.randbytes(int(np.prod(shape)) * dtype.itemsize), np.uint8)
    array = (bits & 1 if name == "bool" else bits).view(dtype).reshape(shape)
    return array.transpose(rng.sample(range(array.ndim), array.ndim))


def random_slice(rng, rank):
    """The text of a slice, and the same as an index for NumPy."""

    def number():
        return rng.choice([None] * 8 + [rng.randint(-9, 9)] * 6 + [2**63 - 1, -(2**63), 10**30])

    items = [
        rng.randint(-4, 3) if rng.random() < 0.2 else slice(number(), number(), number() or None)
        for _ in range(rng.randint(0, rank))
    ]
    if rng.random() < 0.3:
        items.insert(rng.randint(0, len(items)), ...)
    words = [f"{item.start}:{item.stop}:{item.step}" if isinstance(item, slice) else str(item) for item in items]
    return ",".join(words).replace("None", "").replace("Ellipsis", "..."), tuple(items)


def test_slices_have_numpys_shape_and_bytes(lib):
    rng = random.Random(1)
    for _ in range(4000):
        name = rng.choice(INTEGERS)
        array = random_array(rng, name, 7)
        text, index = random_slice(rng, array.ndim)
        rank, shape = c.c_uint32(), (c.c_uint64 * MAX_RANK)()
        with sliced(lib, name, array, text) as arguments:
            status = lib.tsr_view_slice_shape(*arguments, c.byref(rank), shape, None)
            try:
                expected = array[index]
            except IndexError:
                assert status == ERR_RANGE, (array.shape, text)
                continue
            assert (status, tuple(shape[: rank.value])) == (0, expected.shape), (array.shape, text)
            out = c.create_string_buffer(expected.nbytes)
            assert lib.tsr_view_copy(*arguments, out, c.c_size_t(len(out)), None) == 0
            assert out.raw == expected.tobytes(), (array.shape, text)


def test_integers_print_exactly_as_in_numpy(lib):
    rng = random.Random(2)
    for _ in range(500):
        name = rng.choice(INTEGERS)
        array = random_array(rng, name, 9)
        text, index = ("...,::-1", np.s_[..., ::-1]) if array.ndim and rng.random() < 0.5 else ("", ...)
        assert printed(lib, name, array, text) == np.array2string(array[index])
        threshold, edge, width = rng.randint(1, 300), rng.randint(1, 4), rng.randint(1, 120)
        expected = np.array2string(array[index], threshold=threshold, edgeitems=edge, max_line_width=width)
        assert printed(lib, name, array, text, threshold, edge, width) == expected


def test_a_long_row_prints_in_full_as_in_numpy(lib):
    array = np.arange(-5000, 5000, dtype=np.int32)
    assert printed(lib, "i32", array, "::-3", 2**64 - 1) == np.array2string(array[::-3], threshold=array.size)


@pytest.mark.parametrize("name", FLOATS)
def test_floats_printed_in_full_read_back_unchanged(lib, name):
    dtype = np.dtype(DTYPES[name])
    array = np.frombuffer(random.Random(3).randbytes(3000 * dtype.itemsize), dtype).reshape(3, -1)
    words = re.findall(r"[^][\s]+", printed(lib, name, array, "", array.size, 0, 0, 17))
    with np.errstate(invalid="ignore"):
        expected = array.ravel().astype(np.complex128 if name[0] == "c" else np.float64)
    found = np.array([complex(word) if name[0] == "c" else float(word) for word in words])
    np.testing.assert_array_equal(found.view(np.float64), expected.view(np.float64))


@pytest.mark.parametrize("name", ["f64", "f32", "bf16", "f8_e5m2", "i16"])
def test_statistics_and_histograms_are_numpys(lib, name):
    array = np.random.default_rng(4).normal(30, 100, (300, 77)).astype(DTYPES[name])
    array[0, :5] = 0
    if name != "i16":
        array[2, 1:4] = np.nan, np.inf, -np.inf
    values = array[::2, 1:].astype(np.float64)
    finite = values[np.isfinite(values)]
    bins, stats = np.zeros(16, np.uint64), Stats()
    options = StatsOptions((None, None), bins.ctypes.data, bins.size)
    with sliced(lib, name, array, "::2,1:") as arguments:
        assert lib.tsr_view_stats(*arguments, c.byref(options), c.byref(stats), None) == 0
    assert stats.counts[:] == [values.size, (values == 0).sum(), np.isnan(values).sum(), np.isinf(values).sum()]
    assert stats.moments[:] == pytest.approx([finite.min(), finite.max(), finite.mean(), finite.std()], rel=1e-12)
    np.testing.assert_array_equal(bins, np.histogram(finite, bins.size)[0])
