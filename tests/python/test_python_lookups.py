"""Lookup of many names, of a prefix, and of rows, in stores and in packs. NumPy and dicts give the expected values."""

import itertools
import os
import random
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from data_files import damage

import tsrdb

BLOCK = 256 << 10
generator = np.random.default_rng(16)


@pytest.fixture(params=["store", "pack"])
def finish(request, store):
    """Gives the path at which to read what has been saved."""

    def path():
        if request.param == "store":
            return store
        tsrdb.export_file(store, pack := store.with_suffix(".tsrpack"))
        return pack

    return path


def assert_same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)


def flip_bit_of(path, values):
    if path.is_dir():
        damage(path, values)
        return
    contents = bytearray(path.read_bytes())
    contents[contents.index(values.tobytes()[:64])] ^= 1
    path.chmod(0o644)
    path.write_bytes(contents)


# ---- Names ----


def test_get_many_agrees_with_a_dict_across_layers_and_deep_trees(store, finish):
    chooser = random.Random(1)
    names = [f"{'é' * chooser.randrange(200)}{index}" for index in range(4000)] + ["", "a", "ab", "z" * 510]
    model = {name: np.full(index % 5, index) for index, name in enumerate(names)}
    tsrdb.save(store, model)
    changed, removed = names[100:400:3], names[101:400:3]
    with tsrdb.transaction(store) as txn:
        for name in changed:
            model[name] = np.array([len(name), 7], np.int16)
            txn.put(name, model[name])
        for name in removed:
            del model[name]
            txn.remove(name)
    assert len(list(store.glob("*.index"))) == 2
    snapshot = tsrdb.open(finish())
    for batch in ([], ["z" * 510], chooser.choices(list(model), k=70), chooser.sample(list(model), len(model))):
        found = snapshot.get_many(iter(batch))
        assert [(array.dtype, array.tolist()) for array in found] == [
            (model[n].dtype, model[n].tolist()) for n in batch
        ]
        assert not any(array.flags.writeable for array in found)
    alike = sorted(name for name in model if name.startswith("é" * 150))[::-1]
    assert [array.tolist() for array in snapshot.get_many(alike)] == [model[name].tolist() for name in alike]
    for absent in (removed[0], "\x01", "aa", "z" * 509, "\U0010ffff"):
        with pytest.raises(KeyError, match=f"no tensor '{absent}'"):
            snapshot.get_many(["ab", absent, "0 is missing too"])


def test_get_many_refuses_what_is_no_name(store, finish):
    tsrdb.save(store, {"a": np.ones(2)}, files={"config.json": b"{}"})
    snapshot = tsrdb.open(finish())
    for key in (3, None, "a\0", "a" * 600, "tsrdb.files/config.json"):
        with pytest.raises(tsrdb.NotFoundError):
            snapshot.get_many(["a", key])
    with pytest.raises(TypeError, match="several names"):
        snapshot.get_many("a")
    snapshot.close()
    with pytest.raises(ValueError, match="closed"):
        snapshot.get_many(["a"])


@pytest.mark.parametrize("size", [16, 5000, BLOCK])
def test_get_many_verifies_what_it_gives_and_nothing_else(store, finish, size):
    model = {f"t{index}": generator.random(size, np.float32) for index in range(8)}
    tsrdb.save(store, model)
    flip_bit_of(path := finish(), model["t5"][-16:])
    snapshot = tsrdb.open(path)
    with pytest.raises(tsrdb.CorruptionError, match="'t5'"):
        snapshot.get_many(model)
    assert_same(snapshot.get_many(["t6", "t4"]), [model["t6"], model["t4"]])
    assert len(tsrdb.open(path, verify=False).get_many(model)) == 8


def test_get_many_in_torch_keeps_ties_and_private_writes(store, device):
    tied = torch.arange(6.0)
    tsrdb.save(store, {"a": tied, "b": tied, "c": torch.ones(3, dtype=torch.bfloat16)})
    snapshot = tsrdb.open(store, framework="torch", device=device)
    c, a, b, again = snapshot.get_many(["c", "a", "b", "c"])
    assert a is b and a.device.type == device and a.tolist() == tied.tolist()
    c += 1
    assert again.dtype == torch.bfloat16 and again.tolist() == snapshot["c"].tolist() == [1, 1, 1]


def test_threads_share_a_snapshot_for_batches(store):
    model = {str(index): np.array([index]) for index in range(3000)}
    tsrdb.save(store, model)
    snapshot, results = tsrdb.open(store), []
    threads = [threading.Thread(target=lambda: results.append(snapshot.get_many(model))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [np.concatenate(result).tolist() for result in results] == [list(range(3000))] * 4


def test_get_many_lets_other_threads_run(store):
    tsrdb.save(store, {str(index): np.array([index]) for index in range(1000)})
    snapshot, gate, ran = tsrdb.open(store), threading.Event(), []
    names = snapshot.names()
    thread = threading.Thread(target=lambda: ran.append(gate.wait()))
    interval, deadline = sys.getswitchinterval(), time.monotonic() + 20
    sys.setswitchinterval(1000)  # So the other thread runs only if this one lets go of the GIL.
    try:
        thread.start()
        gate.set()
        while not ran and time.monotonic() < deadline:
            snapshot.get_many(names)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_names_gives_a_prefix_in_byte_order(store, finish):
    names = ["", "a", "a.b", "a.c", "a/", "b", "é", "éa", "ts"]
    tsrdb.save(store, {name: np.ones(1) for name in reversed(names)}, files={"config.json": b"{}"})
    snapshot = tsrdb.open(finish())
    for prefix in ("", "a", "a.", "a.b", "é", "t", "c", "a" * 600, "a\0", "\ud800"):
        assert snapshot.names(prefix) == sorted(name for name in names if name.startswith(prefix))
    assert snapshot.names() == list(snapshot)
    with pytest.raises(TypeError):
        snapshot.names(b"a")


def test_names_and_batches_do_not_visit_the_rest_of_the_index(store):
    a, m, z = ([f"{group}.{index:0400}" for index in range(2000)] for group in "amz")
    tsrdb.save(store, {name: np.ones(0) for name in a + m + z})
    (index,) = store.glob("*.index")
    index.chmod(0o644)
    contents = bytearray(index.read_bytes())
    contents[contents.index(m[1003].encode())] ^= 1
    index.write_bytes(contents)
    snapshot = tsrdb.open(store)
    assert (snapshot.names("a."), snapshot.names("z.")) == (a, z)
    assert len(snapshot.get_many(z + a)) == 4000
    with pytest.raises(tsrdb.CorruptionError):
        snapshot.names("m.")
    with pytest.raises(tsrdb.CorruptionError):
        snapshot.get_many([a[0], m[1003]])


# ---- Rows ----

ROWS = [
    [3, 0, -1, 3, -7],
    [],
    4,
    range(6, 0, -2),
    np.array([[1, -2], [2, 2]], np.int8),
    np.array([6, 0], ">u8"),
    np.arange(6).reshape(2, 3).T,
    np.zeros((2, 0), np.int64),
    torch.tensor([[5], [0]], dtype=torch.int32),
]


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_take_agrees_with_numpy(store, finish, framework):
    shapes = {"u1": (14,), "f2": (14,), "f4": (14, 1), "i8": (14, 2), "f8": (14, 7, 9), "c8": (14, 0)}
    model = {dtype: (generator.random(shape) * 100).astype(dtype) for dtype, shape in shapes.items()}
    tsrdb.save(store, model)
    snapshot = tsrdb.open(finish(), framework=framework)
    cases = [(name, part) for name in model for part in (np.s_[...], np.s_[::-2], np.s_[3:10])]
    cases += [("f8", part) for part in (np.s_[2], np.s_[-1, 3], np.s_[:, ::-3, 1:], np.s_[..., 4], np.s_[:, 2:5])]
    for name, part in cases:
        for rows in ROWS:
            found = snapshot.view(name)[part].take(rows)
            assert isinstance(found, torch.Tensor if framework == "torch" else np.ndarray)
            assert_same(found, model[name][part][np.asarray(rows, np.int64)])
    assert_same(snapshot.view("f8")[1:][::2].take([-1, 0]), model["f8"][1:][::2][[-1, 0]])


def test_take_gives_a_copy_on_the_snapshots_device(store, device):
    tsrdb.save(store, {"table": torch.arange(12.0).reshape(4, 3).bfloat16()})
    view = tsrdb.open(store, framework="torch", device=device).view("table")
    rows = view.take(torch.tensor([2], device=device))
    rows += 1
    assert (rows.device.type, rows.dtype, rows.tolist()) == (device, torch.bfloat16, [[7, 8, 9]])
    assert view.take([2]).tolist() == [[6, 7, 8]]


def test_take_refuses_bad_rows(store):
    tsrdb.save(store, {"table": np.ones((4, 3)), "scalar": np.array(1.0), "none": np.ones((0, 3))})
    snapshot = tsrdb.open(store)
    view = snapshot.view("table")
    for rows in ([0, 4], [-5], [-(2**63)], [2**70], [-(2**70), 0], np.array([2**64 - 1], np.uint64)):
        with pytest.raises(IndexError, match="out of range"):
            view.take(rows)
    for rows in ([1.0], [True], np.ones(0), "1", None, slice(2)):
        with pytest.raises(TypeError, match="must be integers"):
            view.take(rows)
    with pytest.raises(IndexError, match="scalar"):
        snapshot.view("scalar").take([0])
    with pytest.raises(IndexError, match="size 0"):
        snapshot.view("none").take([0])
    with pytest.raises(IndexError, match="at most 32 axes"):
        view.take(np.zeros((1,) * 32, int))
    assert snapshot.view("none").take([]).shape == (0, 3)


@pytest.mark.parametrize("dtype", [np.float16, np.dtype("f8"), torch.bfloat16])
def test_take_does_not_give_f32_for_a_frameworks_dtype(store, dtype):
    tsrdb.save(store, {"table": np.ones((4, 3))})
    with pytest.raises(TypeError, match="must be a str"):
        tsrdb.open(store).view("table").take([0], dequantize=dtype)


@pytest.mark.parametrize("dequantize", [False, True])
def test_take_verifies_exactly_the_blocks_of_its_rows(store, finish, dequantize):
    table = generator.random((1200, 300), np.float32)  # Row 218 has the end of block 0, and row 436 that of block 1.
    tsrdb.save(store, {"table": table})
    flip_bit_of(path := finish(), table[300])
    view = tsrdb.open(path).view("table")
    sound = [1199, 0, 217, 437] * 3
    assert_same(view.take(sound, dequantize), table[sound])
    assert_same(view[:, :10].take([218], dequantize), table[[218], :10])
    assert_same(view[1:].take([216], dequantize), table[[217]])
    for row in (218, 300, 436, 300 - 1200):
        with pytest.raises(tsrdb.CorruptionError, match="'table'"):
            view.take([*sound, row], dequantize)


def test_a_slice_of_a_slice_verifies_only_its_own_blocks(store, finish):
    table = generator.random((1200, 300), np.float32)
    tsrdb.save(store, {"table": table})
    flip_bit_of(path := finish(), table[300])
    view = tsrdb.open(path).view("table")
    assert_same(view[100:][5], table[105])
    assert_same(view[:, :10][600:].take([0, -1]), table[[600, -1], :10])
    with pytest.raises(tsrdb.CorruptionError, match="'table'"):
        view[100:][200].numpy()


@pytest.mark.parametrize("scheme", ["int8-symmetric", "int4-affine", "q4_0"])
def test_slices_of_slices_agree_with_numpy(store, scheme):
    tsrdb.save(store, {"w.weight": generator.standard_normal((6, 5, 32), np.float32)})
    tsrdb.quantize(store, to="main", scheme=scheme)
    view = tsrdb.open(store).view("w.weight")
    values = view.dequantize()
    parts = [(), -1, *np.s_[::-1, 1::2, 4:2, -9:-9:-1, 3 :: -(2**70)], np.s_[:, 1], np.s_[..., 1:4], np.s_[2, ::-2, 3]]
    for first, second, third in itertools.product(parts, repeat=3):
        try:
            expected = values[first][second][third]
        except IndexError:
            with pytest.raises(IndexError, match=r"'w\.weight'"):
                view[first][second][third]
        else:
            assert_same(view[first][second][third].dequantize(), expected)
    with pytest.raises(IndexError, match="index -3 is out of range for axis 1 of size 2"):
        view[0, :, 1:3][:, -3]


@pytest.mark.parametrize(
    "recipe",
    [{}, {"axis": 0}, {"axis": 1}, {"group": 20}, {"scheme": "int4-affine", "group": 8}, {"scheme": "q4_0"}],
    ids=str,
)
def test_take_dequantizes_as_a_whole_tensor_does(store, finish, recipe):
    tsrdb.save(store, {"w.weight": generator.standard_normal((7, 64), np.float32)})
    tsrdb.quantize(store, to="main", **recipe)
    view = tsrdb.open(finish()).view("w.weight")
    assert view.dtype != "f32"
    for rows in ROWS:
        picked = np.asarray(rows, np.int64)
        assert_same(view.take(rows), view.numpy()[picked])
        assert_same(view.take(rows, dequantize=True), view.dequantize()[picked])
        assert_same(view[::-1, 3:40:3].take(rows, dequantize="f16"), view.dequantize("f16")[::-1, 3:40:3][picked])
        assert_same(view[2].take(rows, dequantize=True), view.dequantize()[2][picked])


def test_take_applies_scales_that_are_tensors_of_their_own(store):
    codes = torch.randn(600, 1024).to(torch.float8_e4m3fn)
    scales = torch.rand(600, 1) + 0.5
    tsrdb.save(store, {"w.weight": codes, "w.weight_scale": scales})
    damage(store, codes[300].view(torch.uint8))
    view = tsrdb.open(store).view("w.weight")
    assert_same(view.take([599, 0], dequantize=True), (codes.float() * scales)[[599, 0]])
    with pytest.raises(tsrdb.CorruptionError):
        view.take([300], dequantize=True)


# ---- The disk ----


def bytes_read():
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def cold_reads(path, read, opener=tsrdb.open):
    """The bytes that the disk gives for `read(snapshot)`."""
    for file in path.glob("*.data") if path.is_dir() else [path]:
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with opener(path) as snapshot:
        assert "absent" not in snapshot.keys()  # noqa: SIM118
        before = bytes_read()
        read(snapshot)
        return bytes_read() - before or pytest.skip("this file system keeps files in memory, or does not count reads")


def test_cold_slices_and_rows_read_little_more_than_their_blocks(store, finish):
    tsrdb.save(store, {"before": np.ones(999), "table": np.arange(320 * BLOCK // 8).reshape(320, -1)})
    path = finish()
    for blocks, read in [
        (1, lambda view: view[70, 5:9].numpy()),
        (20, lambda view: view[3::16].tobytes()),
        (3, lambda view: view.take([100, 2, 50, 2])),
        (60, lambda view: view[11:71].torch()),
        (189, lambda view: view[11:200].numpy()),
    ]:
        assert cold_reads(path, lambda snapshot, read=read: read(snapshot.view("table"))) <= 1.1 * blocks * BLOCK


@pytest.mark.parametrize("name", ["model.tsrpack", "model.bin"])
def test_opening_a_pack_leaves_no_read_ahead_for_its_first_block(store, name):
    tsrdb.save(store, {"table": np.arange(64 * BLOCK // 8).reshape(64, -1)})
    tsrdb.export_file(store, pack := store.with_suffix(".tsrpack"))
    path = pack.rename(pack.with_name(name))
    assert cold_reads(path, lambda snapshot: snapshot.view("table")[0].numpy()) <= 1.1 * BLOCK
    assert cold_reads(path, lambda file: file.get_slice("table")[0], lambda p: tsrdb.safe_open(p, "np")) <= 1.1 * BLOCK


def test_a_cold_batch_asks_the_disk_for_its_own_tensors(store):
    rows = np.arange(192 * BLOCK // 8).reshape(768, -1)
    tsrdb.save(store, {f"{index:03}": row for index, row in enumerate(rows)})
    names = [f"{index:03}" for index in range(0, len(rows), 16)]  # One in each MiB, so that faults would read them all.
    assert cold_reads(store, lambda snapshot: snapshot.get_many(names)) < rows.nbytes / 2
