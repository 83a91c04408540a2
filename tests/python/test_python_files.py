"""Import, export, upkeep, and the safetensors interface."""

import argparse
import collections
import errno
import io

import gguf
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from data_files import damage
from exact_comparison import assert_same
from random_arrays import noise

import tsrdb
import tsrdb.numpy
import tsrdb.torch


def test_import_and_export_agree_with_safetensors(store, tmp_path):
    arrays = {"a": noise((2, 3)), "b": np.arange(4)}
    safetensors.numpy.save_file(arrays, tmp_path / "in.safetensors", {"origin": "test"})
    tsrdb.save(store, {"old": noise(1)})

    tsrdb.import_files(store, [tmp_path / "in.safetensors"], glob="a", prefix="x.", cast="f16")
    assert_same(tsrdb.load(store), {"old": noise(1), "x.a": arrays["a"].astype(np.float16)})
    tsrdb.import_files(store, tmp_path / "in.safetensors", replace=True)
    out = tmp_path / "out.safetensors"
    tsrdb.export_file(store, out)
    with safetensors.safe_open(out, "np") as file:
        assert file.metadata()["origin"] == "test"
        assert_same({name: file.get_tensor(name) for name in arrays}, arrays)

    with pytest.raises(FileExistsError, match="force=True"):
        tsrdb.export_file(store, out)
    tsrdb.export_file(store, out, glob="b", force=True)
    assert list(safetensors.numpy.load_file(out)) == ["b"]


def test_a_bad_file_creates_no_store(store, tmp_path):
    (tmp_path / "page.safetensors").write_text("<!DOCTYPE html><html>Not found</html>")
    with pytest.raises(tsrdb.FormatError, match="page.safetensors"):
        tsrdb.import_files(store, tmp_path / "page.safetensors")
    with pytest.raises(FileNotFoundError):
        tsrdb.import_files(store, tmp_path / "absent.gguf")
    assert not store.exists()


def test_gguf_metadata_arrives_typed(store, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_array("tokens", ["a", "", "žž"])
    writer.add_array("scores", [0.5, 1.5])
    writer.add_uint8("layers", 3)
    writer.add_tensor("w", noise(2))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    tsrdb.import_files(store, tmp_path / "m.gguf")

    expected = {"general.architecture": "llama", "tokens": ["a", "", "žž"], "scores": [0.5, 1.5], "layers": 3}
    assert tsrdb.open(store).metadata == expected


def test_a_torch_checkpoint_goes_in_and_out_whole(store, tmp_path):
    weight = torch.from_numpy(noise((2, 3))).bfloat16()
    state = {
        "model": collections.OrderedDict(z=weight, a=weight),
        "optimizer": {0: {"step": torch.tensor(2.0)}, "betas": (0.9, 0.99)},
        "plain": [None, 2**70, b"\xff", torch.Size([1]), torch.float16, {1}],
    }
    torch.save(state, tmp_path / "in.pt")
    tsrdb.import_files(store, tmp_path / "in.pt")
    assert_same(tsrdb.load(store, framework="torch"), state)

    tsrdb.export_file(store, tmp_path / "out.PT")
    exported = torch.load(tmp_path / "out.PT", weights_only=True)
    assert_same(exported, state)
    assert exported["model"]["a"].data_ptr() == exported["model"]["z"].data_ptr()
    with pytest.raises(FileExistsError):
        tsrdb.export_file(store, tmp_path / "out.PT")


@pytest.mark.filterwarnings("ignore:Sparse")
def test_imported_objects_stay_inert_and_sparse_tensors_are_rebuilt(store, tmp_path):
    dense = torch.tensor([[0.0, 2.0], [3.0, 0.0]])
    state = {"args": argparse.Namespace(rate=0.1), "coo": dense.to_sparse(), "csr": dense.to_sparse_csr()}
    torch.save(state, tmp_path / "in.pt")
    tsrdb.import_files(store, tmp_path / "in.pt")

    loaded = tsrdb.load(store, framework="torch")
    assert loaded["args"] == {"class": "argparse.Namespace", "args": [], "state": {"rate": 0.1}}
    for name in ("coo", "csr"):
        assert loaded[name].layout == state[name].layout and torch.equal(loaded[name].to_dense(), dense)
    assert tsrdb.load(store)["coo"]["values"].tolist() == [2, 3]


def test_a_filtered_import_loads_what_was_taken(store, tmp_path):
    torch.save({"model": {"w": torch.ones(2)}, "optimizer": {"m": torch.zeros(2)}}, tmp_path / "in.pt")
    tsrdb.import_files(store, tmp_path / "in.pt", glob="model.*")
    tsrdb.export_file(store, tmp_path / "out.pt")
    tsrdb.save(store, torch.load(tmp_path / "out.pt"), "again")
    assert list(tsrdb.open(store, "again")) == ["model.w"]


def test_a_torch_export_never_drops_scales(store, tmp_path):
    tsrdb.save(store, {"w": noise((2, 64))})
    tsrdb.quantize(store, to="main", group=32)
    with pytest.raises(ValueError, match=r"'w'.*dequantize=True"):
        tsrdb.export_file(store, tmp_path / "out.pt")
    assert [file.name for file in tmp_path.iterdir()] == [store.name]

    tsrdb.export_file(store, tmp_path / "out.pt", dequantize=True)
    np.testing.assert_allclose(torch.load(tmp_path / "out.pt")["w"], noise((2, 64)), atol=0.02)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_torch_export_that_is_cut_short_raises_the_cause_and_leaves_no_file(store, tmp_path, monkeypatch, failure):
    class FailsOnPayloads(io.FileIO):
        def write(self, data):
            if len(data) > 1 << 16:
                raise failure
            return super().write(data)

    tsrdb.save(store, {"w": noise(1 << 18)})
    monkeypatch.setattr("tsrdb._files.open", FailsOnPayloads, raising=False)
    with pytest.raises(type(failure)):
        tsrdb.export_file(store, tmp_path / "out.pt")
    assert [file.name for file in tmp_path.iterdir()] == [store.name]


def test_copy_prune_and_verify(store, tmp_path):
    for step in range(3):
        tsrdb.save(store, {"a": noise(100, step), "b": noise(50, 9 + step), "step": step}, f"run-{step}")
    replica = tmp_path / "replica.tsr"
    tsrdb.copy(store, replica, "run-2", to="main")
    assert_same(tsrdb.load(replica), tsrdb.load(store, "run-2"))

    assert tsrdb.prune(store, "run-*", keep_last=2) == ["run-0"]
    assert [(item.name, item.tensors, item.nbytes) for item in tsrdb.collections(store)] == [
        ("run-1", 2, 600),
        ("run-2", 2, 600),
    ]
    with pytest.raises(ValueError, match="keep_last"):
        tsrdb.prune(store, "*", keep_last=-1)

    damage(store, noise(100, 1))
    damage(store, noise(50, 10))
    tsrdb.verify(store, "run-2")
    with pytest.raises(tsrdb.CorruptionError, match=r"'a'.*\n.*'b'"):
        tsrdb.verify(store)


def use_safetensors_interface(save_file, load_file, safe_open, path, framework, tensors):
    """What a program written for safetensors would see."""
    save_file(tensors, filename=path, metadata={"format": framework})
    loaded = load_file(filename=path)
    loaded["b"] += 1
    with safe_open(path, framework=framework, device="cpu") as file:
        part = file.get_slice("b")
        seen = [file.keys(), file.metadata(), part.get_shape(), part.get_dtype(), part[1:, :2], part[..., 1]]
        return [*seen, file.get_slice("a").get_dtype(), file.get_tensor("b"), sorted(loaded.items())]


@pytest.mark.parametrize(
    ("framework", "theirs", "ours"), [("np", safetensors.numpy, tsrdb.numpy), ("pt", safetensors.torch, tsrdb.torch)]
)
def test_moving_from_safetensors_is_a_change_of_import(tmp_path, framework, theirs, ours):
    tensors = {"b": noise((3, 4)), "a": np.array([True, False])}
    if framework == "pt":
        tensors = {"b": torch.from_numpy(tensors["b"]), "a": torch.ones(2).to(torch.float8_e4m3fn)}

    def use(name, writer, reader, safe_open):
        return use_safetensors_interface(
            writer.save_file, reader.load_file, safe_open, tmp_path / name, framework, tensors
        )

    expected = use("theirs", theirs, theirs, safetensors.safe_open)
    assert_same(use("store", ours, ours, tsrdb.safe_open), expected)
    assert_same(use("old-file", theirs, ours, tsrdb.safe_open), expected)
    with pytest.raises(TypeError, match="'step'"):
        ours.save_file({"step": 1}, tmp_path / "store")


@pytest.mark.parametrize("index", [None, (0, None), [2, 0], (..., [1]), torch.tensor([True, False, True])])
def test_a_safetensors_slice_takes_any_index_of_torchs(store, tmp_path, index):
    file = tmp_path / "old.safetensors"
    safetensors.torch.save_file({"w": torch.from_numpy(noise((3, 4)))}, file)
    tsrdb.import_files(store, file)
    for path in (store, file):
        found = tsrdb.safe_open(path, "pt").get_slice("w")[index]
        assert_same(found, safetensors.safe_open(file, "pt").get_slice("w")[index])
