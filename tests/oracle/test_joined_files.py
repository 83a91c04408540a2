"""Files that were joined, or that have long tails, are read whole or refused."""

import io
import zipfile

import gguf
import h5py
import numpy as np
import onnx
import pytest
import safetensors.numpy
from interchange import SAMPLES
from stored_values import Importer, of_array, random_array


@pytest.fixture
def imported(cli):
    return Importer(cli)


def write_gguf(path, arrays):
    writer = gguf.GGUFWriter(path, "llama")
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w", **options) as file:
        file.update(arrays)


def write_onnx(path, arrays):
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], tensors)), path)


WRITERS = {
    "a.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
    "a.npy": lambda path, arrays: np.save(path, *arrays.values()),
    "a.gguf": write_gguf,
    "a.h5": write_hdf5,
    "user block.h5": lambda path, arrays: write_hdf5(path, arrays, userblock_size=8192),
    "a.onnx": write_onnx,
    "a.pb": lambda path, arrays: onnx.save_tensor(onnx.numpy_helper.from_array(*arrays.values()), path),
}
KEPT = ["executorch-0.6.0.ptd", "executorch-1.6.0.ptd", "ztensor-1.1.1.zt", "ztensor-1.2.3.zt", "flax-arrays.msgpack"]
EXPORTED = ["a.zt", "a.bytecon"]


def options_for(name):
    return ["--format", "bytecon"] if name.endswith(".bytecon") else []


@pytest.fixture
def sound_file(cli, tmp_path):
    def make(name, **arrays):
        path, arrays = tmp_path / name, arrays or {"w": random_array("f4", 3, 5)}
        if name in WRITERS:
            WRITERS[name](path, arrays)
        elif name in KEPT:
            path.write_bytes((SAMPLES / name).read_bytes())
        else:
            np.savez(tmp_path / "given.npz", **arrays)
            cli("import", tmp_path / "given.tsr", tmp_path / "given.npz", "--replace")
            cli("export", tmp_path / "given.tsr", path, "--force", *options_for(name))
        assert "ignored" not in cli("ls", path, *options_for(name)).stderr
        return path

    return make


@pytest.mark.parametrize("name", [*WRITERS, *KEPT, *EXPORTED])
def test_a_long_tail_is_refused(imported, sound_file, name):
    path = sound_file(name)
    whole = path.read_bytes()
    for tail in (bytes(1 << 17), b"x" * (1 << 17), random_array("u1", 1 << 17).tobytes()):  # The second is protobuf.
        path.write_bytes(whole + tail)
        assert imported.refusal(path, *options_for(name))


@pytest.mark.parametrize("name", sorted({*WRITERS, *KEPT, *EXPORTED} - {"a.npy"}))
def test_a_file_joined_to_itself_is_refused(imported, sound_file, name):
    path = sound_file(name)
    path.write_bytes(path.read_bytes() * 2)
    assert imported.refusal(path, *options_for(name))


@pytest.mark.parametrize("name", ["a.safetensors", "a.gguf", "a.h5", "a.pb", *EXPORTED])
@pytest.mark.parametrize("shapes", [[(1,), (9000,)], [(9000,), (1,)], [(), (9000,)]])
def test_a_small_file_joined_to_a_large_one_is_refused(imported, sound_file, name, shapes):
    joined = b"".join(sound_file(name, **{f"w{shape}": random_array("f4", *shape)}).read_bytes() for shape in shapes)
    (path := sound_file(name)).write_bytes(joined)
    assert imported.refusal(path, *options_for(name))


def test_joined_onnx_models_are_one_model_as_in_protobuf(imported, sound_file):
    arrays = {"a": random_array("f4", 2), "b": random_array("i4", 900)}
    joined = b"".join(sound_file("a.onnx", **{name: array}).read_bytes() for name, array in arrays.items())
    (path := sound_file("a.onnx")).write_bytes(joined)
    assert imported(path) == {name: of_array(array) for name, array in arrays.items()}


@pytest.mark.parametrize("name", ["a.npy", "a.gguf", "a.h5", "executorch-1.6.0.ptd", "flax-arrays.msgpack"])
def test_padding_and_a_short_trailer_pass_and_more_only_on_request(imported, sound_file, name):
    second = sound_file("a.safetensors").read_bytes()
    path = sound_file(name)
    whole, expected = path.read_bytes(), imported(path)
    path.write_bytes(whole + bytes(512))
    assert imported(path) == expected
    path.write_bytes(whole + b"signed")
    assert imported(path) == expected
    assert "ignored 6 bytes after the data" in imported.remarks
    path.write_bytes(whole + second)
    assert f"from byte {len(whole)} are a second file, in safetensors" in imported.refusal(path)
    assert imported(path, "--skip-unsupported") == expected
    assert "left unread" in imported.remarks


def test_arrays_saved_to_one_open_file_all_come_in(imported, tmp_path):
    arrays = [random_array("u1", 3), random_array(">f8", 40, 50).T, random_array("i2"), np.zeros((0, 2))]
    with open(tmp_path / "log.npy", "wb") as file:
        for array in arrays:
            np.save(file, array)
    names = ["log", "log.1", "log.2", "log.3"]
    assert imported(tmp_path / "log.npy") == dict(zip(names, map(of_array, arrays), strict=True))
    (tmp_path / "log.npy").write_bytes((tmp_path / "log.npy").read_bytes()[:5000])
    assert "the data at byte 259 is truncated" in imported.refusal(tmp_path / "log.npy")


def test_skipping_one_array_never_hides_those_after_it(imported, tmp_path):
    with open(tmp_path / "log.npy", "wb") as file:
        for array in (np.ones(2), np.array(["a"]), np.ones(2)):
            np.save(file, array)
    assert "others after it: it holds strings" in imported.refusal(tmp_path / "log.npy", "--skip-unsupported")


def test_a_gguf_whose_table_passes_over_most_of_its_data_is_refused(imported, sound_file):
    path = sound_file("a.gguf", large=random_array("f4", 9000), last=random_array("f4", 8))
    path.write_bytes(path.read_bytes().replace((9000).to_bytes(8, "little"), (8).to_bytes(8, "little"), 1))
    assert "in gaps between its tensors" in imported.refusal(path)


def test_a_zip_that_is_mostly_not_arrays_is_refused(cli, imported, sound_file, tmp_path):
    np.save(npy := io.BytesIO(), np.ones(2))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("mean.npy", npy.getvalue())
        archive.write(sound_file("a.safetensors", w=random_array("f4", 9000)), "model.safetensors")
    assert "in members that are not arrays (model.safetensors)" in cli("ls", tmp_path / "a.zip", status=1).stderr
    assert imported(tmp_path / "a.zip", "--skip-unsupported") == {"mean": of_array(np.ones(2))}
