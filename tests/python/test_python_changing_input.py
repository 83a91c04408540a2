"""An input that changes while it is being read: a clear error and nothing stored, or else the old contents whole."""

import json
import os
import shutil
import subprocess

import h5py
import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch

import tsrdb
import tsrdb.numpy

VALUES = np.arange(1, 1 + (1 << 19), dtype=np.float32).reshape(512, 1024)


# Each of these writes VALUES as "w", and returns the path to import and the file that holds the bytes.
def plain(folder):
    safetensors.numpy.save_file({"w": VALUES}, folder / "m.safetensors")
    return folder / "m.safetensors", folder / "m.safetensors"


def strided(folder):
    np.save(folder / "w.npy", np.asfortranarray(VALUES))
    return folder / "w.npy", folder / "w.npy"


def compressed(folder):
    np.savez_compressed(folder / "m.npz", w=VALUES)
    return folder / "m.npz", folder / "m.npz"


def pytorch(folder):
    torch.save({"w": torch.from_numpy(VALUES)}, folder / "m.pt")
    return folder / "m.pt", folder / "m.pt"


def hdf5(folder):
    with h5py.File(folder / "m.h5", "w") as file:
        file.create_dataset("w", data=VALUES, chunks=(16, 1024), compression="gzip", compression_opts=1)
    return folder / "m.h5", folder / "m.h5"


def shards(folder):
    safetensors.numpy.save_file({"a": np.ones(1)}, folder / "1.safetensors")
    safetensors.numpy.save_file({"w": VALUES}, folder / "2.safetensors")
    index = {"weight_map": {"a": "1.safetensors", "w": "2.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder, folder / "2.safetensors"


def save_onnx(folder, arrays, **options):
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], tensors))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, size_threshold=0, **options)


def external_data(folder):
    save_onnx(folder, {"w": VALUES}, location="m.data")
    return folder / "m.onnx", folder / "m.data"


def cut(file):
    os.truncate(file, 100)


def cut_one_byte(file):
    os.truncate(file, file.stat().st_size - 1)


def overwrite(file):
    with file.open("r+b") as stream:
        stream.seek(file.stat().st_size // 2)
        stream.write(bytes(1000))


def overwrite_and_restore_times(file):
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # The kernel's clock ticks slowly.
        overwrite(file)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def move_and_overwrite(file):
    overwrite(file.rename(file.with_name("moved")))


def replace(file):
    file.with_name("new").write_text("other")
    file.with_name("new").replace(file)


@pytest.fixture
def make(tmp_path):
    def make(writer):
        (tmp_path / "in").mkdir()
        path, file = writer(tmp_path / "in")
        os.utime(file, (1e9, 1e9))
        return path, file

    return make


def import_during(store, path, change, file):
    """The first report comes after the headers were read and before any payload is."""
    changes = [change]
    tsrdb.import_files(store, path, progress=lambda done, total: changes and changes.pop()(file))
    assert not changes


WRITERS = [plain, strided, compressed, pytorch, hdf5, shards, external_data]


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("change", [cut, cut_one_byte, overwrite, overwrite_and_restore_times, move_and_overwrite])
def test_an_input_that_changes_fails_its_import(store, make, writer, change):
    path, file = make(writer)
    generation = tsrdb.save(store, {"old": np.ones(1)})
    with pytest.raises(tsrdb.ConflictError, match=f"{file.name} (changed|was cut short) while"):
        import_during(store, path, change, file)
    assert [(found.generation, found.tensors) for found in tsrdb.collections(store)] == [(generation, 1)]


@pytest.mark.parametrize("writer", [plain, hdf5, external_data])
@pytest.mark.parametrize(
    "change",
    [
        replace,
        os.unlink,
        lambda file: file.rename(file.with_name("moved")),
        lambda file: os.link(file, file.with_name("backup")),
        lambda file: file.chmod(0o400),
        lambda file: shutil.rmtree(file.parent),
    ],
)
def test_an_input_whose_bytes_stay_imports_whole(store, make, writer, change):
    path, file = make(writer)
    import_during(store, path, change, file)
    assert np.array_equal(tsrdb.open(store)["w"], VALUES)


def test_more_files_than_descriptors_are_all_watched(tmp_path, python):
    save_onnx(tmp_path, {f"t{i}": VALUES[i] for i in range(200)}, all_tensors_to_one_file=False)
    code = """
import os, resource, tsrdb
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
tsrdb.import_files("whole", "m.onnx")
tsrdb.import_files("cut", "m.onnx", progress=lambda done, total: os.truncate("t199", 4000))
"""
    assert "t199 was cut short" in python(code, status=1).stderr
    assert len(tsrdb.open(tmp_path / "whole")) == 200


@pytest.mark.parametrize("change", [cut, overwrite])
def test_safe_open_refuses_a_file_that_has_changed(make, change):
    path, file = make(plain)
    with tsrdb.numpy.safe_open(path, "numpy") as opened:
        rows = opened.get_slice("w")
        assert np.array_equal(rows[500:], VALUES[500:])
        with pytest.raises(KeyError):
            opened.get_tensor("absent")
        change(file)
        for read in (lambda: rows[500:], lambda: opened.get_tensor("w"), opened.get_tensors):
            with pytest.raises(tsrdb.ConflictError, match=file.name):
                read()


@pytest.mark.parametrize("writer", [plain, strided])
@pytest.mark.parametrize("change", [cut, overwrite])
def test_cat_fails_if_its_file_changes_midway(cli, make, writer, change):
    path, file = make(writer)
    with subprocess.Popen([cli.path, "cat", path, "w"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as cat:
        os.read(cat.stdout.fileno(), 1)  # It now waits for room in the pipe.
        change(file)
        message = cat.communicate()[1].decode()
    assert cat.returncode == 1 and f"{file.name} " in message and "while it was being read" in message


@pytest.mark.parametrize("command", [["diff"], ["import", "store"]])
def test_a_command_fails_if_its_first_file_is_cut_while_it_waits_for_the_second(cli, make, tmp_path, command):
    path, file = make(plain)
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen([cli.path, *command, path, "pipe"], cwd=tmp_path, stderr=subprocess.PIPE) as process:
        with (tmp_path / "pipe").open("wb") as pipe:
            pipe.write(file.read_bytes())
            cut(file)
        message = process.communicate()[1].decode()
    assert process.returncode == 1 and f"{file.name} was cut short" in message
    assert not (tmp_path / "store").exists()
