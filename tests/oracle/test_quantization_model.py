"""Quantization against its formulas, written plainly in NumPy, and on a real model."""

import itertools

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from quant_api import FLOATS, Library
from safetensors.numpy import load_file


def round_half_away(values):
    wide = values.astype(np.float64)  # Where adding a half to an f32 is exact.
    return np.trunc(wide + np.copysign(0.5, wide))


def symmetric(values, limit):
    real = values.dtype.type
    largest = np.abs(values).max()
    scale = largest / real(limit) if largest else real(1)
    ratio = values / scale
    return np.clip(np.trunc(np.where(ratio < 0, ratio - real(0.5), ratio + real(0.5))), -limit, limit), scale, 0


def affine(values, limit):
    real = values.dtype.type
    low, high = min(values.min(), real(0)), max(values.max(), real(0))
    scale = (high - low) / real(2 * limit + 1) if high > low else real(1)
    zero = int((np.trunc if limit == 127 else round_half_away)(-(low / scale + real(limit + 1))))
    return np.clip(round_half_away(values / scale + real(zero)), -limit - 1, limit), scale, zero


def blocks(shape, axis, group):
    """The index of each block that has a scale, in row-major order."""
    lengths = [1] * len(shape) if group else list(shape)
    if group or axis is not None:
        lengths[-1 if axis is None else axis] = group or 1
    cuts = ([slice(at, at + n) for at in range(0, size, n)] for size, n in zip(shape, lengths, strict=True))
    return itertools.product(*cuts)


def sample(shape, dtype):
    """Smooth values, rows of ties, rows of one sign and rows of zeros."""
    random = np.random.default_rng(0)
    values = random.normal(0.3, 1, shape) * 10 ** random.uniform(-3, 1, (*shape[:-1], 1))
    rows = values.reshape(-1, shape[-1])
    rows[1::5] = random.integers(-254, 255, rows[1::5].shape) / 2
    rows[1::5, 0] = 127
    rows[2::5] = np.abs(rows[2::5])
    rows[3::5] = -np.abs(rows[3::5])
    rows[4::5] = 0
    return values.astype(FLOATS[dtype])


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("scheme", [symmetric, affine])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "axis", "group"),
    [
        ((7, 2501), None, None),
        ((7, 2501), 0, None),
        ((6, 301), -1, None),
        ((5, 6, 3, 3), 1, None),
        ((5, 2176), None, 32),
        ((3, 5, 101), None, 32),
        ((11, 37), 0, 4),
        ((2, 9, 5), 1, 3),
        ((5, 19), None, 1000),
        ((19,), 0, None),
    ],
)
def test_every_recipe_equals_its_formula_bit_for_bit(build, shape, axis, group, dtype, scheme, bits):
    array = sample(shape, dtype)
    values = array.astype(np.float64 if (dtype, scheme) == ("f64", symmetric) else np.float32)
    codes, restored, scales, zeros = np.empty(shape, np.int8), np.empty_like(values), [], []
    for block in blocks(shape, axis, group):
        codes[block], scale, zero = scheme(values[block], 2 ** (bits - 1) - 1)
        restored[block] = (codes[block].astype(values.dtype) - zero) * scale
        scales.append(scale)
        zeros.append(zero)
    packed = codes.ravel()
    if bits == 4:
        packed = packed[::2] & 15 | np.append(packed, np.int8(0))[1::2] << 4

    found = Library(build).quantize(dtype, array, scheme.__name__, bits, axis, group)

    assert found[0] == packed.tobytes()
    assert found[1] == np.array(scales, values.dtype).tobytes()
    assert found[2] == (np.array(zeros, np.int8).tobytes() if scheme is affine else None)
    assert found[3].tobytes() == restored.tobytes()


@pytest.mark.model
def test_gpt2_per_channel_is_a_quarter_of_its_size_and_within_half_a_step(cli, tmp_path):
    path, store = hf_hub_download("openai-community/gpt2", "model.safetensors"), tmp_path / "gpt2.tsr"
    cli("import", store, path)

    report = cli.json("quantize", store, "--scheme", "int8-symmetric", "--axis", 0, "--to", "int8")

    assert 0.25 < report["bytes_after"] / report["bytes_before"] < 0.26
    weights = load_file(path)
    assert {row["name"] for row in report["tensors"] if row["quantized"]} == weights.keys()
    for row in report["tensors"]:
        original = weights[row["name"]]
        channels = original.reshape(len(original) if original.ndim > 1 else 1, -1)
        restored = np.frombuffer(cli("cat", store, row["name"], "-c", "int8", "--as", "f32").stdout, np.float32)
        errors = np.abs(restored.reshape(channels.shape) - channels).max(axis=1)
        largest = np.abs(channels).max(axis=1).astype(np.float64)
        assert (errors <= largest / 127 / 2 + largest * 2**-22).all(), row["name"]
        assert row["max_error"] == pytest.approx(errors.max(), rel=1e-6)
