"""A store's data files: damaging them, measuring them, and finding where they are mapped."""

from pathlib import Path

import numpy as np


def damage(store, values):
    """Flips one stored bit at the start of `values`, an array that the store holds once."""
    needle = np.asarray(values).tobytes()[:64]
    (file,) = [file for file in Path(store).glob("*.data") if needle in file.read_bytes()]
    offset = file.read_bytes().index(needle)
    file.chmod(0o644)
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes([needle[0] ^ 1]))


def mapped_file(address):
    """The file that this process has mapped at an address, or an empty string."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, *rest = line.split(maxsplit=5)
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            return rest[4] if len(rest) > 4 else ""
    raise AssertionError(f"nothing is mapped at {address:#x}")


def data_bytes(store):
    return sum(file.stat().st_size for file in Path(store).glob("*.data"))
