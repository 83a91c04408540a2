"""bytecon's TensorData, against its layout written out here and the vectors of burn's quantization tests."""

import numpy as np
import pytest
from interchange import as_f32, contents, described, imported, put, refusal, sample

BYTECON = ("--format", "bytecon")
TAGS = ["f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u64", "u32", "u8", "bool"]


def tensor_data(payload, shape, descriptor, width=8):
    def usize(number):
        return bytes([width]) + number.to_bytes(width, "little")

    return usize(len(payload)) + payload + usize(len(shape)) + b"".join(map(usize, shape)) + descriptor


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weight.bin"


@pytest.mark.parametrize(("dtype", "shape"), [*((dtype, (2, 3)) for dtype in TAGS), ("f32", ()), ("f32", (0, 4))])
def test_every_dtype_goes_in_from_a_32_bit_host_and_out_byte_for_byte(cli, path, dtype, shape):
    array, tag = sample(dtype, shape), bytes([TAGS.index(dtype)])
    path.write_bytes(tensor_data(array.tobytes(), shape, tag, width=4))
    store = imported(cli, path, *BYTECON)
    assert contents(cli, store) == {"weight": described(array)}
    cli("export", store, path, "--force", *BYTECON)
    assert path.read_bytes() == tensor_data(array.tobytes(), shape, tag)


@pytest.mark.parametrize(
    ("scheme", "descriptor", "stored", "scale", "offset"),
    [
        ("affine", "0C00FAC6133C47", [-128, -40, 71, 126], 0.009019608, 71),
        ("symmetric", "0C01D436683C", [-127, -71, 0, 35], 0.014173228, 0),
    ],
)
def test_quantized_tensors_are_exchanged_as_burn_has_them(cli, path, scheme, descriptor, stored, scale, offset):
    store = path.with_name("ours.tsr")
    put(cli, store, "x", described(np.float32([-1.8, -1, 0, 0.5])))
    cli("quantize", store, "--scheme", f"int8-{scheme}", "--to", "main")
    cli("export", store, path, *BYTECON)
    assert path.read_bytes() == tensor_data(np.int8(stored).tobytes(), [4], bytes.fromhex(descriptor))
    found = as_f32(cli, imported(cli, path, *BYTECON), "weight")
    np.testing.assert_array_equal(found, np.float32(scale) * (np.float32(stored) - offset))


def test_an_export_takes_exactly_one_tensor_of_a_dtype_that_bytecon_has(cli, path):
    store = path.with_name("ours.tsr")
    for name, dtype in (("a", "u8"), ("b", "u8"), ("c", "u16")):
        put(cli, store, name, described(sample(dtype, (2,))))
    assert "the format has no dtype u16; --cast" in cli("export", store, path, *BYTECON, status=1).stderr
    message = cli("export", store, path, *BYTECON, "--glob", "[ab]", status=1).stderr
    assert "a bytecon file holds one tensor, not 2: choose it with --glob" in message
    assert not path.exists()


BAD_FILES = [
    (b"\x07", "payload length at byte 0 has a width of 7 bytes, expected 4 or 8"),
    (tensor_data(bytes(8), [2], b"\x01")[:12], "payload at byte 9 is truncated: it needs 8 bytes, and 3 remain"),
    (tensor_data(bytes(8), [2], b""), "dtype at byte 35 is truncated: it needs 1 bytes, and 0 remain"),
    (
        tensor_data(bytes(8), [2], b"\x0d"),
        "dtype at byte 35 is not valid: unknown bytecon dtype tag 13, expected 0 to 12",
    ),
    (tensor_data(bytes(8), [2], b"\x01\x00\x00"), "dtype at byte 35 is followed by 2 more bytes, expected none"),
    (tensor_data(bytes(8), [3], b"\x01"), "shape at byte 17 needs 12 bytes of f32, and the payload has 8"),
    (tensor_data(bytes(8), [1 << 62, 4], b"\x01"), "shape at byte 17 overflows"),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_refused_with_the_field_and_the_offset(cli, path, content, message):
    path.write_bytes(content)
    assert refusal(cli, path, "bytecon", *BYTECON) == message
