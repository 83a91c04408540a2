"""Writes the seeds of the flax, keras and hdf5_header fuzzers, and npz's sparse one, beside this script."""

import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
from make_checkpoint_seeds import seed
from scipy import sparse

SAMPLES = Path(__file__).parents[2] / "oracle" / "samples"


def main():
    for name in ("chunked", "state", "training"):
        shutil.copy(SAMPLES / f"flax-{name}.msgpack", seed("flax", f"{name}.msgpack"))

    sparse.save_npz(seed("npz", "sparse.npz"), sparse.eye_array(2, format="csr"), compressed=False)

    with zipfile.ZipFile(seed("keras", "small.keras"), "w") as archive:
        archive.writestr(zipfile.ZipInfo("config.json"), "{}", zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo("model.weights.h5"), "The fuzzer stops short of libhdf5.")
        archive.writestr(zipfile.ZipInfo("assets/vocabulary"), b"\xff")

    for version in ("earliest", "latest"):
        path, kind = seed("hdf5_header", f"{version}.h5"), h5py.h5t.COMPLEX_IEEE_F32BE
        with h5py.File(path, "w", libver=version, meta_block_size=0) as file:
            dataset = file.create_dataset("z", (2, 1), h5py.Datatype(kind.copy()))
            dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ones(4, "f4"), kind)
            dataset.attrs["long enough to continue the header"] = np.ones(40)
            address = h5py.h5o.get_info(dataset.id).addr
        path.write_bytes(path.read_bytes() + address.to_bytes(2, "little"))


if __name__ == "__main__":
    main()
