"""Serves an ONNX model in ONNX Runtime on weights that stay in the store, shared with every process that does the same.

Usage: python borrowed_onnx.py STORE INPUTS.npz OUTPUTS.npz, after `tsrdb import STORE model.onnx`.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import tsrdb

SMALL = 1024  # Bytes. Shapes, axes and the like must be constants, so that ONNX Runtime can plan with them.


def references(message: Any) -> Iterator[onnx.TensorProto]:
    """The tensors that the graph lacks. The location of each is its name in the store."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from references(child)


class BorrowedModel:
    """Feeds the large weights as inputs: ONNX Runtime copies and repacks initializers, but reads inputs in place."""

    def __init__(self, snapshot: tsrdb.Snapshot) -> None:
        (path,) = (path for path in snapshot.files if path.endswith(".onnx.graph"))
        model = onnx.load_from_string(bytes(snapshot.files[path]))
        graph = model.graph
        self.weights: dict[str, NDArray[Any]] = {}
        declared = {value.name for value in graph.input}
        for index, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.external_data and (weight := snapshot[tensor.external_data[0].value]).nbytes >= SMALL:
                self.weights[tensor.name] = weight
                if tensor.name not in declared:
                    graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
                del graph.initializer[index]
        for tensor in references(model):
            tensor.raw_data = snapshot.view(tensor.external_data[0].value).tobytes()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])

    def __call__(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, {**inputs, **self.weights}), strict=True))


def main(store: str, inputs: str, outputs: str) -> None:
    model = BorrowedModel(tsrdb.open(store))
    np.savez(outputs, **model(np.load(inputs)))
    print(f"ran on {sum(weight.nbytes for weight in model.weights.values()) / 2**20:.1f} MiB of borrowed weights")


if __name__ == "__main__":
    main(*sys.argv[1:])
