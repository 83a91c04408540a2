"""Helpers for the tests of the Python package."""

import ctypes
from pathlib import Path

import numpy as np


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def damage(store, values):
    """Flips one stored bit at the start of `values`, an array that the store holds once."""
    needle = np.asarray(values).tobytes()[:64]
    (file,) = [file for file in Path(store).glob("*.data") if needle in file.read_bytes()]
    offset = file.read_bytes().index(needle)
    file.chmod(0o644)
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes([needle[0] ^ 1]))


def mapped_file(address):
    """The file that this process has mapped at an address, or an empty string."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, *rest = line.split(maxsplit=5)
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            return rest[4] if len(rest) > 4 else ""
    raise AssertionError(f"nothing is mapped at {address:#x}")


def data_bytes(store):
    return sum(file.stat().st_size for file in Path(store).glob("*.data"))


def tensor_bytes(tensor):
    packed = tensor.resolve_conj().resolve_neg().contiguous()
    return ctypes.string_at(packed.data_ptr(), packed.nbytes)


def assert_same(found, expected):
    """Compares nested states: types, order, dtypes, shapes and bits."""
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for found_item, expected_item in zip(found, expected, strict=True):
            assert_same(found_item, expected_item)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif hasattr(expected, "data_ptr"):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert tensor_bytes(found) == tensor_bytes(expected)
    else:
        assert repr(found) == repr(expected)
