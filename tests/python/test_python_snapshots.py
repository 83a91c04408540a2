"""open(), views and transactions."""

import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch
from data_files import damage, mapped_file
from exact_comparison import assert_same
from random_arrays import noise

import tsrdb


def test_a_snapshot_is_a_mapping_that_never_changes(store):
    tsrdb.save(store, {"b": noise(2), "a": {"x": noise(3)}, "step": 1})
    with tsrdb.open(store) as snapshot:
        tsrdb.save(store, {"other": noise(1)})

        assert isinstance(snapshot, Mapping) and len(snapshot) == 2
        assert_same(dict(snapshot), {"a.x": noise(3), "b": noise(2)})
        for absent in ("step", "b\0", "x" * 600, "\udc80", 3):
            assert absent not in snapshot and snapshot.get(absent) is None
        with pytest.raises(KeyError, match="other"):
            snapshot["other"]
        array, view = snapshot["b"], snapshot.view("a.x")

    assert_same([array, view.numpy()], [noise(2), noise(3)])
    with pytest.raises(ValueError, match="closed"):
        snapshot["b"]


def test_mistakes_in_opening_say_what_is_wrong(store, tmp_path):
    with pytest.raises(FileNotFoundError, match="model.tsr"):
        tsrdb.open(store)
    assert not store.exists()
    tsrdb.save(store, {})
    with pytest.raises(tsrdb.NotFoundError, match="absent"):
        tsrdb.load(store, "absent")
    with pytest.raises(tsrdb.FormatError):
        tsrdb.save(tmp_path, {})
    with pytest.raises(ValueError, match="mlx"):
        tsrdb.open(store, framework="mlx")
    with pytest.raises(ValueError, match="framework='torch'"):
        tsrdb.load(store, device="cuda")


INDICES = [
    np.s_[1],
    np.s_[-1, 2, 3],
    np.s_[1:3, ::2],
    np.s_[..., -2:],
    np.s_[np.int64(2), ..., 1],
    np.s_[::-1, 4:0:-3],
    np.s_[3:1],
    np.s_[-(10**30) : 10**30],
    np.s_[...],
]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_slices_equal_numpys(store, index):
    weight = noise((4, 5, 6))
    tsrdb.save(store, {"weight": weight})
    part = tsrdb.open(store).view("weight")[index]

    assert part.shape == weight[index].shape
    assert_same(part.numpy(), np.asarray(weight[index]))
    assert part.tobytes() == weight[index].tobytes()
    assert_same(part.dequantize("f64"), np.asarray(weight[index], np.float64))
    if part.numpy().size:
        assert mapped_file(part.numpy().ctypes.data).startswith(str(store))
    if part.shape:
        assert_same(np.asarray(part[::2]), weight[index][::2])


def test_bad_indices_are_refused(store):
    tsrdb.save(store, {"weight": noise((2, 3))})
    view = tsrdb.open(store).view("weight")
    for index, error in [
        (2, IndexError),
        (10**30, IndexError),
        ((0, 0, 0), IndexError),
        ((0,) * 40, IndexError),
        ((..., ...), IndexError),
        (np.s_[::0], ValueError),
        ([0, 1], TypeError),
        (np.arange(2), TypeError),
        (True, TypeError),
        (None, TypeError),
    ]:
        with pytest.raises(error):
            view[index]


def test_a_slice_verifies_only_what_it_touches(store):
    weight = noise((4096, 1024))
    tsrdb.save(store, {"weight": weight})
    damage(store, weight[-1])
    view = tsrdb.open(store).view("weight")

    assert_same(view[:8].numpy(), weight[:8])
    assert_same(view[:8].torch(), torch.from_numpy(weight[:8]))
    with pytest.raises(tsrdb.CorruptionError):
        view[-1].numpy()


def test_dlpack_lends_pages_that_are_safe_to_write(store):
    weight = noise((512, 512))
    tsrdb.save(store, {"weight": weight, "half": weight.astype(ml_dtypes.bfloat16)})
    snapshot = tsrdb.open(store)
    view = snapshot.view("weight")

    tensor = torch.from_dlpack(view)
    assert mapped_file(tensor.data_ptr()).startswith(str(store))
    tensor.zero_()
    assert_same(np.from_dlpack(view), weight)
    assert_same(np.from_dlpack(view[1:9:2, 3]), weight[1:9:2, 3])
    assert_same(torch.from_dlpack(view[5].__dlpack__()), torch.from_numpy(weight[5]))
    assert_same(torch.from_dlpack(snapshot.view("half")), torch.from_numpy(weight).bfloat16())


@pytest.mark.parametrize("convert", [np.asarray, np.from_dlpack])
@pytest.mark.parametrize("rows", [2, 2048])
def test_a_view_copies_always_never_or_only_if_it_must(store, convert, rows):
    weight = noise((rows, 32))
    tsrdb.save(store, {"weight": weight})
    view = tsrdb.open(store).view("weight")

    def is_borrowed(array):
        return (mapped_file(array.ctypes.data) or "").startswith(str(store))

    borrowed = [convert(view, copy=copy) for copy in (None, False, False)]
    copied = convert(view, copy=True)
    assert all(map(is_borrowed, borrowed)) and not is_borrowed(copied)
    for array in (*borrowed, copied):
        assert_same(array, weight)
    copied[:] = 0
    assert_same(convert(view[::-1][:, 3:]), weight[::-1, 3:])


def test_a_view_that_needs_a_copy_and_may_make_none_says_so(store):
    tsrdb.save(store, {"weight": noise((4, 32))})
    tsrdb.quantize(store, to="int4", scheme="int4-symmetric")
    view, split = tsrdb.open(store).view("weight"), tsrdb.open(store, "int4").view("weight")[:, 1:3]

    assert_same(np.asarray(view, "f8"), noise((4, 32)).astype("f8"))
    assert np.asarray(split).tobytes() == np.from_dlpack(split).tobytes() == split.tobytes()
    for source, dtype in [(view, "f8"), (split, None)]:
        with pytest.raises(ValueError, match="a copy|be copied"):
            np.asarray(source, dtype, copy=False)
    for source in (view[::-1], split):
        with pytest.raises(BufferError, match="a copy|be copied"):
            np.from_dlpack(source, copy=False)


def test_an_unclaimed_capsule_lets_go_of_the_file(store):
    tsrdb.save(store, {"weight": noise((512, 512))})
    capsules = [tsrdb.open(store).view("weight").__dlpack__(max_version=version) for version in (None, (1, 0))]
    with open("/proc/self/maps") as maps:
        assert str(store) in maps.read()
        capsules.clear()
        maps.seek(0)
        assert str(store) not in maps.read()


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(("scheme", "options"), [("int8-symmetric", {}), ("int8-affine", {"axis": 0})])
def test_quantization_parameters_explain_the_dequantized_values(store, scheme, options):
    weight = noise((40, 32))
    tsrdb.save(store, {"layer": {"weight": weight}, "ids": np.arange(3), "step": 5})
    errors = tsrdb.quantize(store, to="small", scheme=scheme, **options)

    snapshot = tsrdb.open(store, "small")
    view = snapshot.view("layer.weight")
    quant = view.quantization
    assert (view.dtype, quant.scheme) == ("qint8", scheme.removeprefix("int8-"))
    assert (quant.block, quant.scales.shape) == (((1, 0), (40, 1)) if options else ((0, 0), (1, 1)))
    stored = snapshot["layer.weight"].astype(np.float32)
    values = (stored - (0 if quant.zero_points is None else quant.zero_points)) * quant.scales
    assert_same(view.dequantize(), values)
    assert_same(view[3:7, ::5].dequantize(), values[3:7, ::5])
    assert errors == {"layer.weight": pytest.approx(np.abs(values - weight).max())}
    assert snapshot.view("ids").quantization is None
    assert_same(
        tsrdb.load(store, "small", dequantize=True), {"layer": {"weight": values}, "ids": np.arange(3), "step": 5}
    )
    assert_same(tsrdb.load(store, "small", "torch")["layer"]["weight"].dequantize(), torch.from_numpy(values))


def test_packed_tensors_come_as_bytes_and_are_saved_as_themselves(store, cli):
    blocks = gguf.quantize(noise((4, 64)), gguf.GGMLQuantizationType.Q4_0)
    values = gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_0)
    cli("put", store, "blocks", "--dtype", "q4_0", "--shape", "4,64", input=blocks.tobytes())
    cli("put", store, "nibbles", "--dtype", "u4", "--shape", "3,3", input=bytes([0x10, 0x32, 0x54, 0x76, 0x08]))
    tsrdb.save(store, tsrdb.load(store), "again")

    snapshot = tsrdb.open(store, "again")
    assert_same(snapshot["blocks"], blocks)
    assert_same(snapshot.view("blocks")[::2, 32:].numpy(), blocks[::2, 18:])
    assert_same(snapshot.view("blocks")[1, 5:40].dequantize(), values[1, 5:40])
    assert snapshot["nibbles"].tolist() == [0x10, 0x32, 0x54, 0x76, 0x08]
    assert snapshot.view("nibbles")[1].dequantize().tolist() == [3, 4, 5]
    assert snapshot.view("nibbles")[1].tobytes() == bytes([0x43, 0x05])
    with pytest.warns(UserWarning, match="no type for these q4_0"):
        assert_same(tsrdb.open(store, framework="torch")["blocks"], torch.from_numpy(blocks))


def test_saved_views_keep_their_scales_and_only_true_ties(store):
    weight = noise((8, 32))
    tsrdb.save(store, {"a": weight, "b": weight})
    tsrdb.quantize(store, to="small", axis=0)
    exact, small = tsrdb.open(store), tsrdb.open(store, "small")
    tsrdb.save(store, {"a": exact.view("a"), "b": small.view("b"), "c": exact.view("b")}, "mixed")

    state = tsrdb.load(store, "mixed", dequantize=True)
    assert_same(state, {"a": weight, "b": small.view("b").dequantize(), "c": weight})
    assert state["a"] is state["c"]


def test_metadata_keeps_its_types(store):
    metadata = {"b": True, "bytes": b"\0\xff", "f": 0.1, "i": -3, "json": {"a": [1, None]}, "s": "ž\0", "u": 2**64 - 1}
    tsrdb.save(store, [noise(1)], metadata={**metadata, "vector": np.arange(3, dtype=np.int16), "x": 1})
    with tsrdb.transaction(store) as txn:
        txn.set_metadata("x", None)
        txn.put("w", noise(1), metadata={"unit": "m"})
        txn.set_metadata("rank", 2, tensor="w")

    assert_same(tsrdb.open(store).metadata, {**metadata, "vector": [0, 1, 2]})
    assert tsrdb.open(store).view("w").metadata == {"rank": 2, "unit": "m"}
    with pytest.raises(TypeError, match="'bad'"):
        tsrdb.save(store, {}, metadata={"bad": object()})
    with pytest.raises(ValueError, match="reserved"):
        tsrdb.save(store, {}, metadata={"tsrdb.structure": "1"})


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ">f8", ">i4"])
def test_metadata_takes_narrow_and_big_endian_numbers(store, dtype):
    numbers = np.array([1, 3], dtype)
    tsrdb.save(store, {}, metadata={"one": numbers[0], "vector": numbers})
    assert tsrdb.open(store).metadata == {"one": 1, "vector": [1, 3]}


def test_a_reader_can_wait_for_a_change_and_refresh(store):
    tsrdb.save(store, {"w": noise(4, 1)})
    old = tsrdb.open(store)
    tsrdb.save(store, {}, "unrelated")
    assert not old.changed() and not old.wait(0.01)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(old.wait)  # If it kept the GIL, the save below would never run.
        generation = tsrdb.save(store, {"w": noise(4, 2)})
        assert waiting.result() and old.changed()
    new = old.refresh()
    assert old.generation < new.generation == generation
    assert_same([old["w"], new["w"]], [noise(4, 1), noise(4, 2)])


def test_a_transaction_is_all_or_nothing(store):
    tsrdb.save(store, {"a": noise(1), "b": noise(2)})

    def edit(txn):
        txn.put("c", torch.from_numpy(noise(3)))
        txn.tie("d", "c")
        txn.remove("a")
        txn.put("part", tsrdb.open(store).view("b")[1:], collection="other")

    with pytest.raises(KeyError, match="absent"), tsrdb.transaction(store) as txn:
        edit(txn)
        txn.remove("absent")
    assert list(tsrdb.load(store)) == ["a", "b"] and txn.generation is None

    with tsrdb.transaction(store) as txn:
        edit(txn)
        with pytest.raises(TypeError, match="list is not a tensor"):
            txn.put("e", [1])
        assert "c" not in tsrdb.open(store)
    state = tsrdb.load(store)
    assert_same(state, {"b": noise(2), "c": noise(3), "d": noise(3)})
    assert state["c"] is state["d"]
    assert_same(tsrdb.load(store, "other"), {"part": noise(2)[1:]})
    assert txn.generation == tsrdb.open(store).generation
    with pytest.raises(ValueError, match="ended"):
        txn.put("late", noise(1))


def test_an_expected_generation_catches_another_writer(store):
    generation = tsrdb.save(store, {"w": noise(1)})
    with pytest.raises(tsrdb.ConflictError), tsrdb.transaction(store, expect=generation) as txn:
        txn.put("w", noise(2))
        tsrdb.save(store, {"w": noise(3)})
    assert_same(tsrdb.load(store), {"w": noise(3)})


def test_a_forked_child_cannot_harm_its_parents_transaction(store):
    def child():
        with pytest.raises(RuntimeError, match="parent"):
            txn.put("child", noise(1))
        txn._native.close()

    with tsrdb.transaction(store) as txn:
        txn.put("w", noise(1_000_000))
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0
    assert_same(tsrdb.load(store), {"w": noise(1_000_000)})


def test_closing_under_reading_threads_is_safe(store):
    weight = noise(100_000)
    tsrdb.save(store, {"w": weight})
    snapshot = tsrdb.open(store)
    started = threading.Barrier(5)

    def read():
        started.wait()
        with pytest.raises(ValueError, match="closed"):
            while True:
                assert snapshot["w"][-1] == weight[-1]

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read) for _ in range(4)]
        started.wait()
        snapshot.close()
        for reader in readers:
            reader.result()


@pytest.mark.parametrize("name", ["_snapshot.Snapshot", "_view.Quantization", "_store.Collection"])
def test_the_classes_that_old_pickles_name_are_still_found(name):
    module, kind = name.split(".")
    assert pickle.loads(f"ctsrdb.{module}\n{kind}\n.".encode()) is getattr(tsrdb, kind)


def test_a_pickled_snapshot_never_shows_another_generation(store, monkeypatch):
    tsrdb.save(store, {"w": noise(3)})
    monkeypatch.chdir(store.parent)
    pickled = pickle.dumps(tsrdb.open(store.name))
    monkeypatch.chdir("/")
    assert_same(pickle.loads(pickled)["w"], noise(3))

    tsrdb.save(store, {"w": noise(4)})
    stale = pickle.loads(pickled)
    with pytest.raises(tsrdb.ConflictError, match="generation"):
        stale.get("w")


def test_a_pickled_snapshot_never_shows_a_store_that_took_its_place(store):
    tsrdb.save(store, {"w": noise(3, 1)})
    snapshot = tsrdb.open(store)
    earlier = pickle.dumps(snapshot)
    for pickled, replacement in ((lambda: pickle.dumps(snapshot), noise(3, 2)), (lambda: earlier, noise(3, 3))):
        shutil.rmtree(store)
        assert tsrdb.save(store, {"w": replacement}) == snapshot.generation
        with pytest.raises(tsrdb.ConflictError, match="another store"):
            pickle.loads(pickled()).get("w")


def test_the_extension_leaks_no_object_and_no_mapping(store):
    weight = noise((4, 8))
    tsrdb.save(store, {"a": weight, "b": weight}, metadata={"key": "value"})
    tsrdb.quantize(store, to="small", axis=0)

    def use():
        snapshot = tsrdb.open(store, "small")
        view = snapshot.view("a")
        seen = [snapshot.get("absent"), dict(snapshot), snapshot.metadata, snapshot.refresh(), tsrdb.collections(store)]
        seen += [view.quantization, view[1:].dequantize(), np.from_dlpack(view), view.metadata]
        with pytest.raises(ValueError, match="NUL"), tsrdb.transaction(store) as txn:
            txn.put("swapped", weight.astype(">f4"))
            txn.put("tensor", tsrdb.load(store, framework="torch")["a"].T)
            txn.put("bad\0", tsrdb.load(store)["a"])

    def blocks_after(rounds):
        for _ in range(rounds):
            use()
        gc.collect()
        sys._clear_type_cache()
        return sys.getallocatedblocks()

    before = blocks_after(20)
    assert blocks_after(200) - before < 100
    assert str(store) not in Path("/proc/self/maps").read_text()


@pytest.fixture
def ctrl_c():
    """Sends SIGINT from another thread, which can run only once the main one has let go of the GIL."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_wait(store, ctrl_c):
    tsrdb.save(store, {})
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        tsrdb.open(store).wait()


def test_ctrl_c_ends_a_save_within_one_tensor_and_commits_nothing(store, ctrl_c):
    tsrdb.save(store, {"w": noise(1)})
    endless = np.broadcast_to(noise(1 << 20), (2048, 1 << 20))
    seen = []

    def interrupt_once(done, total):
        if not seen:
            ctrl_c()
        seen.append(done)

    with pytest.raises(KeyboardInterrupt):
        tsrdb.save(store, {"w": endless}, progress=interrupt_once)
    assert seen[-1] < endless.nbytes
    assert_same(tsrdb.load(store), {"w": noise(1)})


def test_progress_counts_bytes_and_can_cancel(store, capsys):
    state = {"a": noise(1 << 20, 1), "b": noise(1 << 20, 2)}
    reports = []
    tsrdb.save(store, state, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[-1] == (8 << 20, 8 << 20)

    reports.clear()
    tsrdb.copy(store, store.with_name("whole"), progress=lambda *report: reports.append(report))
    assert {total for _, total in reports} == {8 << 20} and reports[-1] == (8 << 20, 8 << 20)

    tsrdb.load(store)
    assert capsys.readouterr() == ("", "")
    tsrdb.load(store, progress=True)
    assert "8.0 MiB of 8.0 MiB" in capsys.readouterr().err

    with pytest.raises(ZeroDivisionError):
        tsrdb.copy(store, store.with_name("copy"), progress=lambda done, total: 1 / 0)
    assert not store.with_name("copy").exists()
