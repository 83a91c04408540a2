"""Writes and reads small safetensors files."""

import json
import os
import struct


def safetensors_header(entries, metadata=None):
    """`entries` maps names to (dtype, shape, payload length)."""
    header, offset = {"__metadata__": metadata} if metadata else {}, 0
    for name, (dtype, shape, size) in entries.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def write_safetensors(path, tensors, metadata=None):
    """`tensors` maps names to (dtype, shape, payload)."""
    entries = {name: (dtype, shape, len(data)) for name, (dtype, shape, data) in tensors.items()}
    path.write_bytes(safetensors_header(entries, metadata) + b"".join(data for _, _, data in tensors.values()))
    return path


def write_sparse_safetensors(path, size):
    """One tensor of `size` zero bytes, which take no room on disk."""
    header = safetensors_header({"big": ("U8", [size], size)})
    path.write_bytes(header)
    os.truncate(path, len(header) + size)
    return path


def read_safetensors(path):
    """The tensors, as write_safetensors takes them, and the metadata."""
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    metadata = header.pop("__metadata__", None)
    body = data[start:]
    return {name: (e["dtype"], e["shape"], body[slice(*e["data_offsets"])]) for name, e in header.items()}, metadata
