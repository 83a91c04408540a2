"""Snapshot.load_into() and compare(), on the CPU and on a GPU."""

import ml_dtypes
import numpy as np
import pytest
import torch
from data_files import damage
from exact_comparison import assert_same

import tsrdb

BLOCK = 256 << 10


def snapshot_of(store, state):
    tsrdb.save(store, state)
    return tsrdb.open(store)


def on_cpu(tensors):
    return {name: tensor.detach().cpu() for name, tensor in tensors.items()}


def awkward_arrays():
    return {
        "plain": np.zeros((300, 301), np.float32),
        "columns": np.zeros((7, 5), np.int16).T,
        "backwards": np.zeros(40)[::-3],
        "big-endian": np.zeros(9, ">u4"),
        "bf16": np.zeros(33, ml_dtypes.bfloat16),
        "scalar": np.zeros((), np.complex64),
        "empty": np.zeros((0, 4), np.uint8),
    }


def test_arrays_of_any_layout_are_filled_where_they_are(store):
    live = awkward_arrays()
    expected = {name: np.arange(1, a.size + 1).reshape(a.shape).astype(a.dtype) for name, a in live.items()}
    snapshot = snapshot_of(store, {**expected, "not wanted": np.ones(3)})
    assert snapshot.compare(live) == sorted(live.keys() - {"empty"})
    snapshot.load_into(live)
    assert_same(live, expected)
    assert not live["backwards"].base[:39].reshape(13, 3)[:, 1:].any()
    assert snapshot.compare(live) == []


def test_tensors_of_any_layout_are_filled_where_they_are(store, device):
    spaced = torch.zeros(6, 10, device=device)
    with torch.inference_mode():
        inference = torch.zeros(4, 3, device=device)
    live = {
        "parameter": torch.nn.Parameter(torch.zeros(300, 301, device=device)),
        "columns": torch.zeros(7, 5, dtype=torch.bfloat16, device=device).T,
        "even": spaced[:, ::2],
        "odd": spaced[:, 1::2],
        "unaligned": torch.zeros(300, dtype=torch.uint8, device=device)[3:],
        "conjugate": torch.zeros(5, dtype=torch.complex64, device=device).conj(),
        "inference": inference.T,
        "scalar": torch.zeros((), dtype=torch.int64, device=device),
        "empty": torch.zeros(0, 4, device=device),
        "on the host": torch.zeros(3),
    }
    expected = {name: (torch.rand(t.shape, dtype=torch.complex64) * 99 + 1) for name, t in live.items()}
    expected = {name: (t if live[name].is_complex() else t.real).to(live[name].dtype) for name, t in expected.items()}
    addresses = [tensor.data_ptr() for tensor in live.values()]
    snapshot = snapshot_of(store, expected)
    assert snapshot.compare(live) == sorted(live.keys() - {"empty"})
    snapshot.load_into(live)
    assert_same(on_cpu(live), expected)
    assert [tensor.data_ptr() for tensor in live.values()] == addresses
    assert snapshot.compare(live) == []


@pytest.mark.parametrize("size", [1, 240, 241, BLOCK, BLOCK + 1, 2 * BLOCK + 240])
def test_one_flipped_bit_is_found_at_either_end(store, device, size):
    values = torch.randint(0, 256, (size,), dtype=torch.uint8)
    snapshot = snapshot_of(store, dict.fromkeys("zab", values) | {"same": values.clone()})
    live = {name: values.to(device, copy=True) for name in ("z", "same", "a")}
    live["z"][0] ^= 1
    live["a"][-1] ^= 128
    assert snapshot.compare(live) == ["a", "z"]


def test_comparing_goes_by_bits_dtypes_and_shapes(store):
    stored = {"nan": np.array([np.nan]), "zero": np.zeros(2), "dtype": np.zeros(4), "shape": np.zeros((2, 3))}
    live = {"nan": np.array([np.nan]), "zero": -np.zeros(2), "dtype": np.zeros(4, np.int64), "shape": np.zeros((3, 2))}
    snapshot = snapshot_of(store, stored)
    assert snapshot.compare(live) == ["dtype", "shape", "zero"]
    with pytest.raises(tsrdb.NotFoundError, match="'absent'"):
        snapshot.compare({"absent": np.zeros(1)})


def test_comparing_needs_only_the_checksums(store, device):
    values = torch.randn(BLOCK // 2)
    tsrdb.save(store, {"w": values})
    damage(store, values)
    assert tsrdb.open(store).compare({"w": values.to(device)}) == []


@pytest.mark.filterwarnings("ignore:.*quantized tensor creation", "ignore:torch has no type")
@pytest.mark.parametrize("scheme", ["int8-symmetric", "int4-symmetric", "q8_0"])
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_quantized_tensors_compare_equal_as_they_are_loaded(store, scheme, framework):
    weight = torch.randn(4, 64)
    for collection, values in (("this", weight), ("other", weight.flip(1))):
        tsrdb.save(store, {"blk.0.attn_q.weight": values})
        tsrdb.quantize(store, to=collection, scheme=scheme)
    live = tsrdb.load(store, "this", framework)
    assert tsrdb.open(store, "this").compare(live) == []
    assert tsrdb.open(store, "other").compare(live) == list(live)


@pytest.mark.filterwarnings("ignore:.*quantized tensor creation")
def test_the_scales_of_a_quantized_torch_tensor_count(store):
    def quantized(scale):
        return {"w": torch.quantize_per_tensor(torch.arange(8.0) * scale, scale, 0, torch.qint8)}

    snapshot = snapshot_of(store, quantized(0.5))
    assert (snapshot.compare(quantized(0.5)), snapshot.compare(quantized(2.0))) == ([], ["w"])
    with pytest.raises(ValueError, match="scales"):
        snapshot.load_into(quantized(2.0))


@pytest.mark.parametrize(
    ("name", "make", "error", "message"),
    [
        ("absent", lambda zeros: zeros(4), tsrdb.NotFoundError, "'absent'"),
        ("z", lambda zeros: zeros(2, 2), ValueError, r"'z': it is f32 \[2, 2\], but the snapshot has f32 \[4\]"),
        ("z", lambda zeros: zeros(4, dtype=torch.int32), ValueError, "it is i32"),
        ("z", lambda zeros: zeros(1).expand(4), ValueError, "share their memory"),
        ("z", lambda zeros: np.frombuffer(bytes(16), np.float32), ValueError, "read-only"),
        ("z", lambda zeros: torch.empty(4, device="meta"), TypeError, "no values"),
        ("z", lambda zeros: [0.0] * 4, TypeError, "list is not a tensor"),
        ("damaged", lambda zeros: zeros(BLOCK // 2), tsrdb.CorruptionError, "'damaged'"),
    ],
)
def test_nothing_is_written_unless_everything_can_be(store, device, name, make, error, message):
    state = {"a": torch.ones(5), "b": torch.ones(2, 3), "damaged": torch.randn(BLOCK // 2), "z": torch.ones(4)}
    tsrdb.save(store, state)
    damage(store, state["damaged"][-16:])
    live = {"a": torch.zeros(5, device=device), "b": torch.zeros(3, 2, device=device).T}
    with pytest.raises(error, match=message):
        tsrdb.open(store).load_into({**live, name: make(lambda *size, **how: torch.zeros(*size, **how, device=device))})
    assert not any(tensor.any() for tensor in live.values())


def test_a_tied_tensor_needs_one_stored_name_and_one_set_of_values(store, device):
    snapshot = snapshot_of(store, {"a": torch.ones(3), "equal": torch.ones(3), "other": torch.full((3,), 2.0)})
    tied = torch.zeros(3, device=device)
    with pytest.raises(ValueError, match="'a' and 'other' are one tensor"):
        snapshot.load_into({"a": tied, "other": tied.detach()})
    assert snapshot.compare({"omitted": tied, "a": tied}) == ["a", "omitted"]
    snapshot.load_into({"omitted": tied, "a": tied, "equal": tied})
    assert tied.tolist() == [1, 1, 1]
    assert snapshot.compare({"omitted": tied, "a": tied, "other": tied}) == ["other"]


def test_overlapping_tensors_are_filled_if_their_stored_values_agree(store, device):
    matrix, live = torch.randn(4, 5), torch.zeros(4, 5, device=device)
    snapshot = snapshot_of(store, {"matrix": matrix, "row": matrix[1], "stranger": torch.randn(5)})
    snapshot.load_into({"row": live[1], "matrix": live})
    assert torch.equal(live.cpu(), matrix)
    with pytest.raises(ValueError, match="overlapped"):
        snapshot.load_into({"stranger": live[1], "matrix": live})


def test_autograd_notices_that_a_tensor_was_filled(store):
    weight = torch.ones(3, requires_grad=True)
    loss = weight.square().sum()
    snapshot_of(store, {"w": torch.zeros(3)}).load_into({"w": weight})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_filling_a_borrowed_tensor_leaves_its_store_alone(store):
    tsrdb.save(store, {"w": torch.ones(BLOCK)}, "old")
    live = tsrdb.load(store, "old", "torch")
    snapshot_of(store, {"w": torch.zeros(BLOCK)}).load_into(live)
    assert not live["w"].any()
    assert tsrdb.load(store, "old")["w"].all()
