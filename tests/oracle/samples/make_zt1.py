"""Writes ztensor-<release>.zt beside this script, with whichever ztensor 1.x is installed.

Release 2 neither reads nor writes these files and cannot be installed beside release 1, so they are kept. Releases
1.1.1 and 1.2.3 made them. test_ztensor_oracle.py holds the expected values.
"""

import importlib.metadata
from pathlib import Path

import numpy as np
import ztensor

RELEASE = importlib.metadata.version("ztensor")
DTYPES = [
    "float64",
    "float32",
    "float16",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint64",
    "uint32",
    "uint16",
    "uint8",
    "bool",
]
RAMP = np.arange(1000, dtype=np.int32) % 7
VALUES = np.array([1, 2, 3], np.float32)
INDICES, INDPTR = np.array([0, 2, 1], np.uint64), np.array([0, 2, 3], np.uint64)
COORDS = np.array([0, 0, 1, 0, 2, 1], np.uint64)


def write_early(writer):
    for name in DTYPES:
        writer.add_tensor(name, np.arange(6).reshape(2, 3).astype(name))
    writer.add_tensor("zstd", RAMP, compress=True)
    writer.add_sparse_csr("csr", VALUES, INDICES, INDPTR, (2, 3))


def write_1_2(writer):
    for name in DTYPES:
        writer.write_numpy(name, np.arange(6).reshape(2, 3).astype(name))
    for checksum in ("crc32c", "sha256"):
        writer.write_numpy(checksum, np.frombuffer(f"checked by {checksum}".encode(), np.uint8), checksum=checksum)
        writer.write_numpy(f"zstd_{checksum}", RAMP, compress=True, checksum=checksum)
    writer.write_numpy("zstd", RAMP, compress=True)
    writer.write_numpy("empty", np.zeros((0, 3), np.float32))
    csr = {"values": VALUES, "indices": INDICES, "indptr": INDPTR}
    writer.write("csr", ztensor.Tensor(csr, shape=[2, 3], format="sparse_csr"))
    writer.write("coo", ztensor.Tensor({"values": VALUES, "coords": COORDS}, shape=[2, 3], format="sparse_coo"))
    parts = {"packed_weight": RAMP[:2], "scales": VALUES[:2], "zeros": VALUES[1:]}
    attributes = {"bits": 4, "group_size": 8, "packing": "8_per_i32"}
    writer.write("grouped", ztensor.Tensor(parts, shape=[2, 8], format="quantized_group", attributes=attributes))


if __name__ == "__main__":
    with ztensor.Writer(str(Path(__file__).with_name(f"ztensor-{RELEASE}.zt"))) as output:
        (write_1_2 if RELEASE.startswith("1.2") else write_early)(output)
