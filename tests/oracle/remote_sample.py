"""The versions of a small model that tests/remote/remote-1 holds. They call for every coding, so never change them."""

import struct
from functools import cache
from hashlib import shake_128

from plain_pack import write_pack
from plain_reader import Tensor, words

F64, F32, BF16, I64, I8, U8 = 0, 1, 3, 4, 7, 10


def noise(label, count, code="B"):
    return list(struct.unpack(f"<{count}{code}", shake_128(label.encode()).digest(count * struct.calcsize(code))))


def vector(dtype, code, values, fields=None):
    return Tensor(dtype, [len(values)], {0: struct.pack(f"<{len(values)}{code}", *values)}, fields or {})


def weights(step):
    """bf16 with a few zeros. Each halving of the size is half as common, and twice as likely to change."""
    depths = [16 - bits.bit_length() for bits in noise("depths", 9001, "H")]
    values = [bits & 0x807F | 125 - depth << 7 for bits, depth in zip(noise("weights", 9001, "H"), depths, strict=True)]
    values[::1000] = [0] * 10
    for each in range(step):
        for i, chance in enumerate(noise(f"chances {each}", len(values), "H")):
            if chance >> 1 < 200 << depths[i]:
                values[i] = (values[i] + (1 if chance % 2 else -1) * (1 << max(depths[i] - 6, 0))) % (1 << 16)
    return values


def counters(step):
    """Two segments of zeros, but for a few in the first block and the last."""
    values = [0] * (2**18 + 100)
    values[:500], values[-99:] = noise("first", 500, "q"), noise("last", 99, "q")
    for place in (90, 500, 2000, 8000, -100):
        values[place] += step * -(place**3)
    return values


@cache
def model(step):
    """The tensors and the metadata, as plain_reader gives them."""
    codes = noise("codes", 1000)
    codes[step] ^= 1
    scales = struct.pack("<2f", 0.5, 0.25)
    text = "".join(f'"token {i}": {i},\n' for i in range(100)).encode()
    tensors = {
        "counters": vector(I64, "q", counters(step)),
        "empty": Tensor(F64, [3, 0], {}, {}),
        "größe": vector(F32, "f", [1.5] * 300),
        "quantized": Tensor(I8, [2, 500], {0: bytes(codes), 1: scales}, {1: bytes([1, F32, 0, 1, 0, 2])}),
        "tsrdb.files/tokenizer/vocab.txt": vector(U8, "B", text, {6: b""}),
        "weights": vector(BF16, "H", weights(step), {2: words(1)}),
        "weights.tied": vector(BF16, "H", weights(step), {2: words(1)}),
    }
    return tensors, {"step": (6, False, 1, struct.pack("<I", step))}


def optimizer(step):
    """f32 whose low bits all change, so that its deltas soon outweigh a new whole copy."""
    pairs = zip(noise("moments", 1000, "I"), noise(f"moments {step}", 1000), strict=True)
    return {"moments": vector(F32, "I", [bits ^ change % 32 for bits, change in pairs])}, {}


# Each collection's versions, and the last that was pushed. They are in the order of those last pushes.
COLLECTIONS = {"step-1": (model, 1), "optimizer": (optimizer, 4), "main": (model, 4)}


def put_version(cli, store, version):
    pack = store.with_suffix(".tsrpack")
    pack.write_bytes(write_pack(*version))
    cli("cp", pack, store)


def push_versions(cli, store, remote):
    """How the sample was made."""
    for name, (versions, last) in COLLECTIONS.items():
        for step in range(last + 1):
            put_version(cli, store, versions(step))
            cli("push", store, remote.as_uri(), "--to", name)
    cli("gc", remote.as_uri())
