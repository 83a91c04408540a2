"""Conversion against NumPy, ml_dtypes and gguf."""

import subprocess
import sys

import gguf
import ml_dtypes
import numpy as np
import pytest
from quant_api import FLOATS, Library

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Overflows and NaNs are part of the input.

NARROW = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8_e5m2": ml_dtypes.float8_e5m2,
    "f8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "f8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "f8_e8m0": ml_dtypes.float8_e8m0fnu,
    "i16": np.int16,
    "u16": np.uint16,
    "i8": np.int8,
    "u8": np.uint8,
    "qint8": np.int8,
    "quint8": np.uint8,
}
PACKED = {
    "f4_e2m1": (ml_dtypes.float4_e2m1fn, 4),
    "i4": (ml_dtypes.int4, 4),
    "u4": (ml_dtypes.uint4, 4),
    "quint4x2": (ml_dtypes.uint4, 4),
    "i2": (ml_dtypes.int2, 2),
    "u2": (ml_dtypes.uint2, 2),
    "quint2x4": (ml_dtypes.uint2, 2),
}
WIDE = {"i32": np.int32, "qint32": np.int32, "u32": np.uint32, "i64": np.int64, "u64": np.uint64}
BLOCKS = """q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs tq1_0 tq2_0 mxfp4 nvfp4
            iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s"""


@pytest.fixture(scope="module")
def lib(build):
    return Library(build)


def assert_same_bits(found, expected):
    """NaNs need only be in the same places."""
    nan, bits = np.isnan(expected), f"u{expected.itemsize}"
    np.testing.assert_array_equal(np.isnan(found), nan)
    np.testing.assert_array_equal(found.view(bits)[~nan], expected.view(bits)[~nan])


@pytest.mark.parametrize("to", FLOATS)
@pytest.mark.parametrize("dtype", NARROW)
def test_every_bit_pattern_of_8_and_16_bit_types(lib, dtype, to):
    size = np.dtype(NARROW[dtype]).itemsize
    stored = np.arange(256**size).astype(f"u{size}")
    assert_same_bits(lib.convert(dtype, stored, to), stored.view(NARROW[dtype]).astype(np.float32).astype(FLOATS[to]))


@pytest.mark.parametrize("dtype", PACKED)
def test_every_byte_of_packed_types(lib, dtype):
    kind, bits = PACKED[dtype]
    stored = np.arange(256, dtype=np.uint8)
    fields = (stored[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1).ravel()
    for to in ("f32", "f64"):
        assert_same_bits(lib.convert(dtype, stored, to, fields.size), fields.view(kind).astype(FLOATS[to]))


def test_any_bool_but_zero_is_one(lib):
    assert lib.convert("bool", np.arange(256, dtype=np.uint8), "f32").tolist() == [0] + [1] * 255


@pytest.mark.parametrize("to", ["f32", "f64"])
@pytest.mark.parametrize("dtype", WIDE)
def test_wide_integers_round_as_in_numpy(lib, dtype, to):
    limits, random = np.iinfo(WIDE[dtype]), np.random.default_rng(0)
    values = random.integers(limits.min, limits.max, 50_000, limits.dtype, endpoint=True)
    values >>= random.integers(0, limits.bits, values.size, limits.dtype)
    values[:2] = limits.min, limits.max
    assert_same_bits(lib.convert(dtype, values, to), values.astype(FLOATS[to]))


@pytest.mark.parametrize("to", ["f16", "bf16", "f64"])
def test_f32_rounds_to_even_at_and_around_every_tie(lib, to):
    values = (np.arange(1 << 20, dtype=np.uint32)[:, None] << 12 | np.array([0, 1, 0xFFF], np.uint32)).view(np.float32)
    assert_same_bits(lib.convert("f32", values, to), values.ravel().astype(FLOATS[to]))


@pytest.mark.parametrize("to", ["f16", "bf16"])
def test_f64_rounds_once_around_every_tie(lib, to):
    """ml_dtypes rounds by way of f32, so the answers come from the neighbours on either side."""
    below = np.arange(np.array(np.inf, FLOATS[to]).view(np.uint16) - 1, dtype=np.uint16)
    ties = (below.view(FLOATS[to]).astype(np.float64) + (below + 1).view(FLOATS[to]).astype(np.float64)) / 2
    values = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = np.concatenate([below, below + below % 2, below + 1])
    assert_same_bits(lib.convert("f64", values, to), expected.view(FLOATS[to]))
    assert_same_bits(lib.convert("f64", -values, to), (expected | 0x8000).view(FLOATS[to]))


@pytest.mark.parametrize("to", ["f32", "f16"])
def test_any_f64_narrows_as_in_numpy(lib, to):
    values = np.frombuffer(np.random.default_rng(0).bytes(800_000), np.float64)
    values = np.concatenate([values, [np.inf, -np.inf, 0.0, -0.0, 65519.999, 65520]])
    assert_same_bits(lib.convert("f64", values, to), values.astype(FLOATS[to]))


@pytest.mark.parametrize("dtype", BLOCKS.split())
def test_random_blocks_equal_gguf_bit_for_bit(lib, dtype):
    kind = gguf.GGMLQuantizationType[dtype.upper()]
    blocks = np.random.default_rng(0).integers(0, 256, (2000, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    expected = gguf.quants.dequantize(blocks, kind).ravel()
    for to in ("f32", "f64"):
        assert_same_bits(lib.convert(dtype, blocks, to, expected.size), expected.astype(FLOATS[to]))


def test_the_codebooks_are_what_their_script_makes(repository):
    folder = repository / "lib" / "quant"
    made = subprocess.run([sys.executable, folder / "make_ggml_grids.py"], capture_output=True, text=True, check=True)
    assert made.stdout == (folder / "ggml_grids.h").read_text()
