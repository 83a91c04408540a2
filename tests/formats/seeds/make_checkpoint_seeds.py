"""Writes the seeds of the pytorch, npy and npz fuzzers beside this script, with PyTorch and NumPy."""

import argparse
import collections
import io
import zipfile
from pathlib import Path

import numpy as np
import torch

HERE = Path(__file__).parent


def seed(fuzzer, name):
    (HERE / fuzzer).mkdir(exist_ok=True)
    return HERE / fuzzer / name


def main():
    x = torch.arange(6.0).reshape(2, 3)
    cycle = [argparse.Namespace(x=x), collections.Counter("a"), torch.nn.PReLU().state_dict()]
    cycle.append(cycle)
    states = {
        "views": {"x": x, "t": torch.nn.Parameter(x.T), "z": x.cfloat().conj(), "u": x.to(torch.uint16)[1]},
        "quantized": [
            torch.quantize_per_tensor(x, 0.5, 1, torch.quint4x2),
            torch.quantize_per_channel(x, torch.ones(2), torch.zeros(2), 0, torch.quint8),
        ],
        "sparse": (x.to_sparse(), x.to_sparse_csr()),
        "objects": cycle,
        "values": {1: [None, 0.5, -(2**70), "é", b"\xff", {1}, 1j, x.shape, x.dtype, x.device, np.float32(1)]},
        "arrays": [np.ones((2, 2), ">f2").T, np.ones((2, 2, 2), "u1").transpose(1, 0, 2)],
    }
    for name, state in states.items():
        for protocol in (2, 5) if name in ("values", "arrays") else (2,):
            path = seed("pytorch", f"{name}-{protocol}.pt")
            torch.save(state, path, pickle_protocol=protocol, _use_new_zipfile_serialization=False)

    torch.serialization.set_crc32_options(False)  # So that mutations get past the checksums.
    torch.save(states["views"], seed("pytorch", "stored.pt"))
    torch.serialization.set_crc32_options(True)
    torch.save(states["views"], stored := io.BytesIO())
    with zipfile.ZipFile(stored) as source, zipfile.ZipFile(seed("pytorch", "deflated.pt"), "w") as archive:
        for name in source.namelist():
            archive.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)

    array = np.arange(6, dtype=">i2").reshape(2, 3).T
    np.save(seed("npy", "fortran.npy"), array)
    np.save(seed("npy", "records.npy"), np.zeros(1, "u1,f2"))
    np.savez(seed("npz", "stored.npz"), x=array)
    np.savez_compressed(seed("npz", "deflated.npz"), x=array, y=array.T)


if __name__ == "__main__":
    main()
