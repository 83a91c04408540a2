"""Writes executorch-<release>.ptd beside this script, with the serializer of whichever ExecuTorch is installed.

ExecuTorch is too heavy for CI, so the files are kept. Releases 0.6.0 and 1.6.0 made them, one for each layout of the
tables. test_executorch_oracle.py holds the expected values.
"""

import importlib.metadata
from pathlib import Path

import executorch.exir  # noqa: F401  Release 0.6 has an import cycle unless this comes first.
import torch
from executorch.exir._serialize import data_serializer
from executorch.exir.scalar_type import ScalarType
from executorch.exir.tensor import dim_order_from_stride, scalar_type_enum
from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer

RELEASE = importlib.metadata.version("executorch").split("+")[0]
IS_OLD = RELEASE.startswith("0.6")
DTYPES = ["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "bool", "bfloat16"]
BYTE_PATTERNS = {"QINT8": 1, "QUINT8": 1, "QINT32": 4, "BITS16": 2, "UINT16": 2, "UINT32": 4, "UINT64": 8}
BYTE_PATTERNS |= dict.fromkeys(["FLOAT8E5M2", "FLOAT8E4M3FN", "FLOAT8E5M2FNUZ", "FLOAT8E4M3FNUZ"], 1)

if IS_OLD:
    TensorLayout = data_serializer.TensorLayout
else:
    from executorch.exir.tensor_layout import TensorLayout


def main():
    buffers, entries = [], {}

    def add(name, data, layout):
        if data not in buffers:
            buffers.append(data)
        index = buffers.index(data)
        entries[name] = (
            data_serializer.TensorEntry(index, layout) if IS_OLD else data_serializer.DataEntry(index, 1, layout)
        )

    def add_tensor(name, tensor):
        order = list(dim_order_from_stride(tensor.stride()))
        layout = TensorLayout(scalar_type_enum(tensor.dtype), list(tensor.shape), order)
        add(name, bytes(tensor.untyped_storage()), layout)

    for name in DTYPES:
        add_tensor(name, torch.arange(6).reshape(2, 3).to(getattr(torch, name)))
    for name, width in BYTE_PATTERNS.items():
        if hasattr(ScalarType, name):
            add(name.lower(), bytes(range(6 * width)), TensorLayout(ScalarType[name], [2, 3], [0, 1]))
    image = torch.arange(120, dtype=torch.float32).reshape(2, 3, 4, 5)
    add_tensor("channels_last", image.contiguous(memory_format=torch.channels_last))
    add_tensor("transposed", torch.arange(6, dtype=torch.int16).reshape(3, 2).T)
    add_tensor("same_as_float32", torch.arange(6, dtype=torch.float32))
    add_tensor("scalar", torch.tensor(7.5))
    add_tensor("empty", torch.zeros(0, 3))
    if not IS_OLD:
        add("blob", b"opaque bytes", None)

    payload = FlatTensorSerializer().serialize(data_serializer.DataPayload(buffers, entries))
    Path(__file__).with_name(f"executorch-{RELEASE}.ptd").write_bytes(bytes(payload))


if __name__ == "__main__":
    main()
