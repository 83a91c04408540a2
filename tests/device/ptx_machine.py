"""Runs PTX on the CPU, one thread at a time, by the rules of NVIDIA's ISA. It knows only what the kernels use.

The simulated driver runs the kernels' C source. This runs what a GPU is given, and faults as one does on an access that
is misaligned or outside an allocation. A register holds its bits as an integer.
"""

import math
import operator
import re
import struct

import numpy as np

GROUP = 128
SPACING = 1 << 32  # Between allocations.
FLOATS = {"f32": (np.float32, np.uint32), "f64": (np.float64, np.uint64)}

OPERATIONS = {
    "add": operator.add,
    "and": operator.and_,
    "bfe": lambda bits, start, length: bits >> start & ((1 << length) - 1),
    "div": lambda a, b: a // b if isinstance(a, int) else a / b,
    "max": max,
    "min": min,
    "mov": lambda a: a,
    "mul": operator.mul,
    "or": operator.or_,
    "rem": operator.mod,
    "selp": lambda a, b, condition: a if condition else b,
    "shl": lambda bits, count: bits << min(count, 64),
    "shr": operator.rshift,
    "sub": operator.sub,
    "xor": operator.xor,
}


def width(kind):
    return int(kind[1:])


def value_of(bits, kind):
    bits %= 1 << width(kind)
    if kind in FLOATS:
        return FLOATS[kind][1](bits).view(FLOATS[kind][0])
    return bits - (bits >> (width(kind) - 1) << width(kind)) if kind[0] == "s" else bits


def bits_of(value, kind):
    return int(FLOATS[kind][0](value).view(FLOATS[kind][1])) if kind in FLOATS else int(value) % (1 << width(kind))


def compute(operation, qualifiers, sources):
    kind = qualifiers[-1]
    values = [value_of(bits, kind) for bits in sources]
    if operation == "setp":
        return not any(map(math.isnan, values)) if qualifiers[0] == "num" else getattr(operator, qualifiers[0])(*values)
    if operation == "cvt":
        return bits_of(*values, qualifiers[-2])
    result = OPERATIONS[operation](*values)
    return bits_of(result >> width(kind) if "hi" in qualifiers else result, "b64" if "wide" in qualifiers else kind)


class Machine:
    def __init__(self, ptx):
        self._ptx = ptx
        self._allocations = {}

    def allocate(self, contents, offset=0):
        """Returns the address of a copy, which is `offset` past a multiple of every alignment."""
        number = len(self._allocations) + 1
        self._allocations[number] = (offset, np.frombuffer(bytearray(bytes(contents)), np.uint8))
        return number * SPACING + offset

    def read(self, address, dtype):
        return self._allocations[address // SPACING][1].view(dtype)

    def _memory(self, address, size):
        offset, contents = self._allocations[address // SPACING]
        start = address % SPACING - offset
        assert address % size == 0, "misaligned address"
        assert 0 <= start <= len(contents) - size, "illegal address"
        return contents[start : start + size]

    def launch(self, kernel, threads, *fields):
        parameter = self.allocate(b"".join(struct.pack("d" if isinstance(f, float) else "Q", f) for f in fields))
        body = re.search(rf"\.entry {kernel}\(.*?^{{(.*?)^}}", self._ptx, re.DOTALL | re.MULTILINE)[1]
        lines = [re.findall(r"[^\s,;{}[\]]+", line) for line in body.splitlines() if re.match(r"\w|\t[@a-z]", line)]
        for thread in range(threads):
            special = {"%ctaid.x": thread // GROUP, "%ntid.x": GROUP, "%tid.x": thread % GROUP}
            with np.errstate(over="ignore"):
                self._run(lines, {**special, f"{kernel}_param_0": parameter})

    def _run(self, lines, registers):
        def evaluate(operand):
            if "+" in operand:
                return sum(map(evaluate, operand.split("+")))
            if operand[:2] in ("0f", "0d"):
                return int(operand[2:], 16)
            return int(operand) if operand.lstrip("-").isdigit() else registers[operand]

        position = 0
        while (words := lines[position]) != ["ret"]:
            position += 1
            if words[0].endswith(":") or (words[0][0] == "@" and not registers[words[0][1:]]):
                continue
            instruction, *operands = words[words[0][0] == "@" :]
            operation, *qualifiers = instruction.split(".")
            if operation == "bra":
                position = lines.index([f"{operands[0]}:"])
            elif operation == "ld":
                *targets, address = operands
                size, sign = width(qualifiers[-1]) // 8, "i" if qualifiers[-1][0] == "s" else "u"
                items = self._memory(evaluate(address), size * len(targets)).view(f"{sign}{size}")
                registers.update(zip(targets, items.tolist(), strict=True))
            elif operation == "st":
                size = width(qualifiers[-1]) // 8
                self._memory(evaluate(operands[0]), size).view(f"u{size}")[0] = evaluate(operands[1]) % (1 << 8 * size)
            else:
                registers[operands[0]] = compute(operation, qualifiers, list(map(evaluate, operands[1:])))
