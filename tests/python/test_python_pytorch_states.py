"""What torch.save wrote comes back from a store, and goes out again, as torch.load gives it."""

import argparse
import collections
import datetime
import decimal
import fractions
import os
import pathlib
import types
import uuid

import numpy as np
import pytest
import safetensors.torch
import torch
from exact_comparison import assert_same

import tsrdb
import tsrdb.torch


@pytest.fixture
def saved(tmp_path):
    def save(name, state, **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        torch.save(state, tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def exported(store, tmp_path):
    def export(collection="main"):
        tsrdb.export_file(store, tmp_path / "out.pt", collection, force=True)
        return torch.load(tmp_path / "out.pt", weights_only=False)

    return export


def load(store, collection="main"):
    return tsrdb.load(store, collection, framework="torch")


# ---- Order and versions ----


class Doubled(torch.nn.Linear):
    """Its first version stored half the weight."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *args):
        if metadata.get("version", 1) < 2:
            state[prefix + "weight"] = state[prefix + "weight"] * 2
        super()._load_from_state_dict(state, prefix, metadata, *args)


def versioned_model():
    return torch.nn.Sequential(*(Doubled(1, 1) for _ in range(11)))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_state_dict_saved_alone_keeps_its_order_and_versions(store, saved, exported, zipped):
    state = versioned_model().state_dict()
    tsrdb.import_files(store, saved("m.pt", state, _use_new_zipfile_serialization=zipped))
    tsrdb.save(store, load(store), "again")
    for found in (load(store), exported(), load(store, "again"), exported("again")):
        assert_same(found, state)
        assert found._metadata == state._metadata
        (model := versioned_model()).load_state_dict(found)
        assert_same(model.state_dict(), state)


def test_a_plain_dict_keeps_its_order_through_safetensors_too(store, saved, exported, tmp_path):
    state = {name: torch.ones(1) * index for index, name in enumerate("zam")}
    tsrdb.import_files(store, saved("m.pt", state))
    tsrdb.export_file(store, tmp_path / "m.safetensors")
    tsrdb.import_files(store, tmp_path / "m.safetensors", "again")
    assert_same(exported(), state)
    assert_same(exported("again"), state)


def test_state_dicts_under_prefixes_make_their_parents(store, saved):
    parent = torch.nn.ModuleDict({"z": versioned_model(), 'a"é': Doubled(1, 1)})
    for name, child in parent.items():
        tsrdb.import_files(store, saved("m.pt", child.state_dict()), prefix=f"{name}.")
    expected = parent.state_dict()
    del expected._metadata[""]
    assert_same(load(store), expected)
    assert load(store)._metadata == expected._metadata


def test_a_skipped_tensor_is_absent_and_a_prefix_adds_no_metadata(store, saved):
    file = saved("m.pt", collections.OrderedDict(z=torch.ones(1), gone=torch.empty(1, device="meta")))
    tsrdb.import_files(store, file, skip_unsupported=True)
    assert list(load(store)) == ["z"]
    tsrdb.import_files(store, file, "prefixed", skip_unsupported=True, prefix="p.")
    assert list(load(store, "prefixed")) == ["p.z"]
    assert tsrdb.open(store, "prefixed").metadata == {}


# ---- Several files ----


def test_files_imported_together_or_in_turn_keep_all_their_values(store, saved):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters(), 0.123)
    model(torch.randn(3, 2)).sum().backward()
    optimizer.step()
    states = [optimizer.state_dict(), model.state_dict(), {"last_epoch": 6, "rng": torch.get_rng_state(), 3: "int"}]
    files = [saved(f"run/{index}.pt", state) for index, state in enumerate(states)]
    tsrdb.import_files(store, files, "together")
    tsrdb.import_files(store, files[0].parent, "directory")
    for file in files:
        tsrdb.import_files(store, file, "turns")
    expected = collections.OrderedDict(states[0] | states[1] | states[2])
    for name in ("together", "turns"):
        assert_same(load(store, name), expected)
        assert load(store, name)._metadata == states[1]._metadata
    found = load(store, "directory")
    assert_same({key: found.pop(key) for key in expected}, dict(expected))
    assert not found


def test_an_import_adds_to_a_saved_state_at_any_depth_unless_it_replaces(store, saved):
    one, two = torch.ones(1), torch.ones(2)
    tsrdb.save(store, {"é": {"a": one, "n": 1, "list": [1, 2], "was": {"x": 1}}, '"]}': collections.Counter([1])})
    later = {"é": {"b": two, "n": 2, "list": [3], "was": 0}, '"]}': collections.Counter([2])}
    tsrdb.import_files(store, saved("m.pt", later))
    assert_same(load(store), later | {"é": {"a": one, "n": 2, "list": [3], "was": 0, "b": two}})
    tsrdb.import_files(store, saved("m.pt", {"k": 1}), replace=True)
    assert load(store) == {"k": 1}


def test_a_tensor_that_is_both_flat_and_nested_loads_once(store, saved):
    nested = saved("nested.pt", {"model": {"é": torch.ones(1), "b": [torch.ones(1)]}, "step": 1})
    flat = saved("flat.pt", {"model.é": torch.zeros(1), "model.b.0": torch.zeros(1), "head": torch.ones(2)})
    tsrdb.save(store, torch.load(nested))
    tsrdb.import_files(store, flat)
    assert_same(load(store), {"model": {"é": torch.zeros(1), "b": [torch.zeros(1)]}, "step": 1, "head": torch.ones(2)})
    tsrdb.import_files(store, [flat, nested], replace=True)
    assert_same(load(store), {"head": torch.ones(2)} | torch.load(nested))


def test_where_files_differ_the_later_wins_but_a_directory_is_refused(store, saved, caplog):
    files = [saved(f"run/{name}.pt", {name: torch.ones(1), "cfg": {"epoch": name, "seed": 1}}) for name in "ab"]
    tsrdb.import_files(store, files)
    assert load(store)["cfg"] == {"epoch": "b", "seed": 1}
    assert f"{files[1]} replaces what an earlier file has for cfg.epoch" in caplog.messages
    with pytest.raises(tsrdb.FormatError, match="give different values for cfg.epoch;"):
        tsrdb.import_files(store, files[0].parent)


def test_imports_at_the_same_time_keep_each_others_values(store, saved):
    others = [saved("optimizer.pt", {"lr": 0.1, "step": torch.ones(1)})]

    def interleave(done, total):
        if others:
            tsrdb.import_files(store, others.pop())

    tsrdb.save(store, {"epoch": 3})
    tsrdb.import_files(store, saved("m.pt", {"z": torch.ones(2), "a": torch.ones(3)}), progress=interleave)
    assert_same(load(store), {"epoch": 3, "lr": 0.1, "step": torch.ones(1), "z": torch.ones(2), "a": torch.ones(3)})


def test_states_that_are_not_dicts_are_not_merged(store, saved):
    listed, keyed = saved("list.pt", [torch.ones(1), 0.5]), saved("dict.pt", {"lr": 0.1})
    with pytest.raises(tsrdb.UnsupportedError, match=r"list.pt and .*dict.pt cannot be one state"):
        tsrdb.import_files(store, [listed, keyed])
    tsrdb.import_files(store, listed)
    with pytest.raises(tsrdb.UnsupportedError, match="kinds list and dict; use replace=True"):
        tsrdb.import_files(store, keyed)
    tsrdb.import_files(store, saved("list.pt", [torch.zeros(1), 0.25]))
    assert_same(load(store), [torch.zeros(1), 0.25])


# ---- Attributes of tensors ----


def with_attributes(tensor, **attributes):
    vars(tensor).update(attributes)
    return tensor


@pytest.mark.parametrize("kind", [torch.Tensor.clone, torch.nn.Parameter])
def test_a_tensor_keeps_its_attributes(store, saved, exported, kind):
    attributes = {"scale": torch.zeros(3), "state": [torch.ones(1), 64], "name_": "w"}
    weight = with_attributes(kind(torch.arange(2.0)), **attributes)
    tsrdb.import_files(store, saved("m.pt", {"w": weight, "same": weight, "bare": weight.detach()}))
    tsrdb.save(store, load(store), "again")
    for found in (load(store), exported(), load(store, "again")):
        assert_same(found, dict.fromkeys(["w", "same", "bare"], torch.arange(2.0)))
        assert_same([vars(tensor) for tensor in found.values()], [attributes, attributes, {}])
        assert found["w"].data_ptr() == found["bare"].data_ptr()

    arrays = tsrdb.load(store)
    assert isinstance(arrays["w"], np.ndarray) and arrays["w"].tolist() == [0, 1]
    assert_same(arrays["w"].scale, np.zeros(3, "f4"))
    tsrdb.save(store, arrays, "arrays")
    assert_same(vars(load(store, "arrays")["w"]), attributes)


@pytest.mark.parametrize("prefix", ["", "p."])
def test_plain_attributes_stay_out_of_the_structure(cli, store, saved, exported, prefix):
    """Release 0.1 loads any node but a tensor's as something else."""
    attributes = {"scale": 0.5, "axes": (0, 1)}
    weight = with_attributes(torch.nn.Parameter(torch.ones(2)), **attributes)
    files = [saved("m.pt", {"a": weight, "b": weight, "c": weight.detach()}), saved("bare.pt", weight)]
    tsrdb.import_files(store, files, prefix=prefix)
    assert "object" not in str(cli.json("meta", store))
    for found in (load(store), exported()):
        assert list(found) == [prefix + name for name in ("a", "b", "c", "bare")]
        assert [vars(tensor) for tensor in found.values()] == [attributes, attributes, {}, attributes]
    assert tsrdb.load(store)[prefix + "a"].scale == 0.5


def test_an_attribute_outlives_its_tensor_under_its_own_name(store, saved):
    file = saved("m.pt", {"w": with_attributes(torch.ones(2), scale=torch.zeros(3))})
    tsrdb.import_files(store, file, glob="*.scale")
    assert_same(load(store), {"w.scale": torch.zeros(3)})


def test_flags_and_functions_on_a_parameter_do_not_get_in_the_way_of_saving(store):
    flagged, looped = with_attributes(torch.ones(1), loader=print, flag=True), torch.ones(2)
    tsrdb.save(store, {"flagged": flagged, "looped": with_attributes(looped, me=looped, loader=print)})
    assert vars(load(store)["flagged"]) == {}
    assert_same(vars(load(store)["looped"]), {"me": torch.ones(2)})


def test_the_safetensors_interface_saves_tensors_without_their_attributes(store, tmp_path):
    tensors = {"w": with_attributes(torch.ones(2), scale=torch.zeros(3))}
    safetensors.torch.save_file(tensors, tmp_path / "theirs")
    tsrdb.torch.save_file(tensors, store)
    assert_same(tsrdb.torch.load_file(store), safetensors.torch.load_file(tmp_path / "theirs"))


# ---- Objects ----

STANDARD = [
    argparse.Namespace(rate=0.1, out=pathlib.Path("/data/run 1"), inner=argparse.Namespace(), kind=float),
    types.SimpleNamespace(a=[1]),
    *(pathlib.Path(), pathlib.PurePosixPath("a/b"), pathlib.PureWindowsPath("C:/x")),
    datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.timezone(datetime.timedelta(hours=2))),
    *(datetime.date(2020, 1, 2), datetime.time(3, 4), datetime.timedelta(1, 2, 3)),
    *(decimal.Decimal("0.10"), fractions.Fraction(-1, 3), uuid.UUID(int=2**100), range(1, 9, 2), slice(None, 3)),
    *(collections.deque([1, 2], 5), collections.deque([3]), collections.deque(maxlen=2)),
    *(np.dtype(">f4"), np.float32, int, str, torch.strided, torch.per_channel_affine, torch.__version__),
]


@pytest.mark.parametrize("protocol", [1, 2, 5])
def test_standard_objects_go_out_as_themselves(store, saved, exported, caplog, protocol):
    state = {"objects": STANDARD, "args": argparse.Namespace(mean=torch.ones(2))}
    tsrdb.import_files(store, saved("m.pt", state, pickle_protocol=protocol))
    caplog.clear()
    found = exported()
    assert_same(found["objects"], STANDARD)
    assert type(found["args"]) is argparse.Namespace
    assert_same(found["args"].mean, torch.ones(2))
    assert caplog.messages == []


class Config:
    def __init__(self):
        self.path = pathlib.Path("x")


class Tagged(torch.Tensor):
    pass


class Runs:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (self.marker,)


def test_other_objects_go_out_as_dicts_with_a_warning_and_never_run(store, saved, exported, caplog, tmp_path):
    marker = str(tmp_path / "marker")
    tagged = with_attributes(torch.ones(1).as_subclass(Tagged), note=1)
    tsrdb.import_files(store, saved("m.pt", [Config(), Runs(marker), tagged, argparse.Namespace]))
    caplog.clear()
    config, call, tensor, _ = exported()
    assert config == {"class": f"{__name__}.Config", "args": [], "state": {"path": pathlib.Path("x")}}
    assert call == {"class": "posix.mkdir", "args": [marker], "state": None}
    assert type(tensor) is torch.Tensor and tensor.note == 1
    assert not os.path.exists(marker)
    (warning,) = caplog.messages
    assert warning.endswith(f": {__name__}.Config, posix.mkdir, argparse.Namespace, {__name__}.Tagged")


class Settings(dict):
    pass


def test_an_export_warns_of_classes_that_the_import_did_not_keep(store, saved, exported, caplog):
    state = [Settings(a=1), collections.defaultdict(list, b=[2]), torch.ones(1).as_subclass(Tagged)]
    tsrdb.import_files(store, saved("m.pt", state))
    caplog.clear()
    assert_same(exported(), [{"a": 1}, {"b": [2]}, torch.ones(1)])
    (warning,) = caplog.messages
    assert warning.endswith(f": collections.defaultdict, {__name__}.Settings, {__name__}.Tagged")
