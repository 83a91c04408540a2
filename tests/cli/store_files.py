"""Looks at a store's files, and damages them."""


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
