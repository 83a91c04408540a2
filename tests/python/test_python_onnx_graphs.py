"""An ONNX model keeps its graph: in and out, it gives the same outputs in ONNX Runtime."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from data_files import mapped_file
from onnx import TensorProto, helper, numpy_helper

import tsrdb

WIDTH = 32
INPUTS = [{"x": np.linspace(-1, 1, WIDTH, dtype=np.float32)[None], "flag": np.array(flag)} for flag in (False, True)]


def floats(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def value(name, kind=TensorProto.FLOAT, shape=(1, WIDTH)):
    return helper.make_tensor_value_info(name, kind, shape)


def constant(output, **attribute):
    return helper.make_node("Constant", [], [output], **attribute)


def branch(name, seed):
    """Both branches call their own weight `w`."""
    nodes = [helper.make_node("Mul", ["h", "w"], [name])]
    return helper.make_graph(nodes, name, [], [value(name)], [numpy_helper.from_array(floats(seed, WIDTH), "w")])


def model_with_everything(seed=0):
    """The seed changes only the tensor `matrix`."""
    node, array = helper.make_node, numpy_helper.from_array
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    shift = [constant("c", value=array(floats(1, WIDTH))), node("Add", ["a", "c"], ["b"])]
    sparse = helper.make_sparse_tensor(array(floats(2, 2), "sparse"), array(np.array([1, 5]), "places"), [WIDTH])
    nodes = [
        node("MatMul", ["x", "matrix"], ["product"]),
        node("DequantizeLinear", ["codes", "scale"], ["bias"]),
        constant("shape", value_ints=[1, WIDTH]),
        node("ConstantOfShape", ["shape"], ["filled"], value=array(np.array([0.25], np.float32))),
        constant("half", value_float=0.5),
        node("Sum", ["product", "bias", "filled", "half", "sparse", "typed"], ["sum"]),
        node("Shift", ["sum"], ["h"], domain="own"),
        node("If", ["flag"], ["y"], then_branch=branch("then", 3), else_branch=branch("else", 4)),
        node("Identity", ["labels"], ["names"]),
    ]
    tensors = [
        array(floats(seed + 10, WIDTH, WIDTH), "matrix"),
        array(np.arange(WIDTH, dtype=np.int8), "codes"),
        array(np.float32(0.1), "scale"),
        helper.make_tensor("typed", TensorProto.FLOAT, [WIDTH], floats(5, WIDTH)),
        helper.make_tensor("labels", TensorProto.STRING, [2], [b"cat", b"dog"]),
    ]
    inputs, outputs = [value("x"), value("flag", TensorProto.BOOL, ())], [value("y"), value("names", 8, [2])]
    graph = helper.make_graph(nodes, "everything", inputs, outputs, tensors, sparse_initializer=[sparse])
    function = helper.make_function("own", "Shift", ["a"], ["b"], shift, opsets[:1])
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets, functions=[function], producer_name="test")
    helper.set_model_props(model, {"rate": "16000", "note": "old"})
    return model


def outputs(model):
    session = onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString())
    return [[output.tolist() for output in session.run(None, inputs)] for inputs in INPUTS]


@pytest.fixture(params=[False], ids=["inline"])
def imported(request, store, tmp_path):
    """A store of the model, whose files are gone."""
    folder = tmp_path / "original"
    folder.mkdir()
    external = {"save_as_external_data": request.param, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model_with_everything(), folder / "any.onnx", location="values", **external)
    tsrdb.import_files(store, folder / "any.onnx")
    shutil.rmtree(folder)
    return store


@pytest.fixture
def export(store, tmp_path):
    def run(collection="main", **options):
        tsrdb.export_file(store, tmp_path / "out.onnx", collection, force=True, **options)
        return tmp_path / "out.onnx"

    return run


@pytest.mark.parametrize("imported", [False, True], ids=["inline", "external"], indirect=True)
def test_in_and_out_gives_the_same_outputs(imported, export, tmp_path):
    file = export()
    onnx.checker.check_model(file)
    assert outputs(file) == outputs(model_with_everything())
    snapshot = tsrdb.open(imported)
    assert list(snapshot.files) == ["model.onnx.graph"]
    assert snapshot["matrix"].tobytes()[:64] not in bytes(snapshot.files["model.onnx.graph"])
    tsrdb.import_files(tmp_path / "again.tsr", file)
    assert list(tsrdb.open(tmp_path / "again.tsr")) == list(snapshot)


def test_new_weights_go_into_the_graph_and_new_metadata_over_its_own(imported, export):
    weights = {**tsrdb.load(imported), "matrix": floats(11, WIDTH, WIDTH).astype(np.float64), "spare": floats(0, 2)}
    tsrdb.save(imported, weights, metadata={"note": "new"})
    assert outputs(export()) == outputs(model_with_everything(seed=1))
    model = onnx.load(export())
    assert sorted((pair.key, pair.value) for pair in model.metadata_props) == [("note", "new"), ("rate", "16000")]
    assert model.producer_name == "test" and model.graph.initializer[-1].name == "spare"


def test_quantized_weights_go_in_as_their_values(imported, export):
    tsrdb.quantize(imported, to="int8", glob="matrix")
    expected = model_with_everything()
    values = tsrdb.open(imported, "int8").view("matrix").dequantize()
    expected.graph.initializer[0].CopyFrom(numpy_helper.from_array(values, "matrix"))
    assert outputs(export("int8")) == outputs(expected)


@pytest.mark.parametrize(
    ("matrix", "complaint"),
    [(None, "lacks: matrix"), (floats(0, 2, 2), "has the shape"), (np.ones((WIDTH, WIDTH), int), "has the dtype")],
)
def test_a_tensor_that_no_longer_fits_is_named(imported, export, tmp_path, matrix, complaint):
    with tsrdb.transaction(imported) as txn:
        txn.remove("matrix") if matrix is None else txn.put("matrix", matrix)
    with pytest.raises((ValueError, TypeError, KeyError), match=complaint):
        export()
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("options", [{"glob": "*"}, {"cast": "f16"}])
def test_picked_or_cast_tensors_go_alone(imported, export, caplog, options):
    graph = onnx.load(export(**options)).graph
    assert not graph.output and len(graph.initializer) == len(tsrdb.open(imported))
    assert "without the graph" in caplog.text


def test_a_directory_has_each_model_where_it_was(store, export, tmp_path):
    folder = tmp_path / "pipeline"
    for seed, name in enumerate(["encoder", "decoder"]):
        (folder / name).mkdir(parents=True)
        onnx.save(model_with_everything(seed), folder / name / "model.onnx", save_as_external_data=True)
    (folder / "model_index.json").write_text('{"encoder": [], "decoder": []}')
    tsrdb.import_files(store, folder)
    tsrdb.export_file(store, tmp_path / "out", format="directory")
    written = sorted(str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*.*"))
    assert written == ["decoder/model.onnx", "encoder/model.onnx", "model_index.json"]
    assert outputs(tmp_path / "out/encoder/model.onnx") == outputs(model_with_everything(0))
    assert outputs(export(strip_prefix="decoder.")) == outputs(model_with_everything(1))


def test_the_example_serves_on_borrowed_weights(imported, repository, tmp_path):
    example = runpy.run_path(repository / "docs/examples/borrowed_onnx.py")
    model = example["BorrowedModel"](tsrdb.open(imported))
    assert mapped_file(model.weights["matrix"].ctypes.data).startswith(str(imported))
    for inputs, (expected, _) in zip(INPUTS, outputs(model_with_everything()), strict=True):
        np.testing.assert_allclose(model(inputs)["y"], expected, rtol=1e-5, atol=1e-5)
    np.savez(tmp_path / "in.npz", **INPUTS[1])
    example["main"](imported, tmp_path / "in.npz", tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], model(INPUTS[1])["y"])
