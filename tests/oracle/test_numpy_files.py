"""Files that NumPy wrote come in equal, and NumPy reads our exports."""

import io
import struct
import zipfile

import numpy as np
import pytest
from stored_values import NUMPY_DTYPES, Importer, flip_byte, of_array, random_array, restate_sizes

SKIP_HINT = "; --skip-unsupported leaves it out"


@pytest.fixture
def imported(cli):
    return Importer(cli)


def varied_arrays():
    arrays = {name: random_array(dtype, 3, 5) for name, dtype in NUMPY_DTYPES.items()}
    for dtype in (">i2", ">u4", ">f8", ">c8", ">c16"):
        arrays[f"big-endian {dtype[1:]}"] = random_array(dtype, 2, 3, 4).T
    return arrays | {
        "scalar": random_array("f4"),
        "empty": np.zeros((2, 0, 3), "i8", order="F"),
        "fortran, in many pieces": random_array("f4", 301, 1003).T,
        "rank 32": random_array("u1", *[1] * 30, 2, 3),
        "../größe/层:0": random_array("u1", 2),
        "twice.npy": random_array("u1", 3),
        "": random_array("u1", 4),
    }


def npy_with_header(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_comes_in_equal(imported, tmp_path, save):
    arrays = varied_arrays()
    save(tmp_path / "a.npz", **arrays)
    assert imported(tmp_path / "a.npz") == {name: of_array(array) for name, array in arrays.items()}


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_of_each_version_is_known_by_content_and_takes_the_stem(imported, tmp_path, version):
    array = random_array(">c8", 2, 3, 4).T
    with open(tmp_path / "a.b.PT", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert imported(tmp_path / "a.b.PT") == {"a.b": of_array(array)}


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<i2', 'fortran_order': False, 'shape': (2L, 3L), }  \n",
        '{"shape":(3,2,),"fortran_order":True,"descr":"=i2"}',
        "{u'descr': u'uint8',\n\t'fortran_order': False, 'shape': ( 12 , )}\n",
        "{'descr': '>f', 'fortran_order': False, 'shape': (3,)}\n",
    ],
)
def test_headers_of_other_writers_mean_what_they_do_to_numpy(imported, tmp_path, header):
    (tmp_path / "a.npy").write_bytes(npy_with_header(header, bytes(range(12))))
    assert imported(tmp_path / "a.npy") == {"a": of_array(np.load(tmp_path / "a.npy"))}


def test_npz_written_to_a_pipe_comes_in_equal(imported, tmp_path):
    class Pipe(io.BytesIO):
        def seek(self, *args):
            raise OSError

    pipe, array = Pipe(), random_array("f8", 9)
    np.savez(pipe, array)
    (tmp_path / "a").write_bytes(pipe.getvalue())
    assert imported(tmp_path / "a") == {"arr_0": of_array(array)}


def test_what_is_left_out_is_remarked_on(imported, tmp_path):
    array, npy = random_array("i4", 2), io.BytesIO()
    np.save(npy, array)
    with zipfile.ZipFile(tmp_path / "a", "w") as archive:
        archive.writestr("notes.txt", "hello")
        archive.writestr("folder/", "")
        archive.writestr("folder/x.npy", npy.getvalue())
        archive.writestr("no suffix", npy.getvalue())
    assert imported(tmp_path / "a") == {"folder/x": of_array(array), "no suffix": of_array(array)}
    assert "left out member 'notes.txt', which is not an array" in imported.remarks


def test_names_are_those_that_numpy_reads(cli, imported, tmp_path):
    names = ["a\x01b", "a\u263ab", "\x1b[0m\x7f\t", "größe", "OLD.1", "OLD..2", "OLD...3"]
    np.savez(tmp_path / "a.npz", **{name: np.array(number) for number, name in enumerate(names)})
    data = (tmp_path / "a.npz").read_bytes()
    for old, new in {b"OLD.1": b"caf\x821", b"OLD..2": "café2".encode(), b"OLD...3": b"\x02\xff\xdb\x7f\x80 3"}.items():
        data = data.replace(old, new)  # Without the flag that says UTF-8.
    (tmp_path / "a.npz").write_bytes(data)
    with np.load(tmp_path / "a.npz") as archive:
        expected = {name: of_array(archive[name]) for name in archive}
    assert {"café1", "caf├⌐2", *names[:4]} < expected.keys()
    assert imported(tmp_path / "a.npz") == expected

    cli("export", imported.store, tmp_path / "out.npz", "--glob", "a*b")
    assert imported(tmp_path / "out.npz") == {name: expected[name] for name in names[:2]}


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.array([{}, 1], object), "it holds Python objects"),
        (np.array(["a"]), "it holds strings"),
        (np.zeros(2, "M8[s]"), "it holds dates or durations"),
        (np.zeros(2, [("it's ]", "f4"), ("b", [("c", "u1", (2,))])]), "it holds records"),
        (np.zeros(2, np.longdouble), "its floats are not of 16, 32 or 64 bits"),
        (np.zeros([1] * 33), "its rank is over 32"),
    ],
)
def test_arrays_with_no_tensor_form_fail_by_name_unless_skipped(imported, tmp_path, array, reason):
    np.savez(tmp_path / "a.npz", odd=array, plain=np.ones(2))
    assert imported.refusal(tmp_path / "a.npz") == f"npz: cannot take 'odd': {reason}{SKIP_HINT}"
    assert imported(tmp_path / "a.npz", "--skip-unsupported") == {"plain": of_array(np.ones(2))}
    assert f"left out 'odd': {reason}" in imported.remarks


def with_shape(shape):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", bytes(8))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_shape("(3,)"), "the data at byte 65 is truncated: it needs 12 bytes, and 8 remain"),
        (with_shape("(2)"), "shape at byte 62 is malformed: expected a comma"),
        (with_shape("(-2,)"), "shape at byte 61 is malformed: expected a dimension"),
        (with_shape(f"({2**63},)"), "shape at byte 79 is malformed: expected a dimension below 2^63"),
        (with_shape("(2,)")[:30], "the header at byte 10 is truncated: it needs 55 bytes, and 20 remain"),
        (npy_with_header("{'descr': '<f4', 'shape': ()}"), "the header at byte 10 lacks the key fortran_order"),
        (b"\x93NUMPY\4\0\0\0", "the version at byte 6 is 4.0, expected 1.0, 2.0 or 3.0"),
        (
            b"\x93NUMPY\2\0\0\0\0\x80",
            "the header length at byte 8 is 2147483648, over the limit of 1048576; "
            "the file may be damaged, so get it again",
        ),
    ],
)
def test_bad_npy_is_refused_with_the_field_and_its_offset(imported, tmp_path, data, message):
    (tmp_path / "a.npy").write_bytes(data)
    assert imported.refusal(tmp_path / "a.npy") == f"npy: {message}"


def test_damage_inside_an_npz_is_found(imported, tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=random_array("u1", 1000))
    whole = path.read_bytes()
    flip_byte(path, 500)
    assert imported.refusal(path) == "npz: tensor 'x': member 'x.npy' at byte 55 is damaged: it fails its CRC-32"
    path.write_bytes(whole[:700])
    assert imported.refusal(path) == "npz: the file is truncated: it ends at byte 700 with no zip directory"
    np.savez_compressed(path, x=random_array("u1", 100_000))
    flip_byte(path, 80_000)
    assert imported.refusal(path) == "npz: tensor 'x': member 'x.npy' is damaged: it fails its CRC-32"


def test_zip_bombs_are_refused_without_inflating_them(imported, tmp_path):
    path = tmp_path / "a.npz"

    def pack(data, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(path, "w", method) as archive:
            archive.writestr("x.npy", data)
            return archive.getinfo("x.npy").compress_size

    pack(with_shape("(2,)") + bytes(1 << 24))
    assert imported.refusal(path) == "npz: member 'x.npy': the data at byte 65 has 16777224 bytes, expected 8"
    restate_sizes(path, "x.npy", inflated=73)
    assert imported.refusal(path) == "npz: tensor 'x': member 'x.npy' inflates past its stated 73 bytes"

    size = pack(with_shape("(1000000000,)"))
    restate_sizes(path, "x.npy", inflated=4_000_000_074)
    assert imported.refusal(path) == f"npz: member 'x.npy' claims 4000000074 bytes, which its {size} cannot hold"

    pack(with_shape("(2,)"), zipfile.ZIP_BZIP2)
    assert imported.refusal(path) == "npz: member 'x.npy' has compression method 12, expected 0 (stored) or 8 (deflate)"

    np.savez(path, x=np.zeros(1000, "u1"), y=np.zeros(1000, "u1"))
    restate_sizes(path, "x.npy", stored=2000)  # Now it overlaps y.
    room = path.stat().st_size - 2000
    assert (
        imported.refusal(path) == f"npz: member 'y.npy' claims 1128 bytes of the file, and earlier members leave {room}"
    )


def test_numpy_reads_our_npz_and_so_do_we(cli, imported, tmp_path):
    np.savez(tmp_path / "in.npz", **varied_arrays())
    expected = imported(tmp_path / "in.npz")
    cli("export", imported.store, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as archive:
        assert archive.zip.testzip() is None
        assert {name: of_array(archive[name + ".npy"]) for name in archive.files} == expected
    assert imported(tmp_path / "out.npz") == expected


def test_an_empty_npz_goes_both_ways(cli, imported, tmp_path):
    np.savez(tmp_path / "in.npz")
    assert imported(tmp_path / "in.npz") == {}
    cli("export", imported.store, tmp_path / "out.npz")
    assert (tmp_path / "out.npz").read_bytes() == (tmp_path / "in.npz").read_bytes()


@pytest.mark.parametrize("shape", [(), (5,), (2, 0), (2, 3, 4)])
def test_numpy_maps_our_npy_aligned(cli, imported, tmp_path, shape):
    array = random_array("f2", *shape)
    np.save(tmp_path / "in.npy", array)
    imported(tmp_path / "in.npy")
    cli("export", imported.store, tmp_path / "out.npy")
    assert of_array(np.load(tmp_path / "out.npy")) == of_array(array)
    assert ((tmp_path / "out.npy").stat().st_size - array.nbytes) % 64 == 0


def test_exports_that_numpy_cannot_hold_say_what_to_do(cli, tmp_path):
    store = tmp_path / "s.tsr"
    for name in "ab":
        cli("put", store, name, "--dtype", "bf16", "--shape", "1", input=b"\xc0\x3f")
    assert "--cast" in cli("export", store, tmp_path / "a.npz", status=1).stderr
    refusal = cli("export", store, tmp_path / "a.npy", "--cast", "f32", status=1).stderr
    assert "a .npy file holds one tensor, not 2: pick one, or write .npz" in refusal
    assert list(tmp_path.iterdir()) == [store]
    cli("export", store, tmp_path / "a.npz", "--cast", "f32")
    with np.load(tmp_path / "a.npz") as archive:
        assert of_array(archive["b"]) == of_array(np.array([1.5], "f4"))


@pytest.mark.parametrize("sizes", [(9, 9), (1, 999), (999, 1), (1, 99_999), (99_999, 1)])
def test_archives_written_one_after_another_are_refused(imported, tmp_path, sizes):
    parts = [tmp_path / "a.npz", tmp_path / "b.npz"]
    with open(tmp_path / "stream.npz", "wb") as stream:
        for part, size in zip(parts, sizes, strict=True):
            np.savez(stream, **{part.stem: np.ones(size)})
            np.savez(part, **{part.stem: np.ones(size)})
    (tmp_path / "joined.npz").write_bytes(b"".join(part.read_bytes() for part in parts))
    for name in ("stream.npz", "joined.npz"):
        assert "written to one stream" in imported.refusal(tmp_path / name)
