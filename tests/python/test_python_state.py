"""save() and load() of whole states."""

import collections
import json
import random

import ml_dtypes
import numpy as np
import pytest
import torch
from data_files import damage, data_bytes, mapped_file
from exact_comparison import assert_same
from random_arrays import noise

import tsrdb

NUMPY_DTYPES = {
    "bool": bool,
    **{f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{"f16": "f2", "f32": "f4", "f64": "f8", "c64": "c8", "c128": "c16"},
    "bf16": ml_dtypes.bfloat16,
    "f8_e5m2": ml_dtypes.float8_e5m2,
    "f8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "f8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "f8_e8m0": ml_dtypes.float8_e8m0fnu,
}


def test_every_numpy_dtype_comes_back_in_both_frameworks(store, cli):
    arrays = {name: np.array([[1, 2, 4], [8, 1, 2]]).astype(dtype) for name, dtype in sorted(NUMPY_DTYPES.items())}
    tsrdb.save(store, arrays)

    assert {row["name"]: row["dtype"] for row in cli.json("ls", store)} == {name: name for name in arrays}
    assert_same(tsrdb.load(store), arrays)
    for name, tensor in tsrdb.load(store, framework="torch").items():
        assert str(tensor.dtype) == f"torch.{arrays[name].dtype.name}"
        assert tensor.view(torch.uint8).numpy().tobytes() == arrays[name].tobytes()


def test_nesting_key_types_and_plain_values_come_back(store):
    state = {
        "z": {3: noise(2), "3.5": [noise(3), (None, True, noise(()))], -1: {}},
        "ordered": collections.OrderedDict(b=1, a=[]),
        "milestones": collections.Counter({30: 1, 80: 2}),
        "ints": [0, 2**63 - 1, -(2**63), 2**63, -(2**130)],
        "floats": [1.0, -0.0, 1e300, 0.1, float("nan"), float("inf"), float("-inf"), complex(1, float("nan"))],
        "text": ["", "žluť 🐎", "nul\0", "\udc80 lone", "\ud83d\udc0e"],
        "bytes": [b"\xff\0", bytearray(b"ab")],
        "scalars": [np.float64(0.1), np.int8(-3), np.bool_(True), ml_dtypes.bfloat16(1.5)],
        "tensor": "not one",
    }
    tsrdb.save(store, state)

    assert_same(tsrdb.load(store), state)
    assert list(tsrdb.open(store)) == ["z.3", "z.3.5.0", "z.3.5.1.2"]


@pytest.mark.parametrize(
    "state", [{}, [], None, 7, noise(3), [noise(3)], {0: noise(3)}, {"tensor": "tensor"}], ids=repr
)
def test_any_root_comes_back(store, state):
    tsrdb.save(store, state)
    assert_same(tsrdb.load(store), state)


def test_rng_states_resume_their_streams(store):
    generator = np.random.default_rng(1)

    def draw():
        return random.random(), np.random.rand(), generator.random(), torch.rand(1).item()

    states = [random.getstate(), np.random.get_state(), generator.bit_generator.state, torch.get_rng_state()]
    tsrdb.save(store, states)
    expected = draw()

    loaded = tsrdb.load(store, framework="torch")
    assert_same(loaded, states)
    random.setstate(loaded[0])
    np.random.set_state(loaded[1])
    generator.bit_generator.state = loaded[2]
    torch.set_rng_state(loaded[3])
    assert draw() == expected


def test_odd_layouts_are_stored_by_value(store, tmp_path):
    base = noise((4, 6))
    on_disk = np.memmap(tmp_path / "raw", np.float32, "w+", shape=(4, 6))
    on_disk[:] = base
    arrays = {
        "big_endian": base.astype(">f4"),
        "broadcast": np.broadcast_to(base[0], (3, 6)),
        "empty": np.empty((2, 0, 3), np.float32),
        "fortran": np.asfortranarray(base),
        "memmap": on_disk,
        "misaligned": np.frombuffer(b"\0" + base.tobytes(), np.float32, offset=1),
        "rank_32": base.reshape((1,) * 30 + (4, 6)),
        "reversed": base[::-1, ::-2],
        "transposed": base.T,
    }
    tsrdb.save(store, arrays)
    assert_same(tsrdb.load(store), {name: np.array(array, np.float32) for name, array in arrays.items()})


def test_arrays_are_read_only_borrows_that_outlive_the_store(store):
    weight = noise((64, 64))
    tsrdb.save(store, {"weight": weight})
    loaded = tsrdb.load(store)["weight"]

    assert mapped_file(loaded.ctypes.data).startswith(str(store)) and loaded.ctypes.data % 64 == 0
    with pytest.raises(ValueError, match="read-only"):
        loaded[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        loaded.setflags(write=True)
    tsrdb.drop(store, "main")
    assert data_bytes(store) == 0
    assert_same(loaded, weight)


def test_save_replaces_one_collection(store):
    tsrdb.save(store, {"old": noise(2), "step": 1}, metadata={"note": "old"})
    tsrdb.save(store, {"kept": noise(2)}, "other")
    generation = tsrdb.save(store, {"new": noise(3)})

    assert_same(tsrdb.load(store), {"new": noise(3)})
    assert (tsrdb.open(store).generation, tsrdb.open(store).metadata) == (generation, {})
    assert list(tsrdb.load(store, "other")) == ["kept"]


UNSAVABLE = {
    "object": object(),
    "function": print,
    "key": {object(): 0},
    "object array": np.array([None]),
    "string array": np.array(["a"]),
    "dates": np.array([1], "datetime64[s]"),
    "records": np.zeros(1, "i4,f4"),
    "masked": np.ma.array([1], mask=[True]),
    "nested": torch.nested.nested_tensor([torch.ones(1)], layout=torch.jagged),
    "meta": torch.empty(2, device="meta"),
    "module": torch.nn.ReLU(),
}


@pytest.mark.parametrize("kind", UNSAVABLE)
def test_anything_else_is_refused_by_path_and_changes_nothing(store, kind):
    with pytest.raises(TypeError, match=r"state\['bad'\]"):
        tsrdb.save(store, {"bad": UNSAVABLE[kind]})
    assert not store.exists()

    generation = tsrdb.save(store, {"good": noise(2)})
    with pytest.raises(TypeError, match=r"state\['optimizer'\]\[1\]\['bad'\]"):
        tsrdb.save(store, {"good": noise(3), "optimizer": [0, {"bad": UNSAVABLE[kind]}]})
    assert tsrdb.open(store).generation == generation


def test_states_that_cannot_be_named_are_refused(store):
    cycle = []
    cycle.append(cycle)
    tsrdb.save(store, {"good": noise(2)})
    for state, message in [
        ({"a.b": noise(1), "a": {"b": noise(1)}}, "both be named 'a.b'"),
        ({1: noise(1), "1": noise(1)}, "both be named '1'"),
        ({"loop": cycle}, "contains itself"),
        ({"a\0b": noise(1)}, "NUL"),
        ({"first": noise(1), "x" * 600: noise(1)}, "510"),
        ({"deep": np.zeros((1,) * 33)}, "32"),
    ]:
        with pytest.raises(ValueError, match=message):
            tsrdb.save(store, state)
    assert list(tsrdb.load(store)) == ["good"]


def test_ties_survive_and_equal_arrays_never_become_tied(store):
    shared = noise(5000)
    tsrdb.save(store, {"a": shared, "b": shared[:], "equal": shared.copy(), "part": shared[:10]})
    tsrdb.save(store, tsrdb.load(store), "loaded")
    tsrdb.save(store, {name: array[:] for name, array in tsrdb.open(store).items()}, "opened")

    for collection in ("main", "loaded", "opened"):
        state = tsrdb.load(store, collection, "torch")
        state["a"].zero_()
        assert not state["b"].any()
        assert state["equal"].numpy().tobytes() == shared.tobytes()
        assert state["part"].all()


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_borrowed_tensors_can_replace_their_own_collection(store, framework):
    tsrdb.save(store, {"a": noise(300_000, 1), "b": noise(300_000, 2)})
    for _ in range(3):
        state = tsrdb.load(store, framework=framework)
        tsrdb.save(store, {"a": state["b"], "b": state["a"]})
        tsrdb.gc(store)
    assert_same(tsrdb.load(store), {"a": noise(300_000, 2), "b": noise(300_000, 1)})


def test_more_tensors_than_one_batch_are_all_saved(store):
    arrays = {f"{index:05}": np.full(3, index, ">i4" if index % 7 == 0 else "<i4") for index in range(1300)}
    tsrdb.save(store, arrays)
    assert_same(tsrdb.load(store), {name: array.astype("<i4") for name, array in arrays.items()})


def test_load_follows_later_puts_and_removes(store):
    tsrdb.save(store, {"model": {"a.w": noise(1), "gone": noise(2)}, "list": [noise(3), {5: {}}], "step": 3})
    with tsrdb.transaction(store) as txn:
        txn.remove("model.gone")
        txn.remove("list.0")
        for seed, name in enumerate(["model.a.w", "model.b.w", "list.1.5.m", "list.7", "top"]):
            txn.put(name, noise(4, seed))

    assert_same(
        tsrdb.load(store),
        {
            "model": {"a.w": noise(4, 0), "b.w": noise(4, 1)},
            "list": [None, {5: {"m": noise(4, 2)}}],
            "step": 3,
            "list.7": noise(4, 3),
            "top": noise(4, 4),
        },
    )


@pytest.mark.parametrize("state", [{"step": 3}, [1, 2]])
def test_a_tensor_with_no_place_in_the_state_is_an_error(store, state):
    tsrdb.save(store, state)
    with tsrdb.transaction(store) as txn:
        txn.put("step", noise(1))
    with pytest.raises(tsrdb.UnsupportedError, match=r"'step'.*tsrdb\.open"):
        tsrdb.load(store)


def test_damage_is_raised_and_names_the_tensor(store):
    state = {"good": noise(1000, 1), "bad": noise(1000, 2)}
    tsrdb.save(store, state)
    damage(store, state["bad"])

    for framework in ("numpy", "torch"):
        with pytest.raises(tsrdb.CorruptionError, match="bad"):
            tsrdb.load(store, framework=framework)
        snapshot = tsrdb.open(store, framework=framework)
        assert np.array_equal(snapshot["good"], state["good"])
        assert "bad" in snapshot
        with pytest.raises(tsrdb.CorruptionError, match="bad"):
            snapshot.get("bad")
    assert np.count_nonzero(tsrdb.load(store, verify=False)["bad"] != state["bad"]) == 1


def test_a_checkpoint_that_lost_tensors_loads_only_on_request(store, cli):
    tsrdb.save(store, {"model": {"good": noise(1000, 1), "bad": noise(1000, 2)}, "step": 9})
    damage(store, noise(1000, 2))
    cli("repair", store, status=None)

    with pytest.raises(tsrdb.CorruptionError, match="lost 1 of its tensors"):
        tsrdb.load(store)
    with pytest.raises(tsrdb.CorruptionError, match="lost 1 of its tensors"):
        tsrdb.safe_open(store, "np")
    assert_same(tsrdb.load(store, partial=True), {"model": {"good": noise(1000, 1)}, "step": 9})


def test_the_stored_structure_is_the_documented_json(store):
    tsrdb.save(store, {"a": [noise(1), 1.0], 2: b"x"})
    entries = {entry[0]: entry[-1] for entry in tsrdb.open(store)._native.metadata()}
    assert json.loads(entries["tsrdb.structure"]) == {
        "dict": [["a", {"list": [{"tensor": "a.0"}, 1.0]}], [2, {"bytes": "eA=="}]]
    }


def test_numpy_work_imports_no_heavy_package(python):
    python(
        "import sys, numpy, tsrdb, tsrdb.numpy\n"
        "tsrdb.save('s', {'a': [numpy.ones(2), 1]}); tsrdb.load('s'); tsrdb.open('s')['a.0']\n"
        "assert not {'torch', 'ml_dtypes', 'transformers', 'jax'} & set(sys.modules)"
    )
