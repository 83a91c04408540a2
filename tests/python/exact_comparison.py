"""Compares states bit for bit."""

import argparse
import collections
import ctypes
import dataclasses
import types

import numpy as np


def tensor_bytes(tensor):
    packed = tensor.resolve_conj().resolve_neg().contiguous()
    return ctypes.string_at(packed.data_ptr(), packed.nbytes)


def assert_same(found, expected):
    """Compares nested states: types, order, dtypes, shapes and bits."""
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple | collections.deque):
        assert len(found) == len(expected) and getattr(found, "maxlen", 0) == getattr(expected, "maxlen", 0)
        for found_item, expected_item in zip(found, expected, strict=True):
            assert_same(found_item, expected_item)
    elif isinstance(expected, set | frozenset):
        assert_same(sorted(found, key=repr), sorted(expected, key=repr))
    elif isinstance(expected, argparse.Namespace | types.SimpleNamespace):
        assert_same(vars(found), vars(expected))
    elif dataclasses.is_dataclass(type(expected)):
        for field in dataclasses.fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif hasattr(expected, "data_ptr"):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert tensor_bytes(found) == tensor_bytes(expected)
    else:
        assert repr(found) == repr(expected)
