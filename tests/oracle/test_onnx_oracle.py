"""ONNX in and out, against the onnx package."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from interchange import DTYPES, all_described, as_f32, contents, described, imported, metadata, put, refusal, sample
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

EVERY_DTYPE = {name: sample(name, (3, 5)) for name in DTYPES}
ODD_SHAPES = {"scalar": sample("i64", ()), "empty": sample("f32", (0, 3)), 'a/b "größe":0': sample("u8", (1, 1, 2))}
VECTOR = np.array([1.5, -2], np.float32)


def graph_of(arrays, nodes=(), **more):
    tensors = [a if isinstance(a, TensorProto) else numpy_helper.from_array(a, name) for name, a in arrays.items()]
    return helper.make_graph(nodes, "graph", [], [], tensors, **more)


def typed(name, array):
    return helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array.ravel())


def initializers(model):
    return {tensor.name: described(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def evaluate(model, name):
    return ReferenceEvaluator(model).run([name], {})[0].astype(np.float32).ravel()


@pytest.fixture
def save(tmp_path):
    def write(content, name="model.onnx"):
        if isinstance(content, onnx.GraphProto):
            content = helper.make_model(content)
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        return path

    return write


def test_raw_data_of_every_dtype_imports_equal(cli, save):
    arrays = EVERY_DTYPE | ODD_SHAPES
    assert contents(cli, imported(cli, save(graph_of(arrays)))) == all_described(arrays)


def test_typed_fields_of_every_dtype_import_as_onnx_reads_them(cli, save):
    long = {f"long {name}": sample(name, (50001,)) for name in ("i64", "f16", "f6_e2m3")}
    path = save(graph_of({name: typed(name, array) for name, array in (EVERY_DTYPE | ODD_SHAPES | long).items()}))
    model = onnx.load(path)
    assert not any(tensor.raw_data for tensor in model.graph.initializer)
    assert contents(cli, imported(cli, path)) == initializers(model)


def test_repeated_numbers_may_be_packed_unpacked_and_in_any_order(cli, save):
    floats = np.arange(6, dtype=np.float32).tobytes()
    first = field(4, floats[:8]) + b"\x25" + floats[8:12] + field(1, b"\x02") + field(8, b"floats") + field(99, b"?")
    first += b"\x08\x03" + field(4, floats[12:]) + b"\x10\x01"
    second = b"\x10\x07\x38" + varint(-5) + field(7, varint(1 << 40) + varint(-1)) + b"\x08\x03" + field(8, b"ints")
    path = save(field(7, field(5, first)) + field(7, field(5, second)), "only a graph")
    expected = initializers(onnx.load_from_string(path.read_bytes()))
    assert expected["floats"] == ("f32", [2, 3], floats)
    assert contents(cli, imported(cli, path)) == expected


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_imports_equal(cli, tmp_path, one_file):
    arrays = {"a": sample("u8", (7,)), "b": sample("f32", (4, 9)), "c": sample("i4", (3, 3)), "d": sample("f32", (0,))}
    constant = helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(VECTOR, "inner"))
    (tmp_path / "data").mkdir()
    onnx.save(
        helper.make_model(graph_of(arrays, [constant])),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        location="data/weights",
        size_threshold=0,
        convert_attribute=True,
    )
    assert arrays["b"].tobytes() not in (tmp_path / "m.onnx").read_bytes()
    assert contents(cli, imported(cli, tmp_path / "m.onnx")) == all_described(arrays | {"k": VECTOR})


def test_each_form_of_constant_takes_the_name_of_its_output(cli, save):
    forms = {
        "value": numpy_helper.from_array(VECTOR, "inner"),
        "value_float": 0.25,
        "value_floats": [1.0, 2.0],
        "value_int": -3,
        "value_ints": [4, -5, 6],
    }
    nodes = [helper.make_node("Constant", [], [f"/{form}"], **{form: value}) for form, value in forms.items()]
    model = helper.make_model(graph_of({}, nodes))
    expected = {f"/{form}": ReferenceEvaluator(model).run([f"/{form}"], {})[0] for form in forms}
    model.graph.node.append(helper.make_node("Constant", [], ["foreign"], domain="other", value_int=1))
    assert contents(cli, imported(cli, save(model))) == all_described(expected)


def test_subgraphs_and_functions_keep_their_tensors_apart(cli, save):
    a, b, c, d = (sample("f32", (2,), seed) for seed in range(4))
    constant = helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(c))
    loop = helper.make_node("Loop", [], [], body=graph_of({}, [constant]))
    branches = helper.make_node("If", [], [], then_branch=graph_of({"w": a}), else_branch=graph_of({"w": b}, [loop]))
    several = helper.make_node("Custom", [], [], bodies=[graph_of({"w": a}), graph_of({"w": b})])
    passed_in = helper.make_node("Constant", [], ["p"])
    passed_in.attribute.append(helper.make_attribute_ref("value_float", onnx.AttributeProto.FLOAT))
    passed_in.attribute[0].ref_attr_name = "alpha"
    function = helper.make_function("local", "Block", [], [], [constant, passed_in], [])
    model = helper.make_model(graph_of({"w": d}, [branches, several]), functions=[function])
    model.training_info.add().algorithm.CopyFrom(graph_of({"w": a}))
    expected = {
        "w": d,
        "If_0/then_branch/w": a,
        "If_0/else_branch/w": b,
        "If_0/else_branch/Loop_0/body/w": c,
        "Custom_1/bodies.0/w": a,
        "Custom_1/bodies.1/w": b,
        "function_0/Block/w": c,
        "training_info_0/algorithm/w": a,
    }
    assert contents(cli, imported(cli, save(model))) == all_described(expected)


@pytest.mark.parametrize(("name", "file_name", "expected"), [("", "input_0.pb", "input_0"), ("x", "tensor.DAT", "x")])
def test_a_bare_tensor_keeps_its_name_or_takes_the_stem(cli, save, name, file_name, expected):
    path = save(numpy_helper.from_array(VECTOR, name), file_name)
    assert contents(cli, imported(cli, path)) == {expected: described(VECTOR)}


def test_a_sparse_initializer_comes_in_as_its_parts(cli, save):
    indices = np.array([[0, 1], [2, 3]])
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(VECTOR, "s"), numpy_helper.from_array(indices), [3, 4])
    store = imported(cli, save(graph_of({}, sparse_initializer=[sparse])))
    assert contents(cli, store) == all_described({"s.values": VECTOR, "s.indices": indices})
    assert metadata(cli, store, "s.indices") == {
        "tsrdb.part": ("string", "indices"),
        "tsrdb.layout": ("string", "onnx.sparse"),
        "tsrdb.layout_shape": ("u64", [3, 4]),
    }


def test_strings_fail_by_name_unless_skipped(cli, save):
    path = save(graph_of({"words": helper.make_tensor("words", TensorProto.STRING, [1], [b"hi"]), "w": VECTOR}))
    assert refusal(cli, path, "onnx") == "cannot take 'words': it holds strings; --skip-unsupported leaves it out"
    assert contents(cli, imported(cli, path, "--skip-unsupported")) == {"w": described(VECTOR)}


def scales(shape, dtype="f32"):
    return (2.0 ** np.random.default_rng(1).integers(-3, 3, shape)).astype(DTYPES[dtype])


def dequantize(*inputs, output="y", **attributes):
    return helper.make_node("DequantizeLinear", inputs, [output], **attributes)


QUANTIZED = {
    "per tensor": ("u8", scales(()), True, {}),
    "one scale in a vector": ("i8", scales((1,)), False, {}),
    "the default axis": ("i8", scales((10,)), True, {}),
    "a negative axis": ("u16", scales((3,)), True, {"axis": -2}),
    "int4 blocks, the last one short": ("i4", scales((3, 3), "f16"), True, {"axis": 1, "block_size": 4}),
    "uint4 blocks down columns": ("u4", scales((2, 10)), True, {"axis": 0, "block_size": 2}),
    "uint2": ("u2", scales((3,)), True, {"axis": 0}),
    "float8": ("f8_e4m3fn", scales((3,)), True, {"axis": 0}),
    "MXFP4": ("f4_e2m1", scales((3, 2), "f8_e8m0"), False, {"block_size": 5, "output_dtype": TensorProto.FLOAT}),
}


@pytest.mark.parametrize("case", QUANTIZED)
def test_dequantize_linear_parameters_are_attached_and_survive_an_export(cli, save, tmp_path, case):
    dtype, scale, has_zero, attributes = QUANTIZED[case]
    arrays = {"x": sample(dtype, (3, 10)), "scale": scale}
    if has_zero:
        zero = np.zeros(scale.shape, DTYPES[dtype]) if dtype[0] == "f" else sample(dtype, scale.shape, seed=2)
        arrays["zero"] = typed("zero", zero)
    model = helper.make_model(graph_of(arrays, [dequantize(*arrays, **attributes)]))
    store = imported(cli, save(model))
    assert contents(cli, store) == initializers(model)
    np.testing.assert_array_equal(as_f32(cli, store, "x"), evaluate(model, "y"))

    cli("export", store, tmp_path / "out.onnx")
    exported = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert initializers(exported) == initializers(model)
    np.testing.assert_array_equal(evaluate(exported, "x#tsrdb.dequantized"), evaluate(model, "y"))
    cli("diff", store, imported(cli, tmp_path / "out.onnx"), "--exit-code")


def test_a_subgraph_can_give_parameters_to_an_outer_tensor(cli, save):
    branch = graph_of({}, [helper.make_node("Constant", [], ["s"], value_float=0.5), dequantize("x", "s")])
    graph = graph_of(
        {"x": np.int8([2, -6])}, [helper.make_node("If", [], [], then_branch=branch, else_branch=graph_of({}))]
    )
    assert as_f32(cli, imported(cli, save(graph)), "x").tolist() == [1, -3]


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ([dequantize("x", "computed")], "its scale or zero point is computed"),
        ([dequantize("x", "one", "computed")], "its scale or zero point is computed"),
        ([dequantize("x", "one"), dequantize("x", "signed", axis=0)], "several nodes give it different parameters"),
        ([dequantize("x", "signed", axis=0)], "a scale is not positive, or a parameter is not finite"),
        ([dequantize("x", "signed", axis=1)], "its parameters do not fit its type or shape"),
    ],
)
def test_parameters_that_cannot_be_attached_leave_plain_tensors_and_a_remark(cli, save, tmp_path, nodes, reason):
    arrays = {"x": np.int8([2, -6]), "one": np.array(1, np.float32), "signed": VECTOR}
    remarks = cli("import", tmp_path / "s.tsr", save(graph_of(arrays, nodes))).stderr
    assert f"no parameters attached to 1 of the inputs of DequantizeLinear; 'x': {reason}" in remarks
    assert not any("quant" in row for row in cli.json("ls", tmp_path / "s.tsr"))
    assert contents(cli, tmp_path / "s.tsr") == all_described(arrays)


def test_an_export_of_every_dtype_passes_the_checker_and_reads_equal(cli, tmp_path):
    expected = all_described(EVERY_DTYPE | ODD_SHAPES)
    for name, tensor in expected.items():
        put(cli, tmp_path / "s.tsr", name, tensor)
    for glob, ir_version in (("*", 14), ("f32", 10), ("i2", 13)):
        cli("export", tmp_path / "s.tsr", tmp_path / "out.onnx", "--glob", glob, "--force")
        model = onnx.load(tmp_path / "out.onnx")
        onnx.checker.check_model(model, full_check=True)
        assert model.ir_version == ir_version
        assert initializers(model) == (expected if glob == "*" else {glob: expected[glob]})


@pytest.mark.parametrize(
    "recipe", ["int8-symmetric", "int8-affine --axis 0", "int8-affine --group 4", "int4-symmetric --group 3 --axis 0"]
)
def test_onnx_dequantizes_our_quantized_tensors_as_we_do(cli, tmp_path, recipe):
    store = tmp_path / "s.tsr"
    put(cli, store, "w", described(np.random.default_rng(0).normal(size=(5, 10)).astype(np.float32)))
    cli("quantize", store, "--to", "q", "--scheme", *recipe.split())
    cli("export", store, tmp_path / "q.onnx", "-c", "q")
    model = onnx.load(tmp_path / "q.onnx")
    onnx.checker.check_model(model, full_check=True)
    np.testing.assert_array_equal(evaluate(model, "w#tsrdb.dequantized"), as_f32(cli, store, "w", "-c", "q"))


def test_an_export_names_what_onnx_cannot_hold_and_offers_a_way(cli, tmp_path):
    store = tmp_path / "s.tsr"
    put(cli, store, "w", described(np.arange(4.0)))
    cli("quantize", store, "--to", "main", "--scheme", "int8-symmetric")  # Its scale is f64.
    message = cli("export", store, tmp_path / "out.onnx", status=1).stderr
    assert "'w' as onnx: the format has no place for its quantization parameters; --dequantize" in message
    put(cli, store, "w", ("q8_0", [32], bytes(34)))
    assert "the format has no dtype q8_0; --dequantize" in cli("export", store, tmp_path / "out.onnx", status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["s.tsr"]


def test_metadata_comes_in_and_goes_out(cli, save, tmp_path):
    model = helper.make_model(graph_of({"w": VECTOR}), producer_name="maker", doc_string="notes", model_version=7)
    helper.set_model_props(model, {"licence": "MIT", "blank": ""})
    model.graph.initializer[0].doc_string = "a weight"
    model.graph.initializer[0].metadata_props.add(key="unit", value="m")
    store = imported(cli, save(model))
    assert metadata(cli, store) == {
        "onnx.producer_name": ("string", "maker"),
        "onnx.doc_string": ("string", "notes"),
        "onnx.model_version": ("i64", 7),
        "licence": ("string", "MIT"),
        "blank": ("string", ""),
    }
    cli("meta", store, "--set", "step=-12", "--type", "i16")
    cli("export", store, tmp_path / "out.onnx")
    out = onnx.load(tmp_path / "out.onnx")
    assert (out.producer_name, out.doc_string, out.model_version) == ("maker", "notes", 7)
    assert {pair.key: pair.value for pair in out.metadata_props} == {
        "licence": "MIT",
        "blank": "",
        "tsrdb.type.step": "i16",
        "step": "-12",
    }
    assert out.graph.initializer[0] == model.graph.initializer[0]
    assert metadata(cli, tmp_path / "out.onnx") == metadata(cli, store)

    out.metadata_props[-1].value = "edited"
    assert metadata(cli, save(out))["step"] == ("string", "edited")


def in_model(**fields):
    return field(7, field(5, TensorProto(**{"name": "w", "data_type": 1, "dims": [2]} | fields).SerializeToString()))


def external(**keys):
    return in_model(data_location=1, external_data=[{"key": key, "value": value} for key, value in keys.items()])


def nested(depth):
    return field(1, field(5, field(6, nested(depth - 1)))) if depth else b""


TOO_DEEP = field(7, nested(129))
BAD_FILES = [
    (in_model(raw_data=bytes(8))[:-1], "ModelProto.graph at byte 2 is truncated: it needs 19 bytes, and 18 remain"),
    (b"\x08\x07", "ModelProto at byte 0 has no graph"),
    (b"\x08" + b"\xff" * 11, "ModelProto.ir_version at byte 1 is a varint of more than 10 bytes"),
    (field(7, b"\x28\x01"), "GraphProto.initializer at byte 2 has wire type 0, expected 2"),
    (field(7, b"\x0f"), "GraphProto at byte 2 has no valid tag: field 1, wire type 7"),
    (
        TOO_DEEP,
        f"GraphProto at byte {len(TOO_DEEP)} is nested more than 128 deep; "
        "save the model with fewer subgraphs inside each other",
    ),
    (in_model(raw_data=bytes(7)), "tensor 'w': TensorProto.raw_data at byte 11 has 7 bytes, expected 8"),
    (
        in_model(float_data=[1]),
        "tensor 'w': TensorProto at byte 4 has no raw_data and 1 numbers in TensorProto.float_data, expected 2",
    ),
    (in_model(data_type=0), "tensor 'w': TensorProto at byte 4 has no data_type"),
    (in_model(dims=[-1]), "tensor 'w': TensorProto.dims at byte 4 is -1, expected 0 or more"),
    (in_model(dims=[1 << 40, 1 << 40]), "tensor 'w': TensorProto at byte 4 has dims that overflow"),
    (external(), "tensor 'w': TensorProto at byte 4 is external but has no location"),
    (external(location="absent"), "tensor 'w': absent is missing"),
    (external(location="../data"), "tensor 'w': the path '../data' leads outside the model's directory"),
    (
        external(location="data", length="4"),
        "tensor 'w': TensorProto at byte 4 has an external length of 4 bytes, expected 8",
    ),
    (external(location="data", offset="4"), "tensor 'w': data at byte 4 is truncated: it needs 8 bytes, and 4 remain"),
    (
        external(location="data", offset="-1"),
        "tensor 'w': TensorProto.external_data at byte 29 has the offset '-1', expected a decimal number",
    ),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_refused_with_the_field_and_the_offset(cli, save, content, message):
    save(bytes(8), "data")
    assert refusal(cli, save(content), "onnx") == message


@pytest.mark.model
def test_all_minilm_imports_equal_to_what_onnx_reads(cli, tmp_path):
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    model = onnx.load(path)
    constants = {
        n.output[0]: numpy_helper.to_array(n.attribute[0].t) for n in model.graph.node if n.op_type == "Constant"
    }
    cli("import", tmp_path / "s.tsr", path)
    assert len(model.graph.initializer) > 90
    assert contents(cli, tmp_path / "s.tsr") == initializers(model) | all_described(constants)
