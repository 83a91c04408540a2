"""Checkpoints that PyTorch wrote come in equal, with their structure, and nothing in them runs."""

import argparse
import base64
import collections
import io
import os
import pickle
import tarfile
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
from stored_values import NUMPY_DTYPES, Importer, flip_byte, of_array, random_array, rewrite_zip

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = {getattr(torch, numpy_name): name for name, numpy_name in NUMPY_DTYPES.items()} | {
    torch.bfloat16: "bf16",
    torch.complex32: "c32",
    torch.float8_e8m0fnu: "f8_e8m0",
    **{getattr(torch, f"float8_{name}"): f"f8_{name}" for name in ("e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz")},
    **{getattr(torch, name): name for name in ("bits1x8", "bits2x4", "bits4x2", "bits8", "bits16")},
}
FORMS = ["zip", "legacy", "deflated"]


@pytest.fixture
def imported(cli):
    return Importer(cli)


@pytest.fixture
def save(tmp_path):
    def save(state, form="zip", protocol=2):
        path = tmp_path / "model.pt"
        torch.save(state, path, pickle_protocol=protocol, _use_new_zipfile_serialization=form != "legacy")
        if form == "deflated":
            rewrite_zip(path, compression=zipfile.ZIP_DEFLATED)
        return path

    return save


@pytest.fixture
def with_pickle(tmp_path):
    """A checkpoint with this pickle, and if it needs one, with storage 0 of four floats."""

    def with_pickle(data, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(tmp_path / "made.pt", "w", compression) as archive:
            archive.writestr("m/data.pkl", data)
            if b"storage" in data:
                archive.writestr("m/data/0", np.arange(4, dtype="f4").tobytes())
        return tmp_path / "made.pt"

    return with_pickle


def random_tensor(dtype, *shape):
    if dtype == torch.bool:
        return torch.from_numpy(random_array(bool, *shape))
    return torch.from_numpy(random_array("u1", *shape, dtype.itemsize)).view(dtype).reshape(shape)


def of_tensor(tensor):
    packed = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return DTYPES[tensor.dtype], list(tensor.shape), packed.reshape(-1).view(torch.uint8).numpy().tobytes()


def of_tensors(state):
    return {name: of_tensor(tensor) for name, tensor in state.items()}


def encoded(data):
    return base64.b64encode(data).decode()


def inert(name, *args, state=None, **form):
    return {"object": {"class": name, **form, "args": list(args), "state": state}}


class Call:
    """Is pickled as a call."""

    def __init__(self, function, *args):
        self.function, self.args = function, args

    def __reduce__(self):
        return self.function, self.args


def pickled(value):
    """As torch.save would, with the word STORAGE standing for storage 0."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            return ("storage", torch.FloatStorage, "0", "cuda:3", 4) if item == "STORAGE" else None

    Pickler(data := io.BytesIO(), 2).dump(value)
    return data.getvalue()


def view_of_storage(offset, size, stride):
    return Call(torch._utils._rebuild_tensor_v2, "STORAGE", offset, size, stride, False, collections.OrderedDict())


# ---- Tensors ----


@pytest.mark.parametrize("form", FORMS)
def test_every_dtype_comes_in_equal(imported, save, form):
    state = {name: random_tensor(dtype, 3, 5) for dtype, name in DTYPES.items()}
    state |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(2, 0, 3), "": torch.ones(1), '层 "x"/:0': torch.ones(2)}
    pairs = random_tensor(torch.uint8, 3, 4)
    path = save(state | {"fp4": pairs.view(torch.float4_e2m1fn_x2)[:, ::2]}, form)
    assert imported(path) == of_tensors(state) | {"fp4": ("f4_e2m1", [3, 4], of_tensor(pairs[:, ::2])[2])}


def test_a_flat_dict_has_a_structure_only_if_its_keys_are_out_of_order(imported, save):
    imported(save(dict.fromkeys("ab", torch.ones(1))))
    assert imported.structure() is None
    imported(save(dict.fromkeys("ba", torch.ones(1))))
    assert imported.structure() == {"dict": [["b", {"tensor": "b"}], ["a", {"tensor": "a"}]]}


@pytest.mark.parametrize("form", FORMS)
def test_views_come_in_as_their_values_and_only_equal_views_are_tied(imported, save, form):
    base, z = torch.randn(6, 8), torch.randn(3, 2, dtype=torch.complex64)
    state = {
        "base": base,
        "tied": torch.nn.Parameter(base),
        "equal": base.clone(),
        "reshaped": base.view(8, 6),
        "transposed": base.T,
        "rows": base[2:4],
        "stepped": base[1::2, 1::3],
        "element": base[5, 7],
        "windows": base.view(-1).unfold(0, 4, 3),
        "expanded": base[:, :1].expand(2, 6, 50),
        "empty at the end": base[6:],
        "channels last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "untyped": random_tensor(torch.uint16, 4, 6)[1:, 2],
        "z": z,
        "conjugate": z.conj().T,
        "negated": torch._neg_view(base),
    }
    assert imported(save(state, form)) == of_tensors(state)
    assert imported.tied_to("base") == ["tied"]
    assert imported.tied_to("z") == []


def test_a_bare_tensor_or_storage_takes_the_stem(imported, save):
    tensor = torch.randn(5)
    for value in (tensor, tensor.storage()):
        assert imported(save(value)) == {"model": of_tensor(tensor)}
        assert imported.structure() is None


def quantized_tensors():
    values, scales, zeros = torch.randn(3, 4, 5), torch.rand(4) + 0.01, torch.tensor([0, 3, 7, 2])
    names = ("qint8", "quint8", "qint32", "quint4x2", "quint2x4")
    state = {name: torch.quantize_per_tensor(values, 0.3, 2, getattr(torch, name)) for name in names}
    return state | {
        "transposed": state["qint8"].transpose(0, 2)[1:],
        "channels": torch.quantize_per_channel(values, scales.double(), zeros, 1, torch.qint8),
        "float zeros": torch.quantize_per_channel(values, scales, zeros + 0.5, 1, torch.quint8),
    }


@pytest.mark.parametrize("form", FORMS)
def test_quantized_tensors_dequantize_as_in_pytorch(imported, save, form):
    state = quantized_tensors()
    stored = imported(save(state, form))
    for name, tensor in state.items():
        assert stored[name][:2] == (str(tensor.dtype).removeprefix("torch."), list(tensor.shape))
        values = np.frombuffer(imported.cat(name, "--as", "f32"), "f4")
        np.testing.assert_allclose(values, tensor.dequantize().flatten(), rtol=2e-7, err_msg=name)
    assert stored["channels"][2] == state["channels"].int_repr().numpy().tobytes()


def test_a_big_endian_checkpoint_is_swapped(imported, save):
    state = {"z": torch.randn(3, 2, dtype=torch.complex128).T, "q": quantized_tensors()["channels"]}
    path = save(state)

    def swap(name, data):
        if "/data/" in name and len(data) != state["q"].numel():
            return np.frombuffer(data, "u8").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else data

    rewrite_zip(path, swap)
    assert torch.equal(torch.load(path)["z"], state["z"])
    assert imported(path)["z"] == of_tensor(state["z"])
    np.testing.assert_allclose(np.frombuffer(imported.cat("q", "--as", "f32"), "f4"), state["q"].dequantize().flatten())


def test_sparse_tensors_come_in_as_their_parts(cli, imported, save):
    dense = torch.eye(4, 6)
    coo, bsc = dense.to_sparse(), dense.to_sparse_bsc((2, 2))
    parts = {"coo.indices": coo.indices(), "coo.values": coo.values(), "bsc.values": bsc.values()}
    parts |= {"bsc.compressed_indices": bsc.ccol_indices(), "bsc.plain_indices": bsc.row_indices()}
    assert imported(save({"coo": coo, "bsc": bsc})) == of_tensors(parts)
    for layout, node in imported.structure()["dict"]:
        names = {name[4:]: name for name in parts if name.startswith(layout)}
        assert node == {"sparse": {"layout": layout, "shape": [4, 6], "parts": names}}
    assert cli.json("meta", imported.store, "bsc.values", "--get", "tsrdb.layout")["value"] == "torch.sparse_bsc"


def test_what_has_no_values_fails_by_name_unless_skipped(imported, save):
    path = save({"meta": torch.empty(2, device="meta"), "words": [np.array(["a"])], "x": torch.ones(1)})
    assert imported.refusal(path) == (
        "pytorch: cannot take 'meta': it was on the meta device, and has no values; --skip-unsupported leaves it out"
    )
    assert imported(path, "--skip-unsupported") == {"x": of_tensor(torch.ones(1))}
    assert "left out 'words.0': it holds strings" in imported.remarks


def test_a_scale_of_zero_fails_by_name_unless_skipped(imported, save):
    pruned = torch.tensor([[1.0, -2.0], [0.0, 0.0]])
    scales, zeros = pruned.abs().amax(1) / 127, torch.zeros(2, dtype=torch.int64)
    path = save({"q": torch.quantize_per_channel(pruned, scales, zeros, 0, torch.qint8), "x": torch.ones(1)})
    assert imported.refusal(path).startswith("pytorch: cannot take 'q': it has a scale that is not finite and positive")
    assert imported(path, "--skip-unsupported") == {"x": of_tensor(torch.ones(1))}
    assert "left out 'q'" in imported.remarks


# ---- Structure ----


@pytest.mark.parametrize(("form", "protocol"), [(form, protocol) for form in FORMS[:2] for protocol in (1, 2, 3, 4, 5)])
def test_plain_values_keep_their_types_in_every_protocol(imported, save, form, protocol):
    tensor, every_byte = torch.ones(2), bytes(range(256))
    numbers = [0, -1, 255, 65535, -(2**31), 2**31, 2**63 - 1, -(2**63), 0.1, 1 / 3, -0.0, 3.0, 1e300, 5e-324]
    cases = [
        *((value, value) for value in [None, True, False, *numbers, 'a"\\\n\0é🙂', "x" * 300]),
        *((value, {"int": str(value)}) for value in [2**63, -(2**63) - 1, -(2**128), 10**27, -(7**999)]),
        *((float(name), {"float": name}) for name in ("nan", "inf", "-inf")),
        *((data, {"bytes": encoded(data)}) for data in (b"", b"a", b"ab", every_byte)),
        *((bytearray(data), {"bytearray": encoded(data)}) for data in (b"", every_byte)),
        ("\udc80", {"str": encoded(b"\xed\xb2\x80")}),
        (complex(1, float("inf")), {"complex": [1.0, {"float": "inf"}]}),
        (((), (1, 2, 3, 4)), {"tuple": [{"tuple": []}, {"tuple": [1, 2, 3, 4]}]}),
        ({7}, {"set": [7]}),
        (frozenset([7]), {"frozenset": [7]}),
        (collections.OrderedDict(b=1, a=2), {"ordered_dict": [["b", 1], ["a", 2]]}),
        (collections.Counter([5, 5]), {"counter": [[5, 2]]}),
        (collections.defaultdict(list, a=[]), {"dict": [["a", {"list": []}]]}),
        (list(range(2500)), {"list": list(range(2500))}),
        (torch.Size([2, 3]), {"size": [2, 3]}),
        (torch.bfloat16, {"torch_dtype": "bfloat16"}),
        (torch.device("cpu"), {"device": "cpu"}),
        (torch.device("cuda", 1), {"device": "cuda:1"}),
        (np.float64(-0.1), {"scalar": ["f64", encoded(np.float64(-0.1).tobytes())]}),
        (np.bool_(True), {"scalar": ["bool", encoded(b"\1")]}),
    ]
    state = {"values": [value for value, _ in cases], -3: {(1, 2): tensor, None: [tensor]}}
    assert imported(save(state, form, protocol)) == dict.fromkeys(["-3.#0", "-3.None.0"], of_tensor(tensor))
    keyed = [[{"tuple": [1, 2]}, {"tensor": "-3.#0"}], [None, {"list": [{"tensor": "-3.None.0"}]}]]
    expected = {"dict": [["values", {"list": [node for _, node in cases]}], [-3, {"dict": keyed}]]}
    assert repr(imported.structure()) == repr(expected)  # Unlike ==, this tells 3.0 from 3 and -0.0 from 0.0.


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_arrays_inside_a_pickle_become_tensors(imported, save, protocol):
    arrays = {
        "long": random_array("u4", 20_000),
        "fortran": random_array(">f8", 3, 4).T,
        "permuted": random_array("i2", 2, 3, 4).transpose(1, 2, 0),
        "bf16": random_array(ml_dtypes.bfloat16, 3),
        "scalar": random_array("c8"),
        "empty": np.zeros((0, 2), "f2"),
    }
    assert imported(save(arrays, protocol=protocol)) == {name: of_array(array) for name, array in arrays.items()}
    assert imported.structure() == {"dict": [[name, {"ndarray": name}] for name in arrays]}


def small_model():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Sequential(torch.nn.PReLU()))
    model(torch.randn(5, 3)).sum().backward()
    return model


def test_a_training_checkpoint_keeps_its_nesting_and_module_versions(imported, save):
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.step()
    expected = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    for index, moments in optimizer.state_dict()["state"].items():
        expected |= {f"optimizer.state.{index}.{name}": tensor for name, tensor in moments.items()}
    assert imported(save({"model": model.state_dict(), "optimizer": optimizer.state_dict()})) == of_tensors(expected)
    saved = dict(imported.structure()["dict"])["model"]["state_dict"]
    assert saved["items"] == [[name, {"tensor": f"model.{name}"}] for name in model.state_dict()]
    assert ["1", {"dict": [["version", 2]]}] in saved["metadata"]["ordered_dict"]


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize("form", FORMS[:2])
def test_a_whole_pickled_module_gives_its_state_dict(imported, save, form, protocol):
    model = small_model()
    assert imported(save(model, form, protocol)) == of_tensors(model.state_dict())
    assert imported.structure()["object"]["class"] == "torch.nn.modules.container.Sequential"
    assert "kept as inert data, with nothing imported or run: " in imported.remarks


def test_torchscript_gives_its_state_dict_and_constants(imported, tmp_path):
    model, constant = small_model().eval(), torch.randn(4)
    torch.jit.script(model).save(tmp_path / "scripted.pt")
    assert imported(tmp_path / "scripted.pt") == of_tensors(model.state_dict())
    torch.jit.trace(lambda x: x + constant, torch.ones(4)).save(str(tmp_path / "traced.pt"))
    assert imported(tmp_path / "traced.pt") == {"CONSTANTS.0": of_tensor(constant)}


Pair = collections.namedtuple("Pair", "first second")


class Tagged(torch.Tensor):
    pass


class Attributes(dict):
    pass


def test_tensors_inside_unknown_classes_are_found(imported, save):
    x = torch.randn(2)
    tagged, scaled, mirrored = x.as_subclass(Tagged), torch.nn.Parameter(x), Attributes(x=x)
    tagged.note, scaled.scale, mirrored.x = "hello", x, x
    state = [argparse.Namespace(x=x), Pair(1, x), tagged, scaled, Attributes(x=x), mirrored, collections.deque([x])]
    names = ["0.x", "1.1", "2", "3", "3.scale", "4.x", "5.x", "5.__state__.x", "6.0"]
    assert imported(save(state)) == dict.fromkeys(names, of_tensor(x))
    assert imported.structure()["list"][:5] == [
        inert("argparse.Namespace", state={"dict": [["x", {"tensor": "0.x"}]]}),
        inert(f"{__name__}.Pair", 1, {"tensor": "1.1"}),
        {"tensor": "2"},  # Its plain attribute is in its own metadata.
        inert(
            "torch.nn.parameter.Parameter",
            {"tensor": "3"},
            state={"dict": [["scale", {"tensor": "3.scale"}]]},
            form="tensor",
        ),
        {"dict": [["x", {"tensor": "4.x"}]]},
    ]
    assert "argparse.Namespace" in imported.remarks
    assert f"{__name__}.Tagged" in imported.remarks


def test_a_numpy_integer_key_is_named_as_an_int_is(imported, save):
    assert list(imported(save({np.int64(-7): torch.ones(1)}))) == ["-7"]


def test_a_cycle_is_cut_and_a_shared_container_repeated(imported, save):
    child = {"x": torch.ones(1)}
    child["parent"] = root = {"a": child, "b": child}
    assert imported(save(root)) == dict.fromkeys(["a.x", "b.x"], of_tensor(child["x"]))
    assert imported.structure()["dict"][1] == [
        "b",
        {"dict": [["x", {"tensor": "b.x"}], ["parent", inert("tsrdb.Cycle")]]},
    ]
    assert "cut 2 references from a value to one that contains it" in imported.remarks


def test_what_python_2_wrote_is_read(imported, with_pickle):
    storage = b"(U\7storagectorch.cuda\nFloatStorage\nU\0010U\6cuda:0\x8a\1\4(U\0019K\1K\3ttQ"  # A view from element 1.
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"\x8a\1\1\x8a\1\2\x85\x8a\1\1\x85tR"
    pairs = b"](](U\1w" + tensor + b"e](U\1nI5000000000\ne](U\1bU\1\xffe](U\1o(c__main__\nOld\no}bee"
    path = with_pickle(b"\x80\2ccollections\nOrderedDict\n" + pairs + b"\x85R.")
    assert imported(path) == {"w": of_tensor(torch.tensor([2.0, 3.0]))}
    others = [
        ["n", 5_000_000_000],
        ["b", {"bytes": encoded(b"\xff")}],
        ["o", inert("__main__.Old", state={"dict": []})],
    ]
    assert imported.structure() == {"ordered_dict": [["w", {"tensor": "w"}], *others]}


# ---- Bad files ----


@pytest.mark.parametrize("form", FORMS[:2])
def test_nothing_in_a_pickle_runs(imported, save, tmp_path, form):
    marker = tmp_path / "marker"
    path = save({"call": Call(os.mkdir, str(marker)), "x": torch.ones(1)}, form)
    assert imported(path) == {"x": of_tensor(torch.ones(1))}
    assert imported.structure()["dict"][0] == ["call", inert("posix.mkdir", str(marker))]
    assert "kept as inert data, with nothing imported or run: posix.mkdir" in imported.remarks
    assert not marker.exists()
    torch.load(path, weights_only=False)
    assert marker.exists()


def doubling(leaf):
    for _ in range(60):
        leaf = [leaf, leaf]
    return leaf


IN_PICKLE = "member 'm/data.pkl': "
TOO_MANY_VALUES = "passes the limit of 160 MiB of values; save it in several files, and long lists as tensors"
BAD_PICKLES = {
    IN_PICKLE + "a pickle opcode at byte 3 is truncated: it needs 1 bytes, and 0 remain": b"\x80\2N",
    IN_PICKLE + "a pickled string at byte 7 is truncated: it needs 255 bytes, and 1 remain": b"\x80\2X\xff\0\0\0.",
    IN_PICKLE + "pickle opcode 0x80 at byte 0 announces a protocol after 5": b"\x80\6N.",
    IN_PICKLE + "pickle opcode 0x82 at byte 2 is not one that a checkpoint uses": b"\x80\2\x82\1.",
    IN_PICKLE + "pickle opcode 0x52 at byte 3 finds too few values on the stack": b"N()R.",
    IN_PICKLE + "pickle opcode 0x74 at byte 1 finds no mark on the stack": b"Nt.",
    IN_PICKLE + "pickle opcode 0x68 at byte 3 refers to a value that was never stored": b"Nq\5h\4.",
    IN_PICKLE + "pickle opcode 0x75 at byte 3 has a key with no value": b"}(Nu.",
    IN_PICKLE + "pickle opcode 0x61 at byte 2 adds items to the wrong kind of value": b"}Na.",
    IN_PICKLE + "pickle opcode 0x64 at byte 1 is of protocol 0, whose tensors PyTorch cannot load either": b"(d.",
    IN_PICKLE + "pickle opcode 0x4c at byte 0 has no decimal integer": b"L1xL\n.",
    IN_PICKLE + "the pickle at byte 1 " + TOO_MANY_VALUES: b"Nr\0\0\0\xff.",
    "the pickle nests past the limit of 128 levels; save a flatter state, such as a state_dict()": (
        b"N" + b"\x85" * 100_000 + b"."
    ),
    "the checkpoint's structure and plain values pass the limit of 8 MiB; "
    "save long lists and large values as tensors": pickled(doubling("x" * 100)),
    "an integer passes the limit of 512 bytes; save it as a string": pickled(1 << 5000),
    "two tensors are named 'a.b'": pickled({"a.b": "STORAGE", "a": {"b": "STORAGE"}}),
    "tensor 'x' needs 8 bytes from byte 12 of storage '0', which has 16": pickled(
        {"x": view_of_storage(3, (2,), (1,))}
    ),
    "tensor 'x' needs 20 bytes from byte 0 of storage '0', which has 16": pickled(
        {"x": view_of_storage(0, (2,), (4,))}
    ),
}


@pytest.mark.parametrize("message", BAD_PICKLES)
def test_a_bad_pickle_is_refused_with_the_reason(imported, with_pickle, message):
    assert imported.refusal(with_pickle(BAD_PICKLES[message])) == f"pytorch: {message}"


@pytest.mark.parametrize(
    ("layout", "complaint"),
    [
        ((3, (2,), (-1,)), "needs an offset, sizes and as many strides, none negative"),
        ((0, (2, 2), (1,)), "needs an offset, sizes and as many strides, none negative"),
        ((0, (5,), (2**60,)), "has an offset or strides that overflow"),
        ((2**62, (1,), (1,)), "has an offset or strides that overflow"),
        ((0, (2**40, 2**40), (0, 0)), "has a size that overflows"),
    ],
)
def test_an_impossible_view_is_refused(imported, with_pickle, layout, complaint):
    data = pickled({"x": view_of_storage(*layout)})
    message = f"pytorch: tensor 'x' at byte {data.rindex(b'R')} of the pickle {complaint}"
    assert imported.refusal(with_pickle(data)) == message


def test_small_files_that_stand_for_too_much_are_refused(imported, save, with_pickle):
    assert "would expand to 4398046511104, over the limit" in imported.refusal(save(torch.ones(1).expand(2**20, 2**20)))
    bomb = with_pickle(b"N" * (12 << 20), zipfile.ZIP_DEFLATED)
    assert imported.refusal(bomb).endswith(TOO_MANY_VALUES)


def test_a_pickle_may_hold_a_million_tensors_and_no_more(cli, imported, with_pickle):
    """PyTorch takes minutes to write so many, so the pickle of one is repeated."""
    one = pickled(view_of_storage(3, (1,), (1,)))[2:-1]
    path = with_pickle(b"\x80\2](" + one * 300_000 + b"e.")
    assert cli("cat", path, "299999").stdout == np.float32(3).tobytes()

    start, again = b"\x80\2](" + one, b"h\0h%cR" % one[-4]  # The same function and arguments, from the memo.
    path = with_pickle(start + again * 999_999 + b"e.")
    assert cli("cat", path, "999999").stdout == np.float32(3).tobytes()
    message = "pytorch: the pickle passes the limit of 1000000 tensors; save it in several files"
    assert imported.refusal(with_pickle(start + again * 1_000_000 + b"e."), "--glob", "0") == message


@pytest.mark.parametrize("sizes", [(9, 9), (1, 999), (999, 1), (1, 99_999), (99_999, 1)])
@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints_written_one_after_another_are_refused(imported, tmp_path, sizes, zipped):
    with open(tmp_path / "two.pt", "wb") as stream:
        for name, size in zip("ab", sizes, strict=True):
            torch.save({name: torch.ones(size)}, stream, _use_new_zipfile_serialization=zipped)
    assert ("written to one stream" if zipped else "a second file") in imported.refusal(tmp_path / "two.pt")


@pytest.mark.parametrize("form", FORMS)
def test_padding_is_ignored_and_other_data_only_on_request(imported, save, form):
    state = {"x": torch.ones(2)}
    path = save(state, form)
    whole = path.read_bytes()
    path.write_bytes(whole + bytes(4000))
    assert imported(path) == of_tensors(state)
    path.write_bytes(whole + b"data" * 1000)
    assert "; --skip-unsupported " in imported.refusal(path)
    assert imported(path, "--skip-unsupported") == of_tensors(state)


def test_members_that_the_pickle_does_not_refer_to_are_accounted_for(imported, save):
    def with_member(name, size):
        path = save({"x": torch.ones(2)})
        rewrite_zip(path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(name, b"x" * size)
        return path

    assert list(imported(with_member("model/notes.txt", 10))) == ["x"]
    assert "left out members that the pickle does not refer to: model/notes.txt" in imported.remarks
    assert "most of the file is in members that give no tensor" in imported.refusal(with_member("model/data/1", 9999))
    assert "'other/data.pkl' is of a second checkpoint" in imported.refusal(with_member("other/data.pkl", 10))


def test_damage_to_the_zip_form_is_found(imported, save):
    state = {"x": torch.full((100,), 7, dtype=torch.uint8)}
    path = save(state)
    whole = path.read_bytes()
    start = whole.index(b"\7" * 100)
    flip_byte(path, start + 50)
    message = f"pytorch: tensor 'x': member 'model/data/0' at byte {start} is damaged: it fails its CRC-32"
    assert imported.refusal(path) == message
    path.write_bytes(whole[:600])
    assert imported.refusal(path) == "pytorch: the file is truncated: it ends at byte 600 with no zip directory"
    rewrite_zip(save(state), lambda name, data: data[:99] if name.endswith("data/0") else data)
    assert imported.refusal(path) == "pytorch: member 'model/data/0' has 99 bytes, expected 100"
    rewrite_zip(path, lambda name, data: None if name.endswith("data/0") else data)
    assert imported.refusal(path) == "pytorch: the pickle refers to member 'data/0', which the zip archive lacks"


def test_a_checkpoint_saved_without_crcs_is_read(imported, save):
    state = {"x": torch.randn(9)}
    torch.serialization.set_crc32_options(False)
    try:
        path = save(state)
    finally:
        torch.serialization.set_crc32_options(True)
    assert imported(path) == of_tensors(state)


def test_damage_to_the_legacy_form_is_found(imported, save):
    path = save({"x": torch.ones(10)}, "legacy")
    whole = path.read_bytes()
    start = len(whole) - 40
    path.write_bytes(whole[:-1])
    assert (
        imported.refusal(path) == f"pytorch: a storage at byte {start} is truncated: it needs 40 bytes, and 39 remain"
    )
    path.write_bytes(whole)
    flip_byte(path, start - 8)
    assert imported.refusal(path) == f"pytorch: a storage's length at byte {start - 8} is 26, expected 10"


def test_the_tar_form_is_refused_with_advice(imported, tmp_path):
    with tarfile.open(tmp_path / "old.pth", "w", format=tarfile.PAX_FORMAT) as archive:
        member = tarfile.TarInfo("sys_info")
        member.mtime = 0.5
        archive.addfile(member)
    message = "pytorch: this is the tar form of PyTorch 0.1: load it with PyTorch and save it again"
    assert imported.refusal(tmp_path / "old.pth") == message
