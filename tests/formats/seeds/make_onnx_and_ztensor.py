"""Writes small seeds for the onnx and ztensor fuzzers, with those packages."""

from pathlib import Path

import numpy as np
import onnx
import ztensor
from onnx import TensorProto, helper, numpy_helper

HERE = Path(__file__).parent


def write_onnx():
    tensors = [
        helper.make_tensor("x", TensorProto.INT4, [2, 4], range(8)),
        helper.make_tensor("s", TensorProto.FLOAT, [2, 2], [1, 2, 3, 4]),
        helper.make_tensor("z", TensorProto.INT4, [2, 2], range(4)),
        helper.make_tensor("f", TensorProto.FLOAT6E2M3, [3], [1, 2, 3]),
        numpy_helper.from_array(np.int8([1, 2]), "r"),
    ]
    inner = [
        helper.make_node("Constant", [], ["c"], value_floats=[1.0, 2.0]),
        helper.make_node("DequantizeLinear", ["r", "c"], ["o"], axis=0),
    ]
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "s", "z"], ["y"], axis=1, block_size=2),
        helper.make_node("Constant", [], ["k"], value=tensors[4]),
        helper.make_node("Loop", [], [], body=helper.make_graph(inner, "b", [], [])),
    ]
    sparse = helper.make_sparse_tensor(tensors[4], numpy_helper.from_array(np.int64([0, 2])), [3])
    graph = helper.make_graph(nodes, "g", [], [], tensors, sparse_initializer=[sparse])
    model = helper.make_model(graph, functions=[helper.make_function("d", "f", [], [], inner, [])])
    helper.set_model_props(model, {"tsrdb.type.k": "f32[]", "k": "[1,2]"})
    onnx.save(model, HERE / "onnx/model.onnx")
    keys = [{"key": "location", "value": "d"}, {"key": "offset", "value": "8"}, {"key": "length", "value": "8"}]
    onnx.save_tensor(TensorProto(dims=[2], data_type=1, data_location=1, external_data=keys), HERE / "onnx/external.pb")


def write_ztensor():
    with ztensor.Writer(str(HERE / "ztensor/version-2.zt"), canonical=False, align=4096) as writer:
        writer.add("z", bytes(8), [8], "u8", "bool", encoding="zt.zstd-seekable/1")
        sizes = {"elems_per_block": 32, "block_bytes": 18}
        writer.add_object("q", [0, 32], {"data": {"data": b"", "dtype": "u8"}}, "gguf.q4_0/1", sizes)
        writer.add_object("p", [2], {"a": {"data": b"", "dtype": "f32"}}, "custom/1")
        writer.set_attributes({"a": [1, -1, 0.5, None, {"b": True}], "t": "text"})


if __name__ == "__main__":
    write_onnx()
    write_ztensor()
