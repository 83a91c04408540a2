"""No argument that is a URL is taken for a local path."""

from pathlib import Path

import numpy as np
import pytest
import torch

import tsrdb
import tsrdb.distributed
import tsrdb.numpy
import tsrdb.torch
import tsrdb.transformers

STATE = {"w": np.ones(2)}

CALLS = {
    "save": lambda url: tsrdb.save(url, STATE),
    "load": tsrdb.load,
    "open": tsrdb.open,
    "copy": lambda url: tsrdb.copy("store", url),
    "import into": lambda url: tsrdb.import_files(url, "file.npy"),
    "import from": lambda url: tsrdb.import_files("new", ["file.npy", url]),
    "export": lambda url: tsrdb.export_file("store", url, format="npz"),
    "export to torch": lambda url: tsrdb.export_file("store", url, format="pytorch"),
    "manager": lambda url: tsrdb.CheckpointManager(url).save(1, STATE),
    "numpy save_file": lambda url: tsrdb.numpy.save_file(STATE, url),
    "torch save_file": lambda url: tsrdb.torch.save_file({"w": torch.ones(2)}, url),
    "load_file": tsrdb.numpy.load_file,
    "writer": tsrdb.distributed.StorageWriter,
    "reader": tsrdb.distributed.StorageReader,
    "import_pretrained into": lambda url: tsrdb.transformers.import_pretrained(url, "."),
    "import_pretrained from": lambda url: tsrdb.transformers.import_pretrained("new", url),
    "load_pretrained": tsrdb.transformers.load_pretrained,
    "load_pretrained's config": lambda url: tsrdb.transformers.load_pretrained("store", config=url),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_url_is_refused_even_beside_a_folder_of_its_name(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    tsrdb.save("store", STATE)
    np.save("file.npy", STATE["w"])
    Path("s3:/bucket/m").mkdir(parents=True)
    Path("file:").mkdir()
    before = sorted(tmp_path.rglob("*"))
    for url in ("s3://bucket/m", Path("s3://bucket/m"), "file:///m", Path("simplecache::GS://bucket/m")):
        with pytest.raises(ValueError, match=r"is a URL.*push and pull.*\./"):
            CALLS[call](url)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_local_name_that_looks_like_a_url_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tsrdb.CheckpointManager("./s3://bucket/m").save(7, STATE)
    assert tsrdb.CheckpointManager(tmp_path / "s3:/bucket/m").steps() == [7]
