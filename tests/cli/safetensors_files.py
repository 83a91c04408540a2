"""Small files, damage and terminals for the command's tests. The standard library only."""

import json
import os
import pty
import random
import struct
import subprocess


def f32(*values):
    return struct.pack(f"<{len(values)}f", *values)


def floats(data):
    return list(struct.unpack(f"<{len(data) // 4}f", data))


def noise(size, seed):
    return random.Random(seed).randbytes(size)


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


def put(cli, store, name, payload, *options, dtype="u8", shape=None, **keywords):
    shape = len(payload) if shape is None else shape
    return cli("put", store, "--dtype", dtype, "--shape", shape, *options, "--", name, input=payload, **keywords)


def names(cli, store, *args):
    return [row["name"] for row in cli.json("ls", store, *args)]


def collections(cli, store):
    return [row["name"] for row in cli.json("collections", store)]


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)


def damage(store, payload):
    """Flips the first bit of a payload, wherever it is stored."""
    (path,) = (path for path in store.glob("*.data") if payload in path.read_bytes())
    flip_bit(path, path.read_bytes().index(payload))


def on_terminal(cli, *args, stream):
    """Runs the command with stdout or stderr on a terminal. Returns the process and what the terminal was sent."""
    screen, device = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: device}
    process = subprocess.Popen([cli.path, *map(str, args)], env={**os.environ, "TERM": "xterm"}, **streams)
    os.close(device)
    shown = b""
    try:
        while piece := os.read(screen, 65536):
            shown += piece
    except OSError:  # How Linux says that the other end has closed.
        pass
    os.close(screen)
    stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(args, process.returncode, stdout, stderr), shown
