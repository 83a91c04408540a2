"""ExecuTorch's .ptd, from files that its serializer wrote: see samples/make_ptd.py."""

import struct

import ml_dtypes
import numpy as np
import pytest
from interchange import SAMPLES, all_described, contents, imported, refusal

NUMBERS = ["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "bool"]
PATTERNS = {
    "qint8": ("qint8", 1),
    "quint8": ("quint8", 1),
    "qint32": ("qint32", 4),
    "bits16": ("bits16", 2),
    "uint16": ("u16", 2),
    "uint32": ("u32", 4),
    "uint64": ("u64", 8),
}
PATTERNS |= {f"float8{name}": (f"f8_{name}", 1) for name in ("e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz")}
CURRENT = (SAMPLES / "executorch-1.6.0.ptd").read_bytes()
IMAGE = struct.pack("<5i", 4, 2, 3, 4, 5)  # The sizes of "channels_last", after their count.
IMAGE_ORDER = bytes([4, 0, 0, 0, 0, 2, 3, 1])


@pytest.mark.parametrize("release", ["0.6.0", "1.6.0"])
def test_both_layouts_import_row_major_whatever_the_dim_order(cli, tmp_path, release):
    arrays = {name: np.arange(6).reshape(2, 3).astype(name) for name in NUMBERS}
    arrays |= {
        "bfloat16": np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16),
        "channels_last": np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5),
        "transposed": np.arange(6, dtype=np.int16).reshape(3, 2).T,
        "same_as_float32": np.arange(6, dtype=np.float32),
        "scalar": np.array(7.5, np.float32),
        "empty": np.zeros((0, 3), np.float32),
    }
    expected = all_described(arrays) | {
        name: (dtype, [2, 3], bytes(range(6 * width))) for name, (dtype, width) in PATTERNS.items()
    }
    if release != "0.6.0":
        expected["blob"] = ("u8", [12], b"opaque bytes")
    path = tmp_path / "no suffix"
    path.write_bytes((SAMPLES / f"executorch-{release}.ptd").read_bytes())
    assert contents(cli, imported(cli, path)) == expected
    assert contents(cli, path) == expected


def patched(offset, replacement):
    return CURRENT[:offset] + replacement + CURRENT[offset + len(replacement) :]


BASE, DATA_SIZE = struct.unpack_from("<QQ", CURRENT, 32)
SIZES_AT, ORDER_AT = CURRENT.index(IMAGE) + 4, CURRENT.index(IMAGE_ORDER) + 4
IMAGE_AT = CURRENT.index(np.float32([0, 20, 40, 1]).tobytes())
BAD_FILES = [
    (CURRENT[:-1], f"segment data at byte {BASE} is truncated: it needs {DATA_SIZE} bytes, and {DATA_SIZE - 1} remain"),
    (CURRENT[:20], "flatbuffer_offset at byte 16 is truncated: it needs 8 bytes, and 4 remain"),
    (patched(4, b"ET12"), "magic at byte 4 is not FT01FH01"),
    (patched(12, b"\x20"), "header length at byte 12 is 32, expected at least 40"),
    (
        patched(24, b"\xff" * 8),
        "flatbuffer_size at byte 24 passes the limit of 1073741824 bytes; save the tensors in several files",
    ),
    (patched(0, struct.pack("<I", 12)), "FlatTensor at byte 12 has no valid vtable"),
    (patched(SIZES_AT, b"\xff" * 4), f"sizes at byte {SIZES_AT} holds -1, expected 0 or more"),
    (patched(SIZES_AT, b"\xff\xff\xff\x7f" * 4), f"sizes at byte {SIZES_AT} overflow"),
    (patched(SIZES_AT, b"\x03"), f"tensor data at byte {IMAGE_AT} is truncated: it needs 720 bytes, and 480 remain"),
    (patched(ORDER_AT, b"\x01"), f"dim_order at byte {ORDER_AT} does not list each of 4 axes once"),
    (patched(ORDER_AT, b"\x04"), f"dim_order at byte {ORDER_AT} does not list each of 4 axes once"),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_refused_with_the_field_and_the_offset(cli, tmp_path, content, message):
    (tmp_path / "bad.ptd").write_bytes(content)
    assert refusal(cli, tmp_path / "bad.ptd", "executorch") == message
