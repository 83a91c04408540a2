"""What the NumPy, PyTorch and HDF5 tests compare: a tensor as (dtype, shape, little-endian row-major bytes)."""

import json
import struct
import zipfile

import numpy as np

NUMPY_DTYPES = {
    "bool": "bool",
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
}


def random_array(dtype, *shape):
    """Every bit pattern occurs, NaNs among them."""
    generator = np.random.default_rng([len(shape), *shape])
    if np.dtype(dtype) == bool:
        return np.asarray(generator.random(shape) < 0.5)
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(generator.bytes(size), dtype).reshape(shape).copy()


def of_array(array):
    names = {numpy_name: name for name, numpy_name in NUMPY_DTYPES.items()} | {"bfloat16": "bf16"}
    little = array.byteswap() if array.dtype.byteorder == ">" else array
    return names[array.dtype.name], list(array.shape), little.tobytes()


class Importer:
    """Imports files through the command, each into a store of its own beside it."""

    def __init__(self, cli):
        self.cli, self.store, self.remarks = cli, None, ""

    def __call__(self, path, *options):
        self.store = path.with_name(path.name + ".tsr")
        self.remarks = self.cli("import", self.store, path, "--replace", *options).stderr
        rows = self.cli.json("ls", self.store)
        return {row["name"]: (row["dtype"], row["shape"], self.cat(row["name"])) for row in rows}

    def cat(self, name, *options):
        return self.cli("cat", self.store, *options, "--", name).stdout

    def structure(self):
        if "tsrdb.structure" not in self.cli.json("meta", self.store):
            return None
        return json.loads(self.cli("meta", self.store, "--get", "tsrdb.structure").stdout)

    def tied_to(self, name):
        return self.cli.json("show", self.store, name).get("tied_to", [])

    def refusal(self, path, *options):
        """The message, from the format's name on. No tensor may be left behind."""
        store = path.with_name("refused.tsr")
        (line,) = self.cli("import", store, path, *options, status=1, timeout=60).stderr.splitlines()
        assert not self.cli("ls", store, status=None).stdout
        return line.split(f"{path}: ", 1)[1]


def rewrite_zip(path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    """Packs an archive again, without the members for which `change` gives None."""
    with zipfile.ZipFile(path) as archive:
        members = [(name, change(name, archive.read(name))) for name in archive.namelist()]
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members:
            if data is not None:
                archive.writestr(name, data)


def restate_sizes(path, member, stored=None, inflated=None):
    """Makes the central directory lie about a member."""
    data = bytearray(path.read_bytes())
    entry = data.rindex(member.encode()) - 46
    for offset, size in ((20, stored), (24, inflated)):
        if size is not None:
            struct.pack_into("<I", data, entry + offset, size)
    path.write_bytes(data)


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)
