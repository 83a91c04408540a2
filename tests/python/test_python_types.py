"""Standard types come back as themselves, and a program's own through like=."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import sys
import types
import typing
import uuid

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from exact_comparison import assert_same
from random_arrays import noise

import tsrdb
import tsrdb.distributed

pytestmark = pytest.mark.filterwarnings("ignore:.*(in beta state|torch.distributed is)")

STANDARD = {
    "paths": [pathlib.Path("/data/run 1"), pathlib.PurePosixPath("a/\udc80"), pathlib.PureWindowsPath("C:/x")],
    "sets": [set(), {1, "a", (2, None)}, frozenset({frozenset({1.5}), pathlib.Path("p")})],
    "deques": [collections.deque(), collections.deque([torch.ones(2), 1], 5)],
    "args": argparse.Namespace(rate=0.1, mean=torch.arange(3), inner=types.SimpleNamespace(a=[1]), **{"a-b": 1}),
    "times": [
        datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.timezone(datetime.timedelta(hours=2), "EET")),
        *(datetime.date(2020, 1, 2), datetime.time(3, 4, tzinfo=datetime.UTC), datetime.timedelta(-1, 2, 3)),
    ],
    "numbers": [decimal.Decimal("0.10"), fractions.Fraction(-1, 3), uuid.UUID(int=2**100), np.dtype("f2")],
    "spans": [range(1, 9, 2), slice(None, 3)],
    "keys": {None: torch.ones(1), True: torch.ones(2), 1.5: torch.ones(3), (1, "a"): 4, b"k": 5, np.int64(7): 6},
}
vars(STANDARD["args"])["self"] = 2


def test_standard_types_come_back_as_themselves(store, tmp_path):
    tsrdb.save(store, STANDARD)
    assert_same(tsrdb.load(store, framework="torch"), STANDARD)
    assert list(tsrdb.open(store)) == ["args.mean", "deques.1.0", "keys.#2", "keys.None", "keys.True"]
    tsrdb.export_file(store, tmp_path / "out.pt")
    assert_same(torch.load(tmp_path / "out.pt", weights_only=False), STANDARD)


def test_the_second_of_two_equal_hours_stays_the_second(store):
    tsrdb.save(store, datetime.datetime(2024, 10, 27, 2, 30, fold=1))
    assert tsrdb.load(store).fold == 1


def test_a_distributed_checkpoint_takes_standard_types_and_refuses_the_rest(store):
    state = {name: STANDARD[name] for name in ("args", "sets")} | {"log": STANDARD["deques"][1]}
    dcp.save(state, storage_writer=tsrdb.distributed.StorageWriter(store))
    found = dict.fromkeys(state)
    dcp.load(found, storage_reader=tsrdb.distributed.StorageReader(store))
    assert_same(found, state)
    with pytest.raises(dcp.CheckpointException, match="Color is not a tensor"):
        dcp.save({"color": Color.RED}, storage_writer=tsrdb.distributed.StorageWriter(store))


class Shouting(str):
    def __str__(self):
        return self.upper()


def test_a_subclass_of_str_is_its_text(store):
    state = {"version": torch.__version__, Shouting("key"): [Shouting("a"), np.str_("b"), noise(1)]}
    tsrdb.save(store, state)
    assert_same(tsrdb.load(store), {"version": "".join(torch.__version__), "key": ["a", "b", noise(1)]})
    assert list(tsrdb.open(store)) == ["key.2"]
    assert type(tsrdb.load(store, like=state)["version"]) is type(torch.__version__)


DENSE = torch.tensor([[0, 1.5, 0, 0], [0, 0, 0, 2], [0, 0, 0, 0], [3, 0, 0, 0]])
SPARSE = {
    "coo": DENSE.to_sparse,
    "uncoalesced": lambda: torch.sparse_coo_tensor([[1, 0, 1]], [1.0, 2.0, 3.0], (3,), check_invariants=True),
    "hybrid": lambda: DENSE.to_sparse(1),
    "empty": torch.zeros(2, 3).to_sparse,
    "trained": lambda: torch.nn.Parameter(DENSE.to_sparse()),
    "csr": DENSE.to_sparse_csr,
    "csc": DENSE.to_sparse_csc,
    "bsr": lambda: DENSE.to_sparse_bsr((2, 2)),
    "bsc": lambda: DENSE.to_sparse_bsc((2, 2)),
}


@pytest.mark.parametrize("kind", SPARSE)
def test_a_sparse_tensor_comes_back_in_its_layout(store, kind):
    tensor = SPARSE[kind]()
    with tsrdb.CheckpointManager(store) as manager:
        manager.save(1, {"s": tensor}, background=True)
    found = manager.restore(framework="torch")[1]["s"]
    assert (found.layout, found._nnz()) == (tensor.layout, tensor._nnz())
    assert not tensor.is_sparse or found.is_coalesced() == tensor.is_coalesced()
    assert_same(found.to_dense(), tensor.detach().to_dense())


class Color(enum.Enum):
    RED = "red"
    BLUE = (0, 0, 255)
    CUSTOM = print


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(typing.NamedTuple):
    x: typing.Any
    y: typing.Any = None


@dataclasses.dataclass(frozen=True, slots=True)
class Tag:
    name: str
    color: Color


@dataclasses.dataclass
class Run:
    weights: typing.Any
    origin: Point | None
    tags: list["Tag"]
    seed: dataclasses.InitVar[int] = 0

    def __post_init__(self, seed):
        self.draws = [seed]


class Settings(dict):
    pass


class Unit(float):
    def __new__(cls, number, symbol):
        made = super().__new__(cls, number)
        made.symbol = symbol
        return made


def own_state():
    return {
        "run": Run(noise(3), Point(noise(2), Color.BLUE), [Tag("a", Color.RED), Tag("b", Color.CUSTOM)], seed=7),
        "access": [Access.READ | Access.WRITE, Access(0)],
        "by_color": {Color.RED: noise(4)},
        "seen": {Tag("c", Color.RED)},
        "settings": Settings(a=collections.defaultdict(list, b=[2])),
        "length": Unit(1.5, "m"),
        "top": torch.return_types.max((1, 2)),
    }


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_a_template_rebuilds_its_own_classes_with_the_saved_values(store, framework):
    tsrdb.save(store, own_state() | {"rng": torch.ones(1)})
    template = {
        "run": Run(None, None, []),
        "access": [Access],
        "settings": Settings(a=collections.defaultdict(list)),
        "length": Unit(0, ""),
        "top": torch.return_types.max((0, 0)),
    }
    found = tsrdb.load(store, framework=framework, like=template)
    del found["rng"]
    assert_same(found, own_state())
    assert (found["run"].draws, found["length"].symbol, found["settings"]["a"]["new"]) == ([7], "m", [])
    assert_same(template["run"], Run(None, None, []))
    assert template["settings"] == {"a": {}}


def test_without_a_template_they_are_plain_and_can_be_saved_again(store, tmp_path, caplog):
    tsrdb.save(store, own_state())
    tags = [{"name": "a", "color": "red"}, {"name": "b", "color": "CUSTOM"}]
    plain = {
        "run": {"weights": noise(3), "origin": (noise(2), (0, 0, 255)), "tags": tags, "draws": [7]},
        "access": [3, 0],
        "by_color": {"red": noise(4)},
        "seen": {("c", "red")},
        "settings": {"a": {"b": [2]}},
        "length": 1.5,
        "top": (1, 2),
    }
    assert_same(tsrdb.load(store), plain)
    assert list(tsrdb.open(store)) == ["by_color.red", "run.origin.x", "run.weights"]

    tsrdb.save(store, plain["run"] | {"tags": []}, "again")
    assert_same(tsrdb.load(store, "again", like=Run(0, Point(0, Color.RED), [])).origin, own_state()["run"].origin)
    tsrdb.export_file(store, tmp_path / "out.pt")
    assert f"{__name__}.Run" in caplog.messages[0]


def test_no_class_is_imported_by_its_name(store, tmp_path, monkeypatch):
    (tmp_path / "training_script.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    tsrdb.save(store, [collections.namedtuple("Point", "y x", module="training_script")(2, 1)])
    assert_same(tsrdb.load(store), [(2, 1)])
    assert_same(tsrdb.load(store, like=[Point]), [Point(x=1, y=2)])
    assert "training_script" not in sys.modules


@pytest.mark.parametrize(
    ("saved", "template", "message"),
    [
        (Point(1, 2), collections.namedtuple("Point", "x y z"), "has 'z', which was not saved"),
        (Point(1, 2), collections.namedtuple("Point", "x"), "no place for the saved 'y'"),
        ((1, 2, 3), Point, "no place for the saved 2"),
        (Tag("a", "b"), dataclasses.make_dataclass("Tag", ["name"]), "no place for the saved 'color'"),
        ({"name": "a"}, Tag, "has 'color', which was not saved"),
        (Color.BLUE, enum.Enum("Color", "RED"), "no member 'BLUE'"),
        ("green", Color.RED, "no member 'green'"),
        (noise(2), Tag, "expected a dict for its Tag, found ndarray"),
        (Point(Color.RED), Point(None), "has no .*Color"),
        ({"a": 1}, {"b": 1}, "has 'b', which was not saved"),
        ((Point(1),), (Point, Point), "2 items"),
    ],
)
def test_a_template_that_does_not_fit_says_where_and_why(store, saved, template, message):
    tsrdb.save(store, {"part": saved})
    with pytest.raises(ValueError, match=rf"state\['part'\].*{message}"):
        tsrdb.load(store, like={"part": template})


def test_keys_that_differ_only_in_class_are_never_merged(store):
    state = {Color.RED: 1, "red": 2}
    tsrdb.save(store, state)
    with pytest.raises(tsrdb.UnsupportedError, match="like="):
        tsrdb.load(store)
    assert tsrdb.load(store, like={Color.BLUE: 0}) == state


def test_what_an_object_holds_is_saved_or_refused_by_path(store):
    run = Run(None, None, [])
    run.model = torch.nn.ReLU()
    with pytest.raises(TypeError, match=r"state\['model'\].*state_dict"):
        tsrdb.save(store, run)
    run.model = run.weights = run
    with pytest.raises(ValueError, match="contains itself"):
        tsrdb.save(store, run)


def test_the_deepest_state_that_is_saved_also_loads(store):
    state = None
    with pytest.raises(ValueError, match="nests over"):
        while True:
            tsrdb.save(store, Run(state, None, []))
            state = Run(state, None, [])
    assert tsrdb.load(store, like=Run) == state


def test_templates_serve_restore_flat_collections_and_later_edits(store):
    manager = tsrdb.CheckpointManager(store)
    manager.save(1, Point({"a": noise(1)}))
    with tsrdb.transaction(store, manager.collection(1)) as txn:
        txn.put("x.b", noise(2))
    assert_same(manager.restore(like=Point), (1, Point({"a": noise(1), "b": noise(2)})))
    tsrdb.save(store, {"x": noise(1), "y": noise(2)})
    assert_same(tsrdb.load(store, like=Point), Point(noise(1), noise(2)))


def test_all_that_an_import_loads_can_be_saved_and_a_template_gives_its_classes(store, tmp_path):
    own = [Point(torch.ones(1), Color.RED), Run(torch.ones(2), None, [])]
    odd = {"own": own, "by_tensor": {torch.ones(3): 1}, "in_set": {torch.ones(4)}}
    torch.save(STANDARD | odd, tmp_path / "in.pt")
    tsrdb.import_files(store, tmp_path / "in.pt")
    for framework in ("numpy", "torch"):
        loaded = tsrdb.load(store, framework=framework)
        tsrdb.save(store, loaded, "again")
        assert_same(tsrdb.load(store, "again", framework), loaded)
    assert_same(tsrdb.load(store, framework="torch", like={"own": own})["own"], own)


class Tagged(list):
    __slots__ = ("tag",)


def test_slots_are_attributes_too(store):
    items = Tagged([1])
    items.tag = "saved"
    tsrdb.save(store, items)
    found = tsrdb.load(store, like=Tagged())
    assert (type(found), found, found.tag) == (Tagged, [1], "saved")
