"""Writes hdf5-floats.h5 beside this script: make_hdf5_floats.py LIBHDF5, with the path of version 2.1 or later.

Each of the library's narrow float types gets a plain and a compressed dataset, which hold its codes from 0 up.
"""

import ctypes
import sys
from pathlib import Path

BITS = {"F8E4M3": 8, "F8E5M2": 8, "F6E2M3": 6, "F6E3M2": 6, "F4E2M1": 4}
Id = ctypes.c_int64


def main():
    library = ctypes.CDLL(sys.argv[1])

    def call(name, *arguments):
        function = library[name]
        function.restype = Id if "create" in name else ctypes.c_int
        result = function(*arguments)
        assert result >= 0, name
        return Id(result)

    call("H5open")
    default, truncate = Id(0), 2
    file = call("H5Fcreate", bytes(Path(__file__).with_name("hdf5-floats.h5")), truncate, default, default)
    compressed = call("H5Pcreate", Id.in_dll(library, "H5P_CLS_DATASET_CREATE_ID_g"))
    call("H5Pset_chunk", compressed, 1, ctypes.byref(Id(7)))
    call("H5Pset_deflate", compressed, 1)
    for name, bits in BITS.items():
        kind = Id.in_dll(library, f"H5T_FLOAT_{name}_g")
        space = call("H5Screate_simple", 1, ctypes.byref(Id(2**bits)), None)
        for suffix, properties in (("", default), (" compressed", compressed)):
            dataset = call("H5Dcreate2", file, (name + suffix).encode(), kind, space, default, properties, default)
            call("H5Dwrite", dataset, kind, default, default, default, bytes(range(2**bits)))
            call("H5Dclose", dataset)
    call("H5Fclose", file)


if __name__ == "__main__":
    main()
