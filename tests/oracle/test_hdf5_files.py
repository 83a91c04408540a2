"""Files that h5py wrote come in equal, and nothing in them reaches another file."""

import re
import resource
import shutil

import h5py
import numpy as np
import pytest
from interchange import DTYPES, SAMPLES, described
from stored_values import NUMPY_DTYPES, Importer, flip_byte, of_array, random_array


@pytest.fixture
def imported(cli):
    return Importer(cli)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def read_by_h5py(path):
    found = {}

    def visit(name, item):
        if isinstance(item, h5py.Dataset):
            found[name] = of_array(item[...])

    with h5py.File(path) as file:
        file.visititems(visit)
    assert found
    return found


@pytest.mark.parametrize("options", [{}, {"userblock_size": 1024}, {"libver": "v110", "track_order": True}])
def test_every_dtype_comes_in_equal(imported, tmp_path, options):
    path = tmp_path / "no suffix"
    with h5py.File(path, "w", **options) as file:
        for name, dtype in NUMPY_DTYPES.items():
            file[f"little/{name}"] = random_array(dtype, 3, 5)
        for dtype in (">i2", ">u8", ">f2", ">f8", ">c8"):
            file[f"größe/big endian/{dtype[1:]}"] = random_array(dtype, 4, 2)
        file["scalar"] = random_array(">f4")
        file["empty"] = np.zeros((0, 3), "i4")
        file["enum"] = np.array([1, 300], h5py.enum_dtype({"a": 1, "b": 300}, ">i2"))
        file["a type, which is no dataset"] = np.dtype("f4")
        file.create_dataset("never written", (4,), "f4", fillvalue=7)
        file.create_dataset("of arrays", (2,), "(3,2)>i4")[...] = random_array("i4", 2, 3, 2)
        file["little"].attrs["note"] = "hello"
    assert imported(path) == read_by_h5py(path)
    assert "left out 1 HDF5 attribute" in imported.remarks
    assert "took the enum 'enum' as its integers" in imported.remarks


def test_chunks_come_in_equal_through_every_filter(imported, path):
    values = np.arange(61 * 47, dtype="i4").reshape(61, 47) % 37 - 9
    with h5py.File(path, "w") as file:
        file.create_dataset("gzip", data=values, chunks=(7, 5), compression="gzip", shuffle=True, fletcher32=True)
        file.create_dataset("lzf", data=values, chunks=(30, 47), compression="lzf")
        file.create_dataset("lzf of zeros", data=np.zeros(5000), compression="lzf", shuffle=True)
        file.create_dataset("lzf of noise", data=random_array("u1", 500), compression="lzf")
        file.create_dataset("scaleoffset", data=values, scaleoffset=0)
        file.create_dataset("sparse", (50, 50), "f4", chunks=(8, 8), maxshape=(None, 50), fillvalue=-1)[20:23, 9] = 5
        for chunks in [(1, 1, 1), (2, 1, 2), (1, 3, 2100)]:  # Too many chunks for one read.
            file.create_dataset(f"slabs {chunks}", data=random_array("u1", 2, 3, 2101), chunks=chunks)
        narrow = h5py.h5t.STD_I16BE.copy()
        narrow.set_precision(9)
        narrow.set_offset(3)
        file.create_dataset("9 bits", data=values, dtype=h5py.Datatype(narrow))
    assert imported(path) == read_by_h5py(path)


def test_the_narrow_floats_of_hdf5_2_keep_every_code(imported, path):
    shutil.copy(SAMPLES / "hdf5-floats.h5", path)
    dtypes = {"F8E4M3": "f8_e4m3fn", "F8E5M2": "f8_e5m2", "F6E2M3": "f6_e2m3", "F6E3M2": "f6_e3m2", "F4E2M1": "f4_e2m1"}
    assert imported(path) == {
        name + suffix: described(np.arange(2 ** int(name[1]), dtype="u1").view(DTYPES[dtype]))
        for name, dtype in dtypes.items()
        for suffix in ("", " compressed")
    }


def add_complex(file, name, kind, parts, **settings):
    """`parts` has a last axis of the real and the imaginary part. Returns the tensor that is expected."""
    kind, properties = getattr(h5py.h5t, f"COMPLEX_IEEE_{kind}"), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for setting, value in settings.items():
        getattr(properties, f"set_{setting}")(value)
    dataset = h5py.h5d.create(file.id, name.encode(), kind, h5py.h5s.create_simple(parts.shape[:-1]), properties)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, parts, kind)
    return f"c{16 * parts.itemsize}", list(parts.shape[:-1]), of_array(parts)[2]


@pytest.mark.parametrize(
    "options", [{}, {"libver": "latest"}, {"libver": ("v108", "latest"), "userblock_size": 512, "track_order": True}]
)
def test_the_complex_types_of_hdf5_2_come_in_equal_with_any_library(imported, path, options):
    expected = {}
    with h5py.File(path, "w", **options) as file:
        file.create_group("group")
        for bits in (16, 32, 64):
            for order, mark in (("LE", "<"), ("BE", ">")):
                kind, parts = f"F{bits}{order}", random_array(f"{mark}f{bits // 8}", 3, 5, 2)
                expected[f"group/{kind}"] = add_complex(file, f"group/{kind}", kind, parts, obj_track_times=bits == 16)
        expected["scalar"] = add_complex(file, "scalar", "F32LE", random_array("f4", 2), attr_creation_order=1)
        expected["empty"] = add_complex(file, "empty", "F32LE", random_array("f4", 0, 2))
        expected["compact"] = add_complex(file, "compact", "F64LE", random_array("f8", 4, 2), layout=h5py.h5d.COMPACT)
        for number in range(7):  # These make the headers continue elsewhere.
            for name in ("scalar", "group/F32BE"):
                file[name].attrs[f"note {number}"] = np.ones(50)
        h5py.h5t.COMPLEX_IEEE_F32LE.copy().commit(file.id, b"a type, which is no dataset")
        file["tied"], expected["tied"] = file["compact"], expected["compact"]
    assert imported(path) == expected
    assert imported.tied_to("tied") == ["compact"]


def test_compressed_or_softly_linked_complex_types_come_in_equal_or_name_the_library(cli, imported, path):
    with h5py.File(path, "w") as file:
        packed = add_complex(file, "packed", "F32BE", random_array(">f4", 9, 2), chunk=(4,), deflate=1)
        plain = add_complex(file, "plain", "F32LE", random_array("f4", 9, 2))
        file["soft"] = h5py.SoftLink("/plain")
    loaded = cli("ls", path, env={"LD_DEBUG": "files"}, status=None).stderr
    if int(re.search(r"libhdf5\w*\.so\.(\d+)", loaded)[1]) >= 320:  # Version 2.
        assert imported(path) == {"packed": packed, "plain": plain, "soft": plain}
    else:
        assert "'packed': its complex numbers can be read only with libhdf5 2.0 or later" in imported.refusal(path)
        assert imported(path, "--skip-unsupported") == {"plain": plain}
        assert "left out 'soft': its type, such as the complex of HDF5 2, needs a newer libhdf5" in imported.remarks


def test_memory_does_not_grow_with_chunks_that_each_read_takes_only_a_part_of(cli, path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (2, 120, 1 << 20), "u1", chunks=(2, 1, 1 << 20), compression="gzip")
        dataset[:, 0] = 1
        mask, chunk = dataset.id.read_direct_chunk((0, 0, 0))
        for row in range(120):
            dataset.id.write_direct_chunk((0, row, 0), chunk, mask)

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))

    cli("import", path.with_name("s.tsr"), path, preexec_fn=limit_memory)
    assert cli("cat", path.with_name("s.tsr"), "x", "--slice", "1,119,:2").stdout == b"\1\1"


def test_links_inside_the_file_give_tied_names(imported, path):
    values = random_array("f4", 3)
    with h5py.File(path, "w") as file:
        file["group/x"] = values
        file["hard"] = file["group/x"]
        file["soft"] = h5py.SoftLink("/group")
        file["group/up"] = file["/"]
        file["dangling"] = h5py.SoftLink("/absent")
    assert imported(path) == dict.fromkeys(["group/x", "hard", "soft/x"], of_array(values))
    assert imported.tied_to("hard") == ["group/x", "soft/x"]
    assert "left out links that lead nowhere or in a circle" in imported.remarks


def test_nothing_is_read_from_another_file(imported, path, tmp_path):
    other, raw = tmp_path / "other.h5", tmp_path / "raw"
    raw.write_bytes(bytes(4))
    with h5py.File(other, "w") as file:
        file["x"] = np.ones(4, "u1")
    layout = h5py.VirtualLayout((4,), "u1")
    layout[:] = h5py.VirtualSource(str(other), "x", (4,))
    with h5py.File(path, "w") as file:
        file["link"] = h5py.ExternalLink(str(other), "/")
        file["through link"] = h5py.SoftLink("/link/x")
        file.create_dataset("storage", (4,), "u1", external=[(str(raw), 0, 4)])
        file.create_virtual_dataset("virtual", layout)
    assert imported(path, "--skip-unsupported") == {}
    for name in ("link", "through link"):
        assert f"left out '{name}': it is a link to another file" in imported.remarks
    for name in ("storage", "virtual"):
        assert f"left out '{name}': it is virtual, or its values are in other files" in imported.remarks


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"data": "text"}, "it holds strings"),
        ({"data": np.zeros(2, "f4,i4")}, "it holds records"),
        (
            {"data": np.zeros(2, np.longdouble)},
            "its floats are not f16, bf16, f32 or f64, nor a narrower kind that HDF5 defines",
        ),
        ({"data": h5py.Empty("f4")}, "it has no shape"),
        ({"shape": 2, "dtype": h5py.vlen_dtype("i4")}, "it holds references, opaque items or items of varying length"),
        ({"data": [1], "compression": 300, "allow_unknown_filter": True}, "it needs the HDF5 filter plugin 300"),
    ],
)
def test_datasets_with_no_tensor_form_fail_by_name(imported, path, options, reason):
    with h5py.File(path, "w") as file:
        file.create_dataset("group/odd", **options)
    assert imported.refusal(path) == f"hdf5: cannot take 'group/odd': {reason}; --skip-unsupported leaves it out"


def test_damage_gives_one_line_and_the_library_prints_nothing(imported, path):
    with h5py.File(path, "w") as file:
        chunk = file.create_dataset("x", data=np.ones(500), fletcher32=True).id.get_chunk_info(0)
    flip_byte(path, chunk.byte_offset + 9)
    assert imported.refusal(path).startswith(
        "hdf5: tensor 'x': cannot read dataset 'x': data error detected by Fletcher"
    )
    path.write_bytes(path.read_bytes()[:3000])
    assert imported.refusal(path).startswith("hdf5: cannot read the superblock of 'a.h5': truncated file")


def test_small_files_that_stand_for_too_much_are_refused(imported, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (1 << 20, 1 << 20), "u1", chunks=(64, 64))
    assert "would expand to 1099511627776, over the limit" in imported.refusal(path)

    with h5py.File(path, "w") as file:
        group = file
        for _ in range(40):
            group["b"] = group.create_group("a")
            group = group["a"]
    limit = 10_000 + path.stat().st_size // 16
    assert imported.refusal(path).startswith(f"hdf5: groups with several names pass the limit of {limit} links; copy")

    with h5py.File(path, "w") as file:
        file.create_group("/".join("a" * 200))
    assert imported.refusal(path).startswith("hdf5: groups nest past the limit of 128 levels; copy")


def test_the_library_is_loaded_only_for_an_hdf5_file(cli, path, tmp_path):
    with h5py.File(path, "w") as file:
        file["x"] = 1
    np.save(tmp_path / "a.npy", 1)
    assert "libhdf5" not in cli("ls", tmp_path / "a.npy", env={"LD_DEBUG": "files"}).stderr
    assert "libhdf5" in cli("ls", path, env={"LD_DEBUG": "files"}).stderr
