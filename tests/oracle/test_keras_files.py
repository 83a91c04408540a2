"""Files that Keras 3 wrote come in with the weights that it was given."""

import json
import shutil
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pytest
from interchange import SAMPLES, all_described, described, metadata, sample
from samples.make_keras_and_flax import KERAS_SHAPES, ramp
from stored_values import Importer, flip_byte, rewrite_zip


@pytest.fixture
def imported(cli):
    return Importer(cli)


@pytest.fixture
def copied(tmp_path):
    def copy(name, new_name=None):
        copier = shutil.copytree if (SAMPLES / name).is_dir() else shutil.copy
        return copier(SAMPLES / name, tmp_path / (new_name or name))

    return copy


def weights(dtype):
    return all_described({name: ramp(dtype, *shape) for name, shape in KERAS_SHAPES.items()})


@pytest.mark.parametrize("name", ["keras-bf16.weights.h5", "keras-bf16.keras"])
def test_bfloat16_weights_are_known_by_content(imported, copied, name):
    assert imported(copied(name, "no suffix")) == weights("bfloat16")


def test_an_archive_may_be_compressed_and_is_found_in_a_directory(imported, copied, tmp_path):
    (tmp_path / "model").mkdir()
    rewrite_zip(copied("keras-bf16.keras", "model/m.keras"), compression=zipfile.ZIP_DEFLATED)
    assert imported(tmp_path / "model") == weights("bfloat16")
    copied("keras-bf16.weights.h5", "model/m.weights.h5")
    assert imported(tmp_path / "model") == weights("bfloat16")
    assert "took m.weights.h5; left out m.keras" in imported.remarks


def test_the_configuration_and_the_assets_become_metadata(cli, imported, copied):
    path = copied("keras-assets.keras")
    assert len(imported(path)) == len(KERAS_SHAPES)
    with zipfile.ZipFile(path) as archive:
        others = [name for name in archive.namelist() if not name.endswith((".h5", "/"))]
        expected = {f"keras.{name}": ("string", archive.read(name).decode()) for name in others}
    assert ("string", "cat\ndog\n") in expected.values()
    assert metadata(cli, imported.store) == expected


def test_sharded_weights_come_in_whole_or_not_at_all(cli, imported, copied, tmp_path):
    folder = copied("keras-shards")
    index = folder / "model.weights.json"
    assert list in map(type, json.loads(index.read_text())["weight_map"].values())
    assert imported(folder) == imported(index) == weights("float32")
    (folder / "model_00001.weights.h5").unlink()
    assert "missing: model_00001.weights.h5" in cli("import", tmp_path / "s", folder, status=1).stderr


def test_a_damaged_or_incomplete_archive_is_refused(imported, copied):
    path = copied("keras-bf16.keras")
    flip_byte(path, path.read_bytes().index(ramp("bfloat16", 8, 5).tobytes()))
    assert "fails its CRC-32" in imported.refusal(path)
    rewrite_zip(copied("keras-bf16.keras"), lambda name, data: None if name.endswith(".h5") else data)
    assert "has 0 members named model.weights.h5" in imported.refusal(path)


@pytest.mark.parametrize("dtype", ["bf16", "f8_e4m3fn", "f8_e8m0", "i4"])
@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_any_opaque_items_take_the_dtype_that_their_attribute_names(imported, tmp_path, dtype, options):
    array = sample(dtype, (3, 5))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, text in (("varying", str), ("fixed", np.bytes_)):
            dataset = file.create_dataset(name, data=array.view(f"V{array.itemsize}"), **options)
            dataset.attrs["dtype"] = text(array.dtype.name)
    assert imported(tmp_path / "a.h5") == dict.fromkeys(["varying", "fixed"], described(array))
    assert "attribute" not in imported.remarks


@pytest.mark.parametrize("attribute", [None, "float32", "text", 2, ["bfloat16", "bfloat16"]])
def test_opaque_items_are_never_guessed(imported, tmp_path, attribute):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.ones(2, ml_dtypes.bfloat16)
        if attribute:
            file["x"].attrs["dtype"] = attribute
    assert "'x': it holds opaque items, and no attribute 'dtype' names" in imported.refusal(tmp_path / "a.h5")
