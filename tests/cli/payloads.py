"""Payloads as bytes, made without NumPy: the command's tests need only the standard library."""

import random
import struct


def f32(*values):
    return struct.pack(f"<{len(values)}f", *values)


def floats(data):
    return list(struct.unpack(f"<{len(data) // 4}f", data))


def noise(size, seed):
    return random.Random(seed).randbytes(size)
