"""What the tests of the runtimes' formats share. A tensor is (dtype, shape, payload) throughout."""

from pathlib import Path

import ml_dtypes
import numpy as np

SAMPLES = Path(__file__).parent / "samples"

DTYPES = {
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    **{
        f"f8_{name}": np.dtype(getattr(ml_dtypes, f"float8_{name}"))
        for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
    },
    **{
        f"{kind[0]}{bits}": np.dtype(getattr(ml_dtypes, f"{kind}{bits}")) for kind in ("int", "uint") for bits in (2, 4)
    },
    "bool": np.dtype(bool),
    "c64": np.dtype("c8"),
    "c128": np.dtype("c16"),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8_e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "f6_e2m3": np.dtype(ml_dtypes.float6_e2m3fn),
    "f6_e3m2": np.dtype(ml_dtypes.float6_e3m2fn),
    "f4_e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
NARROW_BITS = {"i2": 2, "u2": 2, "i4": 4, "u4": 4, "f4_e2m1": 4, "f6_e2m3": 6, "f6_e3m2": 6}


def sample(dtype, shape, seed=0):
    """Random bit patterns, but no NaN, whose bits a library may change."""
    size = int(np.prod(shape)) * DTYPES[dtype].itemsize
    bits = 1 if dtype == "bool" else NARROW_BITS.get(dtype, 8)
    array = np.random.default_rng(seed).integers(0, 1 << bits, size, np.uint8).view(DTYPES[dtype])
    with np.errstate(invalid="ignore"):
        array[array != array] = 1
    return array.reshape(shape)


def described(array):
    name, payload = NAMES[array.dtype], array.tobytes()
    if name in NARROW_BITS:
        bits = np.unpackbits(np.frombuffer(payload, np.uint8)[:, None], axis=1, bitorder="little")
        payload = np.packbits(bits[:, : NARROW_BITS[name]], bitorder="little").tobytes()
    return name, list(array.shape), payload


def all_described(arrays):
    return {name: described(array) for name, array in arrays.items()}


def contents(cli, path, *options):
    """Every tensor of a store or a foreign file."""
    return {
        row["name"]: (row["dtype"], row["shape"], cli("cat", *options, "--", path, row["name"]).stdout)
        for row in cli.json("ls", path, *options)
    }


def imported(cli, path, *options):
    """Imports a file into a new store beside it."""
    store = path.with_name(path.name + ".tsr")
    cli("import", store, path, *options)
    return store


def put(cli, store, name, tensor):
    dtype, shape, payload = tensor
    cli("put", "--dtype", dtype, "--shape", ",".join(map(str, shape)), "--", store, name, input=payload)


def metadata(cli, store, *name):
    return {key: (entry["type"], entry["value"]) for key, entry in cli.json("meta", store, *name).items()}


def as_f32(cli, store, name, *options):
    return np.frombuffer(cli("cat", store, name, "--as", "f32", *options).stdout, np.float32)


def refusal(cli, path, format_name, *options):
    """What a failed import says after "<path>: <format>: ". It must leave no tensors."""
    store = path.with_name("refused.tsr")
    message = cli("import", store, path, *options, status=1).stderr
    assert not store.exists() or cli.json("collections", store) == []
    _, prefix, complaint = message.partition(f"{path}: {format_name}: ")
    assert prefix, message
    return complaint.strip().replace(f"{path.parent}/", "")
